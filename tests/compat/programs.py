"""Seeded random programs. A program is a list of expressions; each may use the earlier ones."""

import math
import random
import re
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import brazen.core as mx
from compat.expressions import FAMILIES
from support.mlx_wheel import DEFAULT_TOLERANCE

HERE = SimpleNamespace(mx=mx, np=np)
DTYPES = ["float32"] * 8 + ["int32"] * 3
DTYPES += ["bool_", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int64"]
DTYPES += ["float16", "bfloat16", "float64", "complex64"]
STEPS = 8
LARGEST_REUSED = 200  # Elements; it keeps products and tiles from growing step by step.


def scope_for(m):
    """The names that expressions use. Its source also runs on the wheel."""
    mx, np = m.mx, m.np

    def data(seed, shape, dtype, special=False):
        """Quarters, so that sums and products are exact, and ties and zeros are common."""
        rng = np.random.default_rng(seed)
        values = rng.integers(-12, 13, shape) / 4
        if dtype == mx.complex64:
            values = values + 1j * rng.integers(-12, 13, shape) / 4
        elif not mx.issubdtype(dtype, mx.floating):
            values = np.trunc(values if mx.issubdtype(dtype, mx.signedinteger) else abs(values))
        elif special:
            odd = rng.choice([np.nan, np.inf, -np.inf], shape)
            values = np.where(rng.random(shape) < 0.25, odd, values)
        return mx.array(np.array(values)).astype(dtype)

    def assigned(array, subscript, value):
        array = mx.array(array)
        array[subscript] = value
        return array

    def first(result):
        return result[0] if isinstance(result, list | tuple) else result

    def vjp(function, x):
        y = first(function(x))
        return mx.vjp(lambda x: first(function(x)), [x], [data(1, y.shape, y.dtype)])[1]

    def jvp(function, x):
        return mx.jvp(lambda x: first(function(x)), [x], [data(1, x.shape, x.dtype)])[1]

    def second(function, x):
        return vjp(lambda x: vjp(function, x), x)

    def vmap(function, x):
        return mx.vmap(function, -1)(mx.stack([x, data(1, x.shape, x.dtype)], -1))

    def compiled(function, x):
        return mx.compile(function)(x)

    def in_place(operation, array, value):
        return getattr(mx.array(array), f"__i{operation}__")(value)

    def packed(seed, shape, **options):
        weights = mx.quantize(data(seed, shape, mx.float32), **options)
        return [*weights, None][:3]

    return dict(locals())


def run(m, program):
    """Each step's result as plain data, or its exception's type and message."""
    mx, scope = m.mx, scope_for(m)

    def plain(item):
        if isinstance(item, mx.array):
            mx.eval(item)
            wide = item.astype(mx.float32) if item.dtype == mx.bfloat16 else item
            return {"dtype": plain(item.dtype), "data": m.np.array(wide)}
        if isinstance(item, list | tuple):
            return [plain(part) for part in item]
        if isinstance(item, mx.Dtype):
            return str(item).rpartition(".")[2]
        return item if isinstance(item, int | float | complex | dict) else repr(item)

    def attempt(action, *args):
        try:
            return action(*args)
        except Exception as error:
            return {"error": type(error).__name__, "message": str(error)}

    # All steps are built before the last is evaluated, so that it runs as one graph.
    for number, expression in enumerate(program):
        scope[f"v{number}"] = attempt(eval, expression, scope)
    return [attempt(plain, scope[f"v{n}"]) for n in reversed(range(len(program)))][::-1]


def agree(ours, theirs, exactly=False):
    """Compares two of `run`'s outcomes."""
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, list):
        pairs = zip(ours, theirs, strict=False)
        return len(ours) == len(theirs) and all(agree(*pair, exactly) for pair in pairs)
    if not isinstance(ours, dict):
        return ours == theirs or repr(ours) == repr(theirs)
    if "error" in ours or "error" in theirs:
        return ours.get("error") == theirs.get("error")
    a, b = ours["data"], theirs["data"]
    if (ours["dtype"], a.shape) != (theirs["dtype"], b.shape):
        return False
    return a.tobytes() == b.tobytes() if exactly else close(ours, theirs).all()


def close(ours, theirs, tolerance=0):
    """Which elements of two arrays agree, to within their dtype's tolerance or a larger one."""
    a, b = ours["data"], theirs["data"]
    if ours["dtype"] not in DEFAULT_TOLERANCE:
        return a == b
    # The wheel computes some float64 functions in float32. A sum that cancels keeps the error of
    # its terms, so errors are measured against the largest element.
    tolerance = max(tolerance, DEFAULT_TOLERANCE[ours["dtype"]], DEFAULT_TOLERANCE["float32"])
    scale = np.abs(b[np.isfinite(b)]).max(initial=1).astype(np.float64)
    with np.errstate(all="ignore"):
        return np.isclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


class Holes:
    """Fills an expression's holes, mostly with what suits the array that {a} names."""

    def __init__(self, rng, name="", shape=(), dtype="float32"):
        self.rng, self.a, self.sizes, self.own_dtype = rng, name, tuple(shape), dtype
        self.last_axis, self.last_format = -1, ""

    def __getitem__(self, hole):
        return self.a if hole == "a" else getattr(self, hole)()

    def rarely(self):
        return self.rng.random() < 0.07

    def flag(self):
        return self.rng.random() < 0.5

    def count(self):
        return self.rng.choice([0, 1, 1, 2, 2, 3])

    def offset(self):
        return self.rng.randint(-2, 2)

    def side(self):
        return self.rng.choice(["'left'", "'right'"])

    def key(self):
        return f"mx.random.key({self.rng.randrange(99)})"

    def dtype(self):
        return f"mx.{self.rng.choice(DTYPES)}"

    def scalar(self):
        return self.rng.choice(["True", "0", "1", "2", "3", "(-2)", "0.5", "2.0", "(-1.5)", "1j"])

    def shape(self):
        return self.sizes

    def any_shape(self):
        rank = self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])
        sizes = self.rng.choices([0, 1, 2, 3, 4, 5], [1, 5, 10, 10, 8, 2], k=rank)
        if sizes and self.rarely():
            sizes[self.rng.randrange(rank)] = self.rng.choice([17, 32])  # A vector or more.
        return tuple(sizes)

    def new_shape(self):
        divisor = self.rng.choice([1, 2, 3, *self.sizes])
        shapes = [(-1,), (divisor, -1), (-1, 1, divisor), self.sizes[::-1], self.any_shape()]
        return self.rng.choice(shapes)

    def axis(self):
        rank = len(self.sizes)
        invalid = rank == 0 or self.rarely()
        self.last_axis = self.rng.choice([rank, -rank - 1] if invalid else range(-rank, rank))
        return self.last_axis

    def axis_again(self):
        return self.last_axis

    def axis_or_none(self):
        return None if self.rng.random() < 0.25 else self.axis()

    def axes(self):
        return (
            tuple(self.axis() for _ in range(self.count())) if self.flag() else self.axis_or_none()
        )

    def permutation(self):
        order = self.rng.sample(range(len(self.sizes)), len(self.sizes))
        return [*order[1:], self.axis()] if self.rarely() else order

    def array(self, shape):
        dtype = f"mx.{self.own_dtype}" if self.rng.random() < 0.6 else self.dtype()
        special = ", True" if self.rarely() else ""
        return f"data({self.rng.randrange(999)}, {tuple(shape)}, {dtype}{special})"

    def any(self):
        return self.array(self.any_shape())

    def like(self):
        return self.any() if self.rarely() else self.array(self.sizes)

    def row(self):
        return None if self.rarely() else self.array(self.sizes[-1:])

    def broadcastable(self):
        sizes = [size if self.flag() else 1 for size in (2, *self.sizes)]
        return self.array(sizes[self.rng.randint(0, len(sizes)) :])

    def operand(self):
        return self.rng.choice([self.scalar, self.like, self.broadcastable, lambda: self.a])()

    def factor(self):
        """The right side of a matrix product."""
        inner = self.sizes[-1:]
        shapes = [inner, (*inner, 2), (*inner, 3), (*self.sizes[:-2], *inner, 2), (2, 1, *inner, 1)]
        return self.array(self.rng.choice(shapes))

    def taps(self):
        """The weights of a convolution over the axes between the first and the last."""
        spatial = [self.rng.randint(1, 2) for _ in self.sizes[2:]]
        return self.array([2, *spatial, *self.sizes[-1:]])

    def spatial_rank(self):
        return min(max(len(self.sizes) - 2, 1), 3)

    def step(self):
        return self.rng.randint(1, 2)

    def subscripts(self):
        """For einsum, on two arrays of this shape."""
        first = "abcdefgh"[: len(self.sizes)]
        second = "".join(self.rng.choice([letter, letter.upper()]) for letter in first)
        kept = self.rng.sample(sorted({*first, *second}), min(self.count(), len(first)))
        return repr(f"{first},{second}" + ("" if self.rarely() else "->" + "".join(kept)))

    def order(self):
        return self.rng.choice(["None", 0, 1, 2, -1, 3, "np.inf", "-np.inf", "'fro'"])

    def scaling(self):
        return self.rng.choice(["'backward'", "'ortho'", "'forward'"])

    def format(self):
        affine = f"group_size=32, bits={self.rng.choice([2, 3, 4, 5, 6, 8])}"
        modes = [f"mode='{mode}'" for mode in ("mxfp4", "mxfp8", "nvfp4")]
        self.last_format = self.rng.choice([affine, affine, *modes])
        return self.last_format

    def format_again(self):
        return self.last_format

    def update(self):
        return (
            self.scalar() if self.flag() else self.array(self.rng.choice([(), (1,), (2,), (2, 1)]))
        )

    def index_array(self, size, shape):
        """Always in range: the wheel does not check."""
        dtype = self.rng.choice(["int32", "int32", "uint32", "int64", "uint8", "int16"])
        choices = range(0 if dtype[0] == "u" else -size, size)
        shape = shape if size else (0,)
        values = self.rng.choices(choices, k=math.prod(shape))
        return f"mx.array({values}, mx.{dtype}).reshape({tuple(shape)})"

    def indices(self):
        return self.index_array(min(self.sizes, default=1), self.any_shape()[:2])

    def indices_along(self):
        sizes = list(self.sizes)
        if -len(sizes) <= self.axis() < len(sizes):
            sizes[self.last_axis] = self.count()
        return self.index_array(min(self.sizes, default=1), sizes)

    def index_of(self, size):
        kind = self.rng.choice(["slice", "slice", "integer", "array"] if size else ["slice"])
        if kind == "slice":
            start, stop = (self.rng.choice(["", self.rng.randint(-6, 6)]) for _ in range(2))
            return f"{start}:{stop}:{self.rng.choice(['', '', 2, -1, -2])}"
        if kind == "integer":
            return str(self.rng.randrange(-size, size))
        return self.index_array(size, self.rng.choice([(), (2,), (2,), (2, 1)]))

    def subscript(self):
        entries = [self.index_of(size) for size in self.sizes]
        start = self.rng.randint(0, len(entries))
        if self.flag():
            entries[start : self.rng.randint(start, len(entries))] = ["..."]
        elif not self.rarely():
            entries = entries[: start + 1]
        else:
            entries.append("0")
        if self.rng.random() < 0.25:
            entries.insert(self.rng.randint(0, len(entries)), "None")
        return ", ".join(entries) or "()"


@dataclass
class Step:
    """One expression of a program, with what each side made of it."""

    seed: int
    expression: str
    inputs: dict
    ours: object
    theirs: object


def earlier_steps(expression):
    return [int(number) for number in re.findall(r"\bv(\d+)\b", expression)]


def random_program(seed):
    """Builds the steps on Brazen as it goes, to learn their shapes."""
    rng, scope, program, arrays = random.Random(seed), scope_for(HERE), [], []

    def add(expression):
        name = f"v{len(program)}"
        program.append(expression)
        try:
            value = scope[name] = eval(expression, scope)
        except Exception:
            return
        if isinstance(value, mx.array) and (value.size <= LARGEST_REUSED or not arrays):
            dtype = str(value.dtype).rpartition(".")[2].replace("bool", "bool_")
            arrays.append((name, value.shape, dtype))

    add(Holes(rng).any())
    for _ in range(STEPS):
        holes = Holes(rng, *rng.choice([arrays[0], *arrays]))
        template = rng.choice(rng.choice(FAMILIES))
        if "{a}" in template and holes.own_dtype == "float32" and rng.random() < 0.3:
            name, holes.a = holes.a, "x"
            transform = rng.choice(["vjp", "vjp", "jvp", "second", "vmap", "compiled"])
            add(f"{transform}(lambda x: {template.format_map(holes)}, {name})")
        else:
            add(template.format_map(holes))
    return program

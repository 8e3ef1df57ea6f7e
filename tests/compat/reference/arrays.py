"""The reference's arrays: MLX's rules for dtypes around NumPy's values and indexing."""

from functools import partial, reduce
from types import SimpleNamespace

import ml_dtypes
import numpy as np

NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64"
DTYPES = {name: np.dtype(name) for name in NAMES.split()}
DTYPES["bfloat16"] = np.dtype(ml_dtypes.bfloat16)
BOOL, INT32, UINT32, FLOAT32, COMPLEX = (
    DTYPES[name] for name in ("bool", "int32", "uint32", "float32", "complex64")
)
SCALAR_DTYPES = {bool: BOOL, int: INT32, float: FLOAT32, complex: COMPLEX}


def require(condition, mistake):
    if not condition:
        raise ValueError(mistake)


def kind(dtype):
    return "f" if dtype.name == "bfloat16" else dtype.kind


def level(dtype):
    return {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}[kind(dtype)]


def promote(a, b):
    if level(a) != level(b) or a == b:
        return max(a, b, key=level)
    if level(a) == 2:
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda d: d.itemsize)
    both = np.promote_types(a, b)
    return FLOAT32 if both.kind == "f" else both


def common_dtype(operands):
    """A Python scalar counts only if it is of a higher kind than all the arrays."""
    dtype = reduce(promote, [a.dtype for a in operands if isinstance(a, Array)], BOOL)
    scalars = [SCALAR_DTYPES[type(a)] for a in operands if not isinstance(a, Array)]
    return max([dtype, *scalars], key=level)


def unchanged(dtype):
    return dtype


def summed(dtype):
    """Sums of narrow integers have 32 bits."""
    return promote(dtype, UINT32 if kind(dtype) == "u" else INT32)


def inexact(dtype):
    return dtype if level(dtype) >= 2 else FLOAT32


def converted(values, dtype):
    """Floats of every dtype are held as float64, and are not rounded on the way."""
    values = np.asarray(values)
    if dtype in (BOOL, COMPLEX):
        return values.astype(bool if dtype == BOOL else np.complex128)
    values = values.real
    if kind(dtype) == "f":
        return (values if values.dtype.kind == "f" else values.astype(dtype)).astype(np.float64)
    if values.dtype.kind == "f":
        # NaN is 0. The rest saturates at 32 or 64 bits, and then wraps.
        wide = np.iinfo(dtype if dtype.itemsize >= 4 else INT32)
        low, high = wide.min or -(2**63), wide.max
        whole = [min(max(int(x), low), high) % 2**64 for x in np.nan_to_num(values).flat]
        values = np.array(whole, np.uint64).reshape(values.shape)
    return values.astype(dtype)


def values_of(item):
    if isinstance(item, tuple):
        return tuple(map(values_of, item))
    return item.values if isinstance(item, Array) else item


def array(item, dtype=None):
    if isinstance(item, Array):
        return Array(item.values, dtype or item.dtype)
    require(item is not None, "None is not an array.")
    values = np.asarray(item)
    return Array(values, dtype or SCALAR_DTYPES[type(values.dtype.type(0).item())])


def op(function, operands=1, dtype_rule=unchanged):
    """Makes an op of a NumPy function, whose first arguments take their common dtype.

    Each result has that dtype too, unless NumPy's is of another kind.
    """

    def wrapped(result, dtype):
        if isinstance(result, list | tuple):
            return [wrapped(part, dtype) for part in result]
        result_kind = np.asarray(result).dtype.kind
        if result_kind in "iu":
            return Array(result, dtype if level(dtype) <= 1 else UINT32)
        real = dtype if kind(dtype) == "f" else FLOAT32
        return Array(result, {"b": BOOL, "f": real, "c": COMPLEX}[result_kind])

    def apply(*args, **options):
        dtype = dtype_rule(common_dtype(args[:operands]))
        values = [converted(values_of(a), dtype) for a in args[:operands]]
        # Booleans take part in arithmetic as 0 and 1.
        values = [a.astype(np.int64) if dtype == BOOL else a for a in values]
        return wrapped(function(*values, *values_of(args[operands:]), **options), dtype)

    return apply


def float_op(function, operands=1):
    return op(function, operands, inexact)


class Array:
    def __init__(self, values, dtype):
        self.values, self.dtype = converted(values, dtype), dtype
        self.shape, self.ndim, self.size = self.values.shape, self.values.ndim, self.values.size

    def astype(self, dtype):
        return Array(self.values, dtype)

    def tolist(self):
        return self.values.tolist()

    def item(self):
        return self.values.item()

    def for_numpy(self, subscript):
        """In MLX, a `...` that stands for no axis does not separate the index arrays around it."""
        entries = values_of(subscript if isinstance(subscript, tuple) else (subscript,))
        others = tuple(entry for entry in entries if entry is not ...)
        return others if sum(entry is not None for entry in others) == self.ndim else entries

    def __getitem__(self, subscript):
        return Array(self.values[self.for_numpy(subscript)], self.dtype)

    def __setitem__(self, subscript, value):
        self.values = self.updated(np.put, subscript, value).values

    @property
    def at(self):
        return Updates(self)

    def updated(self, write, subscript, value):
        """`write` takes the flat values, the places and an operand for each, as `ufunc.at` does."""
        if write == np.divide.at:
            require(level(self.dtype) >= 2, "Integers hold no quotients.")
            write, value = np.multiply.at, np.divide(1, values_of(value))
        places = np.arange(self.size).reshape(self.shape)[self.for_numpy(subscript)]
        operands = np.empty(np.shape(places), self.values.dtype)
        operands[...] = converted(values_of(value), self.dtype)
        flat = self.values.flatten()
        if self.dtype == BOOL and write == np.subtract.at:
            write = np.add.at  # As in MLX, it adds the negation.
        write(flat, np.ravel(places), operands.ravel())
        return Array(flat.reshape(self.shape), self.dtype)


class Updates:
    def __init__(self, target):
        self.target = target

    def __getitem__(self, subscript):
        names = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
        return SimpleNamespace(
            **{n: partial(self.target.updated, getattr(np, n).at, subscript) for n in names}
        )


class Traced(Array):
    """The argument of a function under `compile` or `vmap`, which has no value to read."""

    def tolist(self):
        raise ValueError("A traced array cannot be evaluated.")

    item = tolist

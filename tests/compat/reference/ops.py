"""MX, the reference's `mlx.core`. It needs only the ops on which the wheel may differ."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from compat.reference.arrays import (
    BOOL,
    COMPLEX,
    DTYPES,
    FLOAT32,
    INT32,
    UINT32,
    Array,
    Traced,
    array,
    float_op,
    inexact,
    kind,
    op,
    promote,
    require,
    summed,
    unchanged,
    values_of,
)
from compat.reference.from_wheel import RANDOM
from compat.reference.linalg import LINALG
from compat.reference.products import FAST, PRODUCTS
from support import special


def from_numpy(names, *settings):
    return {name: op(getattr(np, name), *settings) for name in names.split()}


def real(dtype):
    require(dtype != COMPLEX, "The operands must be real.")
    return inexact(dtype)


def floor_divide(a, b):
    return a / b if a.dtype.kind == "c" else a // b


def remainder(a, b):
    """An integer over 0 is 0, which leaves all of it."""
    return np.where(b == 0, a, a % b) if a.dtype.kind in "iu" else a % b


def power(a, b):
    if a.dtype.kind in "fc":
        return a**b
    return np.where(b < 0, np.where(abs(a) == 1, a ** abs(b), 0), a ** abs(b))


def nan_to_num(a, nan=0, posinf=None, neginf=None):
    return np.nan_to_num(a, nan=nan, posinf=posinf, neginf=neginf)


def rounded(a, decimals=0):
    return a if a.dtype.kind in "iu" and decimals >= 0 else np.round(a, decimals)


ELEMENTWISE = {
    **from_numpy("abs ceil conj floor imag real negative positive sign square trunc"),
    **from_numpy("isfinite isinf isnan isneginf isposinf logical_not"),
    **from_numpy("arccos arccosh arcsin arcsinh arctan arctanh cos cosh sin sinh", 1, inexact),
    **from_numpy("tan tanh exp expm1 log log10 log1p log2 reciprocal sqrt", 1, inexact),
    **from_numpy("add subtract multiply maximum minimum array_equal", 2),
    **from_numpy("equal not_equal less less_equal greater greater_equal", 2),
    **from_numpy("logical_and logical_or logical_xor", 2),
    **from_numpy("divide isclose allclose", 2, inexact),
    "arctan2": op(np.arctan2, 2, real),
    "logaddexp": float_op(special.logaddexp, 2),
    "floor_divide": op(floor_divide, 2),
    "remainder": op(remainder, 2),
    "divmod": op(lambda a, b: (floor_divide(a, b), remainder(a, b)), 2),
    "power": op(power, 2),
    "rsqrt": float_op(lambda a: 1 / np.sqrt(a)),
    "sigmoid": float_op(lambda a: 1 / (1 + np.exp(-a))),
    "erf": op(special.erf, 1, real),
    "erfinv": op(special.erfinv, 1, real),
    "round": op(rounded),
    "nan_to_num": op(nan_to_num),
    "where": lambda mask, a, b: op(lambda *x: np.where(values_of(mask), *x), 2)(a, b),
    "to_fp8": lambda a: a.values.real.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn),
    "from_fp8": lambda codes, dtype: Array(codes.astype(np.float64), dtype),
}


def reduction(function, dtype_rule=unchanged):
    def apply(a, axis=None, keepdims=False, **options):
        if axis is not None:
            axis = normalize_axis_tuple(axis, a.ndim)
        return function(a, axis=axis, keepdims=keepdims, **options)

    return op(apply, 1, dtype_rule)


def logsumexp(a, **options):
    if a.dtype.kind == "c":
        return np.log(np.exp(a).sum(**options))
    return np.logaddexp.reduce(a, **options)


def softmax(a, axis, precise):
    axis = None if axis is None else normalize_axis_tuple(axis, a.ndim)
    return np.exp(a - logsumexp(a, axis=axis, keepdims=True))


def scan(ufunc, identity, dtype_rule=unchanged):
    def running(a, axis, reverse=False, inclusive=True):
        a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
        order = np.s_[:: -1 if reverse else 1]
        totals = ufunc.accumulate(np.moveaxis(a, axis, 0)[order], dtype=a.dtype)
        if not inclusive:
            totals = np.concatenate([np.full_like(totals[:1], identity), totals[:-1]])
        return np.moveaxis(totals[order], 0, axis)

    def apply(a, axis, dtype=None, **options):
        return op(running, 1, dtype_rule)(array(a, dtype), axis, **options)

    return apply


REDUCING = {
    **{name: reduction(getattr(np, name)) for name in ("all", "any", "max", "min")},
    **{name: reduction(getattr(np, name), summed) for name in ("sum", "prod")},
    **{name: reduction(getattr(np, name), inexact) for name in ("mean", "var", "std")},
    "median": reduction(
        lambda a, axis, **more: a if axis == () else np.median(a, axis, **more), inexact
    ),
    "minmax": reduction(lambda a, **options: (a.min(**options), a.max(**options))),
    "logsumexp": reduction(logsumexp, inexact),
    "softmax": float_op(softmax),
    "cumsum": scan(np.add, 0, lambda dtype: INT32 if dtype == BOOL else dtype),
    "cumprod": scan(np.multiply, 1),
    "cummax": scan(np.maximum, -np.inf),
    "cummin": scan(np.minimum, np.inf),
    "logcumsumexp": scan(np.logaddexp, -np.inf, inexact),
}


def view(a, dtype):
    stored = np.ascontiguousarray(a.values.astype(a.dtype)).reshape(a.shape).view(dtype)
    return Array(stored.astype(np.float64) if kind(dtype) == "f" else stored, dtype)


def squeeze(a, axis=None):
    return a.squeeze(None if axis is None else normalize_axis_tuple(axis, a.ndim))


def unique(a, size, *flags):
    """The smallest value pads the rest. Of equal ones, the first has the derivative."""
    if any(flags):
        return [unique(a, size)]  # Enough for a derivative, which sees only the first result.
    values = a.ravel()[np.unique(a.round(3), return_index=True)[1][:size]]
    return np.concatenate([values, np.repeat(values[:1], size - len(values))])


def linspace(start, stop, count, endpoint, dtype):
    return Array(np.linspace(start, stop, count, endpoint), dtype)


def full_like(a, value):
    return Array(np.broadcast_to(values_of(value), a.shape), a.dtype)


def meshgrid(*vectors, sparse):
    grids = np.meshgrid(*(array(a).values for a in vectors), sparse=sparse)
    return [Array(grid, a.dtype) for grid, a in zip(grids, vectors, strict=True)]


def searchsorted(a, values, side):
    return Array(op(np.searchsorted, 2)(a, values, side).values, UINT32)


SHAPING = {
    **from_numpy("reshape repeat split expand_dims pad transpose diag diagonal"),
    **from_numpy("take take_along_axis sort partition"),
    "squeeze": op(squeeze),
    "flatten": op(np.ravel),
    "trace": op(np.trace, 1, summed),
    "stack": lambda arrays, axis: op(lambda *x: np.stack(x, axis), len(arrays))(*arrays),
    "topk": op(lambda a, k, axis: np.sort(a, axis).take(range(-k, 0), axis)),
    "result_type": lambda a, dtype: promote(a.dtype, dtype).name,
    "can_cast": lambda a, dtype: promote(a.dtype, dtype) == dtype,
    **{f.__name__: f for f in (array, view, linspace, full_like, meshgrid, searchsorted)},
    "unique": op(unique),
}


def fft(name):
    """A signal with a NaN or an infinity has no transform, which is written as all NaN."""

    def transform(a, *args, **options):
        axes = {"n": range(a.ndim), "2": (-2, -1)}.get(
            name[-1], args[-1] if args else options.get("axis")
        )
        axes = normalize_axis_tuple(axes, a.ndim)
        is_finite = np.isfinite(a).all(axes, keepdims=True)
        return np.where(is_finite, getattr(np.fft, name)(a, *args, **options), np.nan)

    takes_complex = not name.startswith("r")
    return op(transform, 1, lambda dtype: dtype if takes_complex and dtype == COMPLEX else FLOAT32)


FFTS = [name + rank for name in ("fft", "ifft", "rfft", "irfft") for rank in ("", "2", "n")]


def vmap(function, axis):
    def stacked(results):
        if isinstance(results[0], list | tuple):
            return [stacked(parts) for parts in zip(*results, strict=True)]
        require(isinstance(results[0], Array), "Only arrays can be batched.")
        return SHAPING["stack"](results, 0)

    return lambda a: stacked([function(Traced(x, a.dtype)) for x in np.moveaxis(a.values, axis, 0)])


MX = SimpleNamespace(
    **ELEMENTWISE | REDUCING | SHAPING | PRODUCTS | DTYPES,
    bool_=BOOL,
    floating="f",
    signedinteger="i",
    issubdtype=lambda dtype, category: kind(dtype) == category,
    vmap=vmap,
    compile=lambda function: lambda a: function(Traced(a.values, a.dtype)),
    fast=FAST,
    fft=SimpleNamespace(**{name: fft(name) for name in FFTS}),
    linalg=LINALG,
    random=RANDOM,
)

OPERATORS = {
    "add": MX.add, "sub": MX.subtract, "mul": MX.multiply, "truediv": MX.divide, "pow": MX.power,
    "floordiv": MX.floor_divide, "mod": MX.remainder, "matmul": MX.matmul, "eq": MX.equal,
    "ne": MX.not_equal, "lt": MX.less, "le": MX.less_equal, "gt": MX.greater,
    "ge": MX.greater_equal,
}  # fmt: skip
for name, function in OPERATORS.items():
    setattr(Array, f"__{name}__", function)
    setattr(Array, f"__i{name}__", function)
    setattr(Array, f"__r{name}__", lambda a, b, f=function: f(b, a))
for name in [*REDUCING, "reshape", "flatten"]:
    setattr(Array, name, getattr(MX, name))
Array.T = property(MX.transpose)

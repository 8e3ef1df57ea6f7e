"""The elementwise ops, for the harness."""

import math

import numpy as np

import brazen.core as mx
from harness.case import ALL, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS, Case, Mask, each
from support.special import erf, erfinv, logaddexp

# One tile with a ragged end, several tiles, empty and scalar. Threads get their own tests.
SHAPES = [(2, 3), (3, 1, 1031), (0, 3), ()]
UNARY = each(SHAPES)
BINARY = [((2, 3), (3,)), ((5, 1, 67), (3, 1)), ((1031,), (1031,)), ((0, 3), (1,)), ((), ())]
BITS = (*INTEGERS, "bool")
POSITIVE = (0.25, 3.0)
UNIT = (-0.8, 0.8)


def unary(name, reference=None, dtypes=INEXACT, **options):
    return Case(name, getattr(mx, name), reference or getattr(np, name), UNARY, dtypes, **options)


def binary(name, reference=None, dtypes=NUMBERS, **options):
    return Case(name, getattr(mx, name), reference or getattr(np, name), BINARY, dtypes, **options)


def stepwise(function):
    """For floats, quarters only: a rounded quotient then never crosses a whole number."""

    def on_quarters(a, b, xp):
        return function(xp)(xp.round(a * 4), xp.round(b * 4))

    return (lambda a, b: on_quarters(a, b, mx)), (lambda a, b: on_quarters(a, b, np))


CASES = [
    *(unary(name, dtypes=NUMBERS) for name in ("positive", "negative", "square", "abs")),
    *(unary(name, dtypes=NUMBERS) for name in ("real", "imag", "conjugate")),
    *(unary(name, dtypes=REALS) for name in ("sign", "floor", "ceil", "trunc", "round")),
    *(unary(name) for name in ("exp", "sin", "cos", "sinh", "cosh")),
    *(unary(name, domain=POSITIVE) for name in ("reciprocal", "sqrt", "log", "log2", "log10")),
    *(unary(name, domain=UNIT) for name in ("tan", "tanh", "log1p", "arcsin", "arccos")),
    *(unary(name, domain=UNIT) for name in ("arctan", "arcsinh", "arctanh")),
    *(unary(name, dtypes=ALL) for name in ("isnan", "isinf", "isfinite", "logical_not")),
    *(unary(name, dtypes=REALS) for name in ("isposinf", "isneginf", "nan_to_num")),
    unary("arccosh", domain=(1.25, 4.0)),
    unary("rsqrt", lambda a: a**-0.5, domain=POSITIVE),
    unary("expm1", dtypes=FLOATS),
    unary("sigmoid", lambda a: 1 / (1 + np.exp(-a)), FLOATS),
    unary("erf", erf, FLOATS),
    unary("erfinv", erfinv, FLOATS, domain=UNIT),
    unary("degrees", lambda a: a * (180 / math.pi)),
    unary("radians", lambda a: a * (math.pi / 180)),
    unary("bitwise_invert", np.invert, BITS),
    *(binary(name) for name in ("add", "subtract", "multiply")),
    binary("multiply_no_nan", np.multiply),
    *(binary(name, dtypes=ALL) for name in ("maximum", "minimum", "equal", "not_equal")),
    *(binary(name, dtypes=ALL) for name in ("less", "less_equal", "greater", "greater_equal")),
    *(binary(f"logical_{name}", dtypes=ALL) for name in ("and", "or", "xor")),
    *(binary(f"bitwise_{name}", dtypes=BITS) for name in ("and", "or", "xor")),
    *(binary(f"{side}_shift", dtypes=INTEGERS, domain=(0, 4)) for side in ("left", "right")),
    *(binary(name, dtypes=REALS) for name in ("isclose", "allclose")),
    binary("array_equal", dtypes=ALL),
    binary("divide", dtypes=INEXACT, domain=POSITIVE),
    binary("power", dtypes=NUMBERS, domain=(0.6, 2.4), slack=4),
    binary("remainder", dtypes=REALS, domain=(0.6, 5.0)),
    binary("arctan2", dtypes=FLOATS),
    binary("logaddexp", logaddexp, INEXACT, domain=(-1.0, 1.0)),
    Case("floor_divide", *stepwise(lambda xp: xp.floor_divide), BINARY, REALS, (0.6, 5.0)),
    Case("divmod", *stepwise(lambda xp: xp.divmod), BINARY, REALS, (0.6, 5.0)),
    Case("clip", mx.clip, np.clip, [((2, 3), (3,), (2, 1)), ((1031,), (), ())], REALS),
    Case(
        "where",
        mx.where,
        np.where,
        [(Mask((2, 3)), (3,), (2, 1)), (Mask((5, 1, 67)), (3, 67), ()), (Mask(()), (0,), ())],
        ALL,
    ),
    Case("astype", lambda a: a.astype(mx.float64), lambda a: np.real(a) * 1.0, UNARY, ALL),
    Case(
        "fp8",
        lambda a: mx.from_fp8(mx.to_fp8(mx.round(a * 4)), a.dtype),
        lambda a: np.round(a * 4),
        UNARY,
        differentiable=False,
    ),
]

"""Values and derivatives at zero, at the infinities and near the limits of each float type."""

import inspect
import itertools

import numpy as np
import pytest

import brazen.core as mx
from harness.inputs import dtype_named, widened
from numerics.cases import CASES
from numerics.duals import REAL, Dual

DTYPES = ["float16", "bfloat16", "float32", "float64"]
ROUNDINGS = 8
# As a scaled loss gives them.
COTANGENTS = np.array([16.0, -4.0, 32.0, 8.0])

pytestmark = pytest.mark.skipif(np.finfo(REAL).maxexp < 16384, reason="needs a wide long double")


def limits(dtype):
    info = mx.finfo(dtype_named(dtype))
    return info.eps, info.smallest_normal, info.max


def sizes(dtype):
    eps, tiny, most = limits(dtype)
    ordinary = [0.3, 1, 2.5, 7, 17, 100, 1300]
    return [tiny * 4, tiny**0.5 / 16, eps / 4, *ordinary, most**0.5 * 4, most / 3, most, np.inf]


def rows_of(dtype, width):
    if width == 1:
        return [[0.0]] + [[sign * size] for size in sizes(dtype) for sign in (1, -1)]
    rows = [[0.0] * 4]
    for size in sizes(dtype):
        rows += [[size] * 4, [size, size * 0.75, size / 2, size / 8], [0.5, 1.5, -size, 0]]
        rows += [[-size / 4, size / 2, size / 8, 0], [-size, -size / 2, -size / 4, -size]]
        rows += [[1, size, 0, -2], [2, -size, -size, 1]]
    return rows


def operands_of(case, dtype):
    """Every combination of rows, rounded to the dtype, as float64."""
    count = len(inspect.signature(case.reference).parameters)
    rows = widened(
        mx.array(np.array(rows_of(dtype, case.width)), mx.float64).astype(dtype_named(dtype))
    )
    # Long rows meet only every ninth other one.
    others = rows if case.width == 1 else rows[::9]
    operands = np.array(list(itertools.product(rows, *[others] * (count - 1)))).swapaxes(0, 1)
    inside = np.broadcast_to(case.domain(*operands), operands[0].shape).all(-1)
    return operands[:, inside]


def exact(case, operands, stand_ins):
    """The values (row, result), and slopes (operand, row, column, result)."""
    points = np.where(np.isinf(operands), np.sign(operands) * stand_ins, operands)
    slopes = []
    for chosen, column in np.ndindex(len(points), case.width):
        direction = np.eye(case.width)[column]
        result = case.reference(*[Dual(p, direction * (i == chosen)) for i, p in enumerate(points)])
        slopes.append(result.slope)
    return result.value, np.reshape(
        slopes, (len(points), case.width, *result.value.shape)
    ).swapaxes(1, 2)


def expected_of(case, operands):
    """As `exact`, but limits at the infinities. They are NaN unless two approaches agree."""
    places = np.arange(1.0, 1 + len(operands) * case.width).reshape(-1, 1, case.width)
    first = exact(case, operands, REAL(10) ** 700 * places)
    second = exact(case, operands, REAL(10) ** 1400 / places)
    return [
        np.where(abs(a - b) <= 1e-17 * abs(a) + REAL(10) ** -330, b, np.nan)
        for a, b in zip(first, second, strict=True)
    ]


def mismatches(actual, expected, scale, dtype):
    """Where `expected` is well within the dtype's range and `actual` is not near it."""
    eps, tiny, most = limits(dtype)
    is_due = (abs(expected) <= most) & (scale <= most)
    # A middle step may underflow, which costs only results within 2^26 of the subnormal ones.
    negligible = tiny * (0.5 if dtype == "float16" else 2**26)
    return is_due & ~(abs(actual - expected) <= ROUNDINGS * eps * scale + negligible)


def largest(terms, axis=-1):
    return np.where(np.isfinite(terms), abs(terms), 0).max(axis, keepdims=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@np.errstate(all="ignore")
def test_values_and_derivatives(case, dtype):
    operands = operands_of(case, dtype)
    values, slopes = expected_of(case, operands)
    inputs = [mx.array(a, mx.float64).astype(dtype_named(dtype)) for a in operands]
    may_show = np.isin(operands, case.overflows).any((0, 2))[:, None]
    is_finite = (abs(values) <= limits(dtype)[2]).all(-1, keepdims=True)
    assert is_finite.sum() >= 5

    def run(*inputs):
        return case.run(*inputs).reshape(values.shape)

    def check(what, actual, expected, scale, rows):
        assert actual.dtype == dtype_named(dtype)
        actual = widened(actual)
        wrong = (
            mismatches(actual, expected, scale, dtype) & rows & (np.isfinite(actual) | ~may_show)
        )
        report = [
            f"{operands[:, i].tolist()}: {actual[i]}, not {expected[i].astype(np.float64)}"
            for i in np.flatnonzero(wrong.any(-1))
        ]
        assert not report, f"{what} is wrong in {len(report)} rows:\n" + "\n".join(report[:8])

    result = run(*inputs)
    check("The value", result, values, np.maximum(largest(values), case.cancels[0]), True)

    is_finite &= np.isfinite(widened(result)).all(-1, keepdims=True)
    weights = COTANGENTS[: values.shape[1]]
    cotangent = mx.array(np.broadcast_to(weights, values.shape)).astype(result.dtype)
    gradients = mx.vjp(run, inputs, [cotangent])[1]
    masked = mx.vjp(run, inputs, [cotangent * 0])[1]
    for i, slope in enumerate(slopes):
        scale = np.maximum(largest(slope, (1, 2))[..., 0], case.cancels[1])
        if dtype in ("float32", "float64"):
            scale = scale * case.slack
        if case.is_angle:
            scale = np.maximum(scale, 1 / largest(operands[i]))
        # With less room than this, a middle step may overflow.
        fits = is_finite & (scale * (1 if dtype == "float16" else 128) <= limits(dtype)[2])
        check(f"Gradient {i}", gradients[i], slope @ weights, scale * abs(weights).max(), fits)
        check(f"Masked gradient {i}", masked[i], np.zeros(masked[i].shape), 0, True)

        direction = COTANGENTS[: case.width] / 32
        tangent = mx.array(np.broadcast_to(direction, operands[i].shape)).astype(result.dtype)
        along = lambda a, i=i: run(*inputs[:i], a, *inputs[i + 1 :])  # noqa: E731
        (forward,) = mx.jvp(along, [inputs[i]], [tangent])[1]
        check(f"Tangent {i}", forward, direction @ slope, scale, fits)

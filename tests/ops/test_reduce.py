"""Reductions, scans and softmax."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import brazen.core as mx
from harness.case import ALL
from harness.inputs import widened
from support.mlx_wheel import assert_matches_wheel
from support.op_probes import SEEDED, evaluated, for_each_dtype, strided

NAMES = """sum prod max min minmax all any count_nonzero argmax argmin mean median var std logsumexp
cumsum cumprod cummax cummin logcumsumexp diff softmax""".split()  # noqa: SIM905
shapes = st.lists(st.sampled_from([1, 2, 3, 9, 16, 67, 130, 2100]), min_size=1, max_size=4).filter(
    lambda shape: np.prod(shape) < 60_000
)


@pytest.mark.parametrize("name", NAMES)
def test_dtypes_follow_the_wheel(name):
    assert_matches_wheel(for_each_dtype, name, [(dtype,) for dtype in ALL if dtype != "float64"])
    assert_matches_wheel(for_each_dtype, name, [("float64",)], rtol=1e-6)


@pytest.mark.parametrize(
    "source",
    [
        "[f(ones((2, 3), int8), ()) for f in (sum, prod, max, all, mean, var, logsumexp)]",
        "[f(zeros((0, 2)), 0) for f in (sum, prod, all, any, mean, var, cumsum, softmax)]",
        "max(zeros((0, 2)), 1), median(zeros((0, 2)), 1), softmax(zeros((2, 0)), 1)",
        "[f(A(2.0)) for f in (sum, max, argmax, median, logsumexp, softmax, cumsum, var)]",
        "argmax(ones((2, 2)), keepdims=True), argmax(A([1 + 2j, 1 + 3j, 0])), cumsum(ones((2, 2)))",
        "[var(A([1.0, 2]), ddof=k) for k in (-1, 1, 2, 3)], A([1.0, 2]).std(correction=1)",
        "median(A([1, nan, 2, 3, 4])), median(A([1, 2, 3, 5])), median(ones((2, 3)), 0, True)",
        "logsumexp(A([[inf, 1], [-inf, -inf], [nan, 1], [inf, nan], [-inf, 1]]), 1)",
        "softmax(A([[inf, 1], [-inf, -inf], [nan, 1], [-inf, 1]]), 1)",
        "[f(A(x), inclusive=False) for f in (cummax, cummin) for x in ([1.0, 2], [1, 2], [True])]",
        "logcumsumexp(A([1.0, -inf, 3]), inclusive=False), cumsum(A([1.5, 1.5]), dtype=int32)",
        "diff(A([1, 4, 9]), 0), diff(A([1, 4, 9]), 2), diff(A([1, 4, 9]), 5)",
        "vecdot(A([1 + 2j]), A([3j])), vecdot(ones((2, 3)), ones((2, 1)), 0)",
        "gradients(max, A([1.0, 3, 3])), jvp(min, [A([1.0, 0, 0])], [A([1.0, 10, 100])])",
        "gradients(prod, A([1 + 2j, 3j]))[0], gradients(median, A([1.0, 3, 4, 2]))",
        "grad(lambda x: cummax(x).sum())(A([1.0, 3, 3, 2]))",
        "grad(lambda x: cummin(x, reverse=True).sum())(A([3.0, 1, 1, 2]))",
        "vjp(lambda x: cummax(x, inclusive=False), [A([1.0, 3, 3, 2])], [ones(4)])",
        "grad(lambda x: logcumsumexp(x).sum())(A([1.0, -inf, 3, 2]))",
    ],
)
def test_edge_cases_follow_the_wheel(source):
    assert_matches_wheel(evaluated, source, raises=False)


@pytest.mark.parametrize(
    "source",
    [
        *(f"{name}(ones(2), 3)" for name in NAMES if name != "diff"),
        *(f"{name}(zeros((0, 2)), 0)" for name in ("max", "min", "argmax", "median", "logsumexp")),
        "sum(ones(2), (0, 0))",
        "cumsum(A(3), 0)",
        "softmax(A(2.0), -1)",
        "diff(ones(3), -1)",
        "diff(A(1))",
        "vecdot(A(1), A(1))",
        "vecdot(ones((2, 3)), ones((2, 1)))",
    ],
)
def test_invalid_calls_raise_as_the_wheel_does(source):
    assert_matches_wheel(evaluated, source, raises=True)


@SEEDED
@given(st.data())
def test_reductions_of_any_layout(data):
    shape = data.draw(shapes)
    a, x = data.draw(strided(shape))
    if data.draw(st.booleans()):
        a, x = mx.broadcast_to(a[:1], shape), np.broadcast_to(x[:1], shape)
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    keepdims = data.draw(st.booleans())
    whole = np.round(x * 9).astype(np.int16)
    assert_array_equal(widened(a.max(axes, keepdims)), x.max(axes, keepdims=keepdims))
    assert_array_equal(widened(a.argmin(axes[0], keepdims)), x.argmin(axes[0], keepdims=keepdims))
    assert_array_equal(widened(mx.array(whole).sum(axes)), whole.sum(axes))
    assert_array_equal(widened(mx.array(whole).argmax(axes[0])), whole.argmax(axes[0]))
    # At these sizes a term passes through at most 256 additions, each off by half a unit.
    error = np.abs(widened(a.mean(axes)) - x.mean(axes, np.float64))
    assert (error <= 256 * 2**-24 * np.abs(x).mean(axes)).all()


@SEEDED
@given(st.data(), st.booleans(), st.booleans(), st.sampled_from(["float32", "float16", "int64"]))
def test_scans_of_any_layout(data, reverse, inclusive, dtype):
    shape = data.draw(shapes)
    a, x = data.draw(strided(shape))
    a, x = mx.round(a).astype(getattr(mx, dtype)), np.round(x)  # Small whole numbers sum exactly.
    axis = data.draw(st.integers(0, len(shape) - 1))
    order = axis if reverse else ()
    expected = np.flip(np.cumsum(np.flip(x, order), axis), order) - (0 if inclusive else x)
    assert_array_equal(widened(a.cumsum(axis, reverse=reverse, inclusive=inclusive)), expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_long_line_is_scanned_in_pieces(reverse, dtype):
    x = np.random.default_rng(0).integers(-2, 3, (2, 600_001)).astype(dtype)
    order = 1 if reverse else ()
    totals = np.flip(np.cumsum(np.flip(x, order), 1), order)
    assert_array_equal(widened(mx.array(x).cumsum(1, reverse=reverse, inclusive=False)), totals - x)
    peaks = np.flip(np.maximum.accumulate(np.flip(totals, order), 1), order)
    assert_array_equal(
        widened(mx.array(x).cumsum(1, reverse=reverse).cummax(1, reverse=reverse)), peaks
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "complex64"])
def test_a_nan_wins_at_any_position(dtype):
    # Row r has its NaN in column r, which passes through every lane and tail.
    rows = np.where(np.eye(150), np.nan, np.random.default_rng(0).normal(size=(150, 150)))
    a = mx.array(rows).astype(getattr(mx, dtype))
    for axis in (0, 1):
        assert mx.isnan(a.max(axis)).all() and mx.isnan(a.min(axis)).all()
        assert a.argmax(axis).tolist() == a.argmin(axis).tolist() == list(range(150))
        after = np.tri(150, dtype=bool) if axis == 0 else np.tri(150, dtype=bool).T
        assert_array_equal(np.isnan(widened(a.cummax(axis))), after)
        assert_array_equal(np.isnan(widened(a.cummin(axis))), after)


def test_known_answers():
    for padding in (0, 4996, 200_000):
        a = mx.array([3, np.nan, 1, 5] + [2] * padding)
        assert (a.argmax().item(), a.argmin().item()) == (1, 1)
    assert_array_equal(widened(mx.array([1, 3, np.nan, 5, 4]).cummax()), [1, 3, *[np.nan] * 3])
    assert mx.isnan(mx.array([1 + 2j, complex(0, np.nan), 5]).max())
    assert [mx.array([-3, 2], dtype).min().item() for dtype in (mx.int8, mx.int16)] == [-3, -3]
    assert mx.arange(1, 11).reshape(1, 10)[:, 3:].cumsum(0).tolist() == [list(range(4, 11))]
    assert mx.arange(1, 131).reshape(2, 65)[::-1].sum(-1).tolist() == [6370, 2145]
    assert mx.array([2**31 - 1] * 2).mean().item() == 2**31


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
def test_half_types_accumulate_in_float32(dtype):
    for shape in ((1024,), (1024, 32)):
        ones = mx.ones(shape, dtype)
        assert (ones.sum(0) == 1024).all() and (ones.cumsum(0)[-1] == 1024).all()
    large = mx.full((100_000,), 512, dtype)
    assert large.mean().item() == 512
    assert (large * mx.array([[1], [-1]], dtype)).std().item() == 512
    slope = mx.grad(mx.mean)(large[: 2**16])
    assert (slope.dtype, slope[0].item()) == (dtype, 2**-16)


@pytest.mark.parametrize(("shape", "axis"), [((10**8,), 0), ((10**6, 100), 0)])
def test_long_sums_stay_accurate(shape, axis):
    # Equal terms are the worst case, as their errors align: a running float32 sum is off by 80%.
    tenths = mx.broadcast_to(mx.full(shape[1:], 0.1), shape)
    assert_allclose(widened(tenths.sum(axis)), shape[0] * 0.1, rtol=64 * 2**-23)


def test_a_long_cumsum_stays_accurate_and_monotonic():
    x = np.random.default_rng(0).exponential(size=10**6).astype(np.float32) ** 8
    totals = widened(mx.array(x).cumsum())
    assert_allclose(totals, np.cumsum(x, dtype=np.float64), rtol=2**-23)
    assert (np.diff(totals) >= 0).all()


def test_offsets_past_32_bits():
    # Pages that are never written all map to one page of zeros, so this needs little memory.
    stored = np.zeros((32769, 65536), np.uint8)
    marked = [1, 16000, 32767, 32768]
    stored[marked, -1] = [row % 251 for row in marked]
    peaks = mx.from_dlpack(stored, copy=False)[:, 7:].max(1)
    assert_array_equal(widened(peaks), stored[:, -1])


@pytest.mark.parametrize("length", [1, 15, 4096, 4097, 128_256])
@pytest.mark.parametrize(("dtype", "unit"), [(mx.float32, 2**-23), (mx.bfloat16, 2**-7)])
def test_softmax_and_logsumexp_of_rows(length, dtype, unit):
    values = np.random.default_rng(0).normal(size=(3, length)) * 3 + [[0], [500], [-500]]
    values[0, : length // 2] = -np.inf
    a = mx.array(values).astype(dtype)
    x = widened(a)
    total = np.logaddexp.reduce(x, -1, keepdims=True)
    assert_allclose(widened(mx.logsumexp(a, -1, keepdims=True)), total, rtol=2 * unit)
    # Subtracting the peak rounds exponents of up to 32 by half a unit of their own.
    assert_allclose(widened(mx.softmax(a, -1)), np.exp(x - total), rtol=unit + 32 * 2**-23)


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_long_rows_with_special_values(special):
    rows = np.full((2, 9000), -np.inf, np.float32)
    rows[0, [10, 8000]] = 1, special
    assert_array_equal(widened(mx.logsumexp(mx.array(rows), -1)), [special, -np.inf])
    assert mx.isnan(mx.softmax(mx.array(rows), -1)).all()


@pytest.mark.parametrize("values", [[2, 0, 3, 4, 5], [2, 0, 3, 0, 5], [0, 0, 0, 1, 2]])
@pytest.mark.parametrize("function", [mx.prod, lambda a: (mx.cumprod(a) * mx.arange(1, 6)).sum()])
def test_products_have_exact_derivatives_at_zeros(function, values):
    # Both are linear in each element, so a difference over a whole step is exact.
    a, steps = mx.array(values, mx.float32), mx.eye(5)
    slope = mx.grad(function)
    assert slope(a).tolist() == [(function(a + step) - function(a)).item() for step in steps]
    for step in steps:
        assert mx.jvp(slope, [a], [step])[1][0].tolist() == (slope(a + step) - slope(a)).tolist()


def test_logcumsumexp_gradient_with_masked_and_large_values():
    slope = mx.grad(lambda a: mx.logcumsumexp(a)[2:].sum())
    assert_allclose(
        widened(slope(mx.array([-np.inf, -np.inf, 200, 200]))), [0, 0, 1.5, 0.5], rtol=1e-4
    )


@pytest.mark.parametrize("count", [mx.sum, mx.count_nonzero, lambda a: mx.cumsum(a)[-1]])
def test_a_count_that_could_pass_int32_is_int64(count):
    assert count(mx.broadcast_to(mx.array(True), (2**31 - 1,))).dtype == mx.int32
    assert count(mx.broadcast_to(mx.array(True), (2**16, 2**15))).dtype == mx.int64


@pytest.mark.large
def test_over_two_billion_booleans_are_counted():
    assert mx.broadcast_to(mx.array(True), (2**31 + 5,)).sum().item() == 2**31 + 5


@pytest.mark.parametrize(
    ("value", "length"),
    [(np.int16(-(2**15)), 2**16 + 1), (np.uint16(2**16 - 1), 200_000), (np.uint8(255), 17 << 20)],
)
def test_a_long_sum_of_narrow_integers_does_not_wrap(value, length):
    a = mx.broadcast_to(mx.array(value), (length,))
    total = mx.compile(mx.sum, shapeless=True)
    assert total(a[:3]).item() == int(value) * 3
    assert a.sum().item() == total(a).item() == int(value) * length


@pytest.mark.parametrize("keepdims", [False, True])
def test_a_long_sum_over_some_axes(keepdims):
    a = np.random.default_rng(0).integers(0, 2**15, (400, 2, 350), np.int16)
    result = mx.sum(mx.array(a), (0, 2), keepdims)
    assert_array_equal(np.array(result), a.sum((0, 2), keepdims=keepdims), strict=True)

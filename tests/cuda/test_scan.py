"""Scans and the ranks of a mask: every shape of tile, and every depth of look-back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import brazen.core as mx
from cuda.test_reduce import large, whole_numbers
from harness.case import INEXACT, NUMBERS
from harness.cases_reduce import running
from harness.inputs import dtype_named, padded, reversed_, sliced, transposed, widened

MODES = [(False, True), (True, False)]


def assert_sums(a, axis, reverse, inclusive):
    expected = running(np.add, 0, widened(a), axis, reverse, inclusive)
    actual = a.cumsum(axis, reverse=reverse, inclusive=inclusive)
    assert_array_equal(widened(actual), widened(mx.array(expected, a.dtype)))


CASES = [
    # Rows that share a thread, a warp or a tile; that fill one; and that take several.
    *(((18_000 // length, length), 1) for length in (1, 3, 32, 100, 513, 1024, 1025)),
    ((2, 16_385), 1),
    # Threads with longer runs.
    ((40_000,), 0),
    ((1400, 101), 1),
    large((300, 4100), 1),
    large((300, 8192), 1),
    # Columns, in packs or not: short and wide, narrow, in a batch, and in several tiles.
    ((3, 2104), 0),
    ((9, 301), 0),
    ((4500, 3), 0),
    ((2, 40, 72), 1),
    ((2, 600, 40), 1),
    ((1300, 33), 0),
    ((301, 6, 8), 1),
    ((3, 1100, 3), 1),
    ((300, 8), 0),
    large((17_000_003,), 0),
    large((7, 600_000), 1),
    large((1_000_000, 7), 1),
    large((3000, 3000), 0),
    large((200_000, 64), 0),
    large((1_000_000, 5), 0),
]


@pytest.mark.parametrize(("reverse", "inclusive"), MODES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int64"])
@pytest.mark.parametrize(("shape", "axis"), CASES)
def test_every_shape_of_work(shape, axis, dtype, reverse, inclusive):
    assert_sums(whole_numbers(shape, dtype), axis, reverse, inclusive)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_dtype_in_several_tiles(dtype):
    a = whole_numbers((300, 64), dtype)
    assert_sums(a, 0, True, True)
    assert_sums(a.flatten(), 0, False, False)


@pytest.mark.parametrize(("reverse", "inclusive"), MODES)
@pytest.mark.parametrize(("shape", "axis"), [((17_000,), 0), ((300, 50), 1), ((600, 32), 0)])
@pytest.mark.parametrize(
    ("name", "ufunc", "identity"),
    [
        ("cumprod", np.multiply, 1),
        ("cummax", np.maximum, -np.inf),
        ("cummin", np.minimum, np.inf),
        ("logcumsumexp", np.logaddexp, -np.inf),
    ],
)
def test_the_other_ways_to_combine(name, ufunc, identity, shape, axis, reverse, inclusive):
    a = mx.array(np.random.default_rng(0).normal(1, 0.01, shape), mx.float32)
    actual = getattr(mx, name)(a, axis, reverse=reverse, inclusive=inclusive)
    expected = running(ufunc, identity, widened(a), axis, reverse, inclusive)
    # A logaddexp passes through at most 64 roundings of half a unit. The rest round once.
    assert_allclose(widened(actual), expected, rtol=2**-23 * (32 if ufunc is np.logaddexp else 1))


@pytest.mark.parametrize("layout", [sliced, padded, reversed_, transposed])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_views(layout, axis):
    assert_sums(layout(whole_numbers((5, 30, 48), "float32")), axis, False, True)


@pytest.mark.parametrize(("reverse", "inclusive"), MODES)
@pytest.mark.parametrize("axis", [0, 1])
def test_in_place_and_unaligned(axis, reverse, inclusive):
    a = whole_numbers((300, 32), "float32")
    expected = running(np.add, 0, widened(a), axis, reverse, inclusive)
    for skipped in 0, 1:
        source = mx.concatenate([mx.zeros(skipped), a.flatten()])[skipped:].reshape(a.shape)
        result = source.cumsum(axis, reverse=reverse, inclusive=inclusive)
        del source
        assert_array_equal(result, expected)


def test_known_answers():
    assert_array_equal(mx.array([1, 3, np.nan, 5, 4]).cummax(), [1, 3, *[np.nan] * 3])
    late = mx.where(mx.arange(20_000) == 9000, np.nan, 1.0).cummin()
    assert_array_equal(mx.isnan(late), np.arange(20_000) >= 9000)
    assert mx.ones(1024, mx.bfloat16).cumsum()[-1].item() == 1024
    assert mx.arange(1, 11).reshape(1, 10)[:, 3:].cumsum(0).tolist() == [list(range(4, 11))]
    assert mx.zeros((0, 2)).cumsum(0).shape == (0, 2)


@pytest.mark.parametrize("dtype", INEXACT)
def test_a_product_stays_zero_until_a_factor_is_infinite(dtype):
    a = mx.arange(40_000.0).astype(dtype_named(dtype))
    a[39_000] = np.inf
    for b in a, mx.stack([a, a], 1):
        products = b.cumprod(0)
        assert not products[:39_000].any() and mx.isnan(products[39_000:]).all()


@pytest.mark.large
@pytest.mark.parametrize("shape", [(1 << 25,), (1 << 19, 64)])
def test_runs_agree_to_the_bit(shape):
    a = mx.array(np.random.default_rng(0).normal(size=shape), mx.float64)
    first = a.cumsum(0)
    assert all(mx.array_equal(a.cumsum(0), first) for _ in range(10))


@pytest.mark.large
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_more_than_2_31_elements(axis):
    totals = mx.ones((32769, 65536), mx.uint8).cumsum(axis).reshape(32769, 65536)
    counts = np.arange(1, 32770)[:, None] if axis == 0 else np.arange(1, 65537)
    assert (totals == mx.array(counts.astype(np.uint8))).all()


@pytest.mark.parametrize("length", [5, 9000, large(3_000_000)])
def test_mask_ranks(length):
    mask = np.random.default_rng(0).random(length) < 0.7
    assert_array_equal(mx.nonzero(mx.array(mask))[0], np.flatnonzero(mask))
    a = mx.zeros(length)
    a[mx.array(mask)] = mx.ones(int(mask.sum()) - 1)
    with pytest.raises(RuntimeError, match="mask selects"):
        mx.eval(a)


@pytest.mark.sanitize
@pytest.mark.parametrize(("reverse", "inclusive"), MODES)
def test_each_kernel_at_its_edges(reverse, inclusive):
    rows = [((180, 101), 1), ((2, 16_385), 1), ((3, 50_001), 1)]
    for shape, axis in [*rows, ((2, 600, 40), 1), ((2, 1300, 33), 1), ((301, 6, 8), 1)]:
        assert_sums(whole_numbers(shape, "float32"), axis, reverse, inclusive)

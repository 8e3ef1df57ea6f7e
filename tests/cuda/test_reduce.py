"""Reductions, logsumexp and softmax: every way that the work is shared out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import brazen.core as mx
from harness.case import ALL
from harness.inputs import EPSILON, dtype_named, padded, reversed_, sliced, transposed, widened
from patterns import reductions, test_map_reduce, test_router


def large(*values):
    return pytest.param(*values, marks=pytest.mark.large)


def whole_numbers(shape, dtype):
    """They add up exactly in any order, and tie often."""
    values = np.random.default_rng(0).integers(-99, 100, shape, np.int8)
    return mx.array(values).astype(dtype_named(dtype))


def assert_reductions(a, axis):
    x = widened(a)
    assert_array_equal(widened(a.max(axis)), x.max(axis))
    total = a.sum(axis)
    assert_array_equal(widened(total), widened(mx.array(x.sum(axis), total.dtype)))
    if a.dtype in (mx.float32, mx.bfloat16):
        rounding = mx.finfo(a.dtype).eps
        # Scaled so that the sums overflow.
        for scale in (1, 2.0**121):
            assert_allclose(widened((a * scale).mean(axis)) / scale, x.mean(axis), rounding)
    if isinstance(axis, int):
        assert_array_equal(a.argmin(axis), x.argmin(axis))


CASES = [
    # Rows for one thread, part of a warp, several warps, a block, and several blocks.
    *(((37, length), 1) for length in (2, 4, 8, 16, 17, 200, 1024, 1031)),
    ((3, 8192), 1),
    ((2, 20_011), 1),
    # Columns: short and wide, narrow, in a batch, and split among blocks.
    ((3, 2100), 0),
    ((700, 3), 0),
    ((3, 50, 72), 1),
    ((1100, 40), 0),
    ((2500, 7), 0),
    ((301, 6, 8), 1),
    ((5, 300, 3), 1),
    ((9001,), 0),
    # Axes that cannot be merged.
    ((9, 5, 33), (0, 2)),
    ((40, 3, 7, 6), (0, 2)),
    large((5_000_003,), 0),
    large((5000, 9000), 1),
    large((5000, 9000), 0),
    large((100_000, 100), 0),
    large((20, 1_000_000), 0),
    large((1_000_000, 5), 1),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int64"])
@pytest.mark.parametrize(("shape", "axis"), CASES)
def test_every_shape_of_work(shape, axis, dtype):
    assert_reductions(whole_numbers(shape, dtype), axis)


@pytest.mark.parametrize("dtype", ALL)
def test_every_dtype_in_splits(dtype):
    a = whole_numbers((2200, 9), dtype)
    assert_reductions(a, 0)
    assert_reductions(a.flatten(), 0)


@pytest.mark.parametrize("layout", [sliced, padded, reversed_, transposed])
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
def test_views(layout, axis):
    assert_reductions(layout(whole_numbers((5, 70, 48), "float32")), axis)


def test_more_axes_than_a_kernel_walks():
    a = whole_numbers((3,) * 10, "float32")[(slice(2),) * 10]
    assert_reductions(a, 9)
    assert_reductions(a, (1, 4))


@pytest.mark.parametrize("shape", [(9000,), (500, 12)])
def test_alignment_changes_no_bit(shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    shifted = mx.array(np.append(np.float32(0), values))[1:].reshape(shape)
    assert_array_equal(shifted.sum(0), mx.array(values).sum(0))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "complex64"])
def test_the_first_nan_wins_in_any_split(dtype):
    places = [0, 1, 1023, 4096, 8191, 8998]
    rows = np.random.default_rng(0).normal(size=(len(places), 9000))
    rows[range(len(places)), places] = rows[:, -1] = np.nan
    a = mx.array(rows).astype(dtype_named(dtype))
    for b, axis in (a, 1), (mx.contiguous(a.T), 0):
        assert b.argmin(axis).tolist() == places
        assert mx.isnan(b[:, :-1].max(1) if axis else b[:-1].max(0)).all()


def test_known_answers():
    for padding in 0, 4996:
        a = mx.array([3, np.nan, 1, 5] + [2] * padding)
        assert (a.argmax().item(), a.argmin().item()) == (1, 1)
    assert mx.full((9000,), -np.inf).argmax().item() == 0
    assert [mx.array([-3, 2], dtype).min().item() for dtype in (mx.int8, mx.int16)] == [-3, -3]
    assert mx.ones(1024, mx.bfloat16).sum().item() == 1024
    assert mx.arange(1, 131).reshape(2, 65)[::-1].sum(-1).tolist() == [6370, 2145]


def test_empty_axes():
    a = mx.zeros((0, 2))
    assert a.max(1).shape == (0,)
    with pytest.raises(ValueError, match="empty"):
        a.max(0)
    assert (a.sum(0).tolist(), a.T.prod(1).tolist(), a.all().item()) == ([0, 0], [1, 1], True)
    assert mx.isnan(a.mean(0)).all()
    assert mx.zeros((4, 3, 0)).sum((0, 2)).tolist() == [0, 0, 0]


@pytest.mark.large
def test_more_than_2_31_elements():
    marks = (mx.arange(32769) % 251).astype(mx.uint8)
    a = mx.contiguous(mx.broadcast_to(marks[:, None], (32769, 65536)))
    assert_array_equal(a[:, 7:].max(1), marks)
    assert (a.sum(0) == marks.sum()).all()
    a[-1, -5] = 255
    assert a.argmax().item() == a.size - 5
    assert a.argmax(0)[-5].item() == 32768


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "shape",
    [
        *((19, length) for length in (1, 8, 33, 520)),
        (3, 4099),
        (1, 16384),
        (1, 33_000),
        (2, 33_001),
        large((1, 128_256)),
        large((70, 50_257)),
    ],
)
def test_softmax_and_logsumexp(shape, dtype):
    values = np.random.default_rng(0).normal(size=shape) * 2 + 50
    values[0, : shape[1] // 2] = -np.inf
    a = mx.array(values).astype(dtype_named(dtype))
    x, unit = widened(a), EPSILON[dtype]
    total = 50 + np.log(np.exp(x - 50).sum(-1, keepdims=True))
    # The smallest float16 is 2^-24.
    close = {"rtol": unit + 32 * 2**-23, "atol": 2**-24 * (dtype == "float16")}
    for b in a, sliced(a):
        assert_allclose(widened(mx.logsumexp(b, -1, keepdims=True)), total, rtol=2 * unit)
        assert_allclose(widened(mx.softmax(b, -1)), np.exp(x - total), **close)
    assert_allclose(widened(mx.softmax(a * 1, -1)), np.exp(x - total), **close)  # In place.


@pytest.mark.parametrize("length", [5, 17_000])
def test_rows_without_a_finite_peak(length):
    rows = np.full((4, length), -np.inf, np.float32)
    rows[:2, 1], rows[:3, -1] = 1, [np.inf, np.nan, np.nan]
    assert_array_equal(mx.logsumexp(mx.array(rows), -1), [np.inf, np.nan, np.nan, -np.inf])
    assert mx.isnan(mx.softmax(mx.array(rows), -1)).all()


@pytest.mark.sanitize
def test_each_kernel_at_its_edges():
    for shape, axis in ((37, 201), 1), ((20_011,), 0), ((1100, 40), 0), ((3, 2500, 7), 1):
        a = whole_numbers(shape, "float32")
        assert_array_equal(a.sum(axis), np.sum(np.array(a), axis))
    for shape in (19, 520), (3, 4099), (1, 33_000):
        a = mx.array(np.zeros(shape, np.float32))
        assert_allclose(mx.softmax(a, -1), 1 / shape[1], rtol=2**-22)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["a router", "rows of several warps", "a split after a map"])
def test_fused_reductions_at_their_edges(name):
    normal = test_map_reduce.normal
    graph = {
        "a router": (reductions.qwen, test_router.logits_of((5, 72), mx.float32), 6),
        "rows of several warps": (reductions.gated_norm, normal((3, 520)), normal((3, 520))),
        "a split after a map": (
            test_map_reduce.loss,
            normal((131, 260)),
            normal((131, 1)),
            "sum",
            0,
        ),
    }[name]
    fused, unfused = reductions.together(*graph), reductions.one_at_a_time(*graph)
    test_map_reduce.assert_close(fused, unfused, mx.float32)


@pytest.mark.sanitize
def test_each_split_of_a_map_converts_integers_alike():
    a = test_map_reduce.normal((16, 4096))
    assert (a > 0).mean().item() == (np.array(a) > 0).mean()

"""Sorting: every size of network, and radix passes over few and many tiles."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import brazen.core as mx
from cuda.test_reduce import large, whole_numbers
from harness.case import ALL
from harness.inputs import dtype_named, padded, reversed_, sliced, transposed, widened
from ops.test_filter_logits import assert_filters, logits_of
from ops.test_sort import assert_partitions


def assert_sorts(a, axis=-1):
    assert_array_equal(mx.argsort(a, axis), np.argsort(widened(a), axis, kind="stable"))


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    "shape",
    [
        *((21, length) for length in (1, 7, 8, 12, 60, 256)),
        (3, 257),
        (2, 1500),
        (1, 4096),
        (2, 4097),
        large((1, 128_256)),
        large((3, 64 * 4096 + 1)),
        large((20_000, 128)),
        large((300, 9000)),
    ],
)
def test_every_shape_of_work(shape, dtype):
    a = mx.array(np.random.default_rng(0).normal(size=shape) * 30, mx.float64)
    assert_sorts(a.astype(dtype_named(dtype)))


@pytest.mark.parametrize("length", [100, 4200])
@pytest.mark.parametrize("dtype", ALL)
def test_ties_and_the_highest_key_keep_their_order(dtype, length):
    a = whole_numbers(length, dtype)
    if mx.issubdtype(a.dtype, mx.inexact):
        a[:6] = mx.array([np.nan, 0.0, -0.0, np.inf, -np.nan, -np.inf]).astype(a.dtype)
    assert_sorts(a)
    x = widened(a)
    for side in "left", "right":
        assert_array_equal(
            mx.searchsorted(mx.sort(a), a[:40], side), np.searchsorted(np.sort(x), x[:40], side)
        )


@pytest.mark.parametrize("layout", [sliced, padded, reversed_, transposed])
@pytest.mark.parametrize(("shape", "axis"), [((5, 9, 20), 1), ((5, 9, 20), 2), ((4100, 2), 0)])
def test_views(layout, shape, axis):
    assert_sorts(layout(whole_numbers(shape, "int16")), axis)


def test_empty_arrays():
    assert mx.argsort(mx.zeros((0, 3))).shape == (0, 3)
    assert mx.searchsorted(mx.zeros(0), mx.ones(2)).tolist() == [0, 0]


@pytest.mark.large
@pytest.mark.parametrize("length", [256, 65536])
def test_more_than_2_31_elements(length):
    row = whole_numbers(length, "int8")
    order = mx.argsort(mx.contiguous(mx.broadcast_to(row, (2**31 // length + 1, length))))
    assert (order == mx.array(np.argsort(row, kind="stable"), mx.uint32)).all()


@pytest.mark.sanitize
def test_each_kernel_at_its_edges():
    for shape in (21, 60), (2, 1500), (2, 4097):
        assert_sorts(whole_numbers(shape, "int16"))
    x = np.arange(0, 99, 3, np.int16)
    assert_array_equal(mx.searchsorted(mx.array(x), mx.array(x + 1)), np.arange(1, 34))


@pytest.mark.sanitize
def test_selection_across_blocks():
    a = whole_numbers((4100, 2), "int16")
    assert_partitions(a, np.array(a), 1000)
    assert_filters(logits_of((1, 4100), 0.1, mx.bfloat16), top_k=3000, top_p=0.6, min_p=0.01)


@pytest.mark.large
@pytest.mark.parametrize("shape", [(128_256, 1), (1 << 22, 1), (20_000, 700)])
def test_selection_with_many_tiles_or_rows(shape):
    a = logits_of(shape)
    for kth in -50, shape[0] // 2:
        assert_partitions(a, np.array(a), kth)
    assert_filters(a.T, top_p=0.9)

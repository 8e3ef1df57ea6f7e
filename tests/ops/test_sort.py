import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import brazen.core as mx
from harness.case import FLOATS, INTEGERS
from support.mlx_wheel import assert_matches_wheel
from support.statements import run_statements

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
small_arrays = hnp.arrays(np.int8, hnp.array_shapes(min_side=0), elements=st.integers(-3, 3))


def any_bits(dtype, length):
    """An array of arbitrary bit patterns, and the same values in NumPy."""
    kind = getattr(mx, dtype)
    raw = np.random.default_rng(length).integers(0, 256, length * kind.size, np.uint8)
    a = mx.array(raw).view(kind)
    if dtype in FLOATS:
        a[:7] = mx.array([np.nan, 0.0, -0.0, np.inf, -np.nan, -np.inf, 0.0], kind)
    return a, np.array(a.astype(mx.float32) if dtype == "bfloat16" else a)


@pytest.mark.parametrize("shape", [(70001, 1), (33000, 3)], ids=["parts of a row", "rows"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int16", "uint16"])
def test_long_strided_rows_of_short_keys(dtype, shape):
    a, reference = any_bits(dtype, shape[0] * shape[1])
    order = np.argsort(reference.reshape(shape)[::-1], 0, kind="stable")
    assert_array_equal(mx.argsort(a.reshape(shape)[::-1], 0), order)


# The lengths reach the comparison sort, each width of radix digit and the counting sort.
@pytest.mark.parametrize("length", [20, 300, 5000, 40000])
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_every_bit_pattern_sorts_stably(dtype, length):
    a, reference = any_bits(dtype, length)
    order = np.argsort(reference, kind="stable")
    assert_array_equal(mx.argsort(a), order)
    assert mx.array_equal(mx.sort(a).view(mx.uint8), a[order].view(mx.uint8))
    for side in "left", "right":
        assert_array_equal(
            mx.searchsorted(a[order], a[:50], side),
            np.searchsorted(reference[order], reference[:50], side),
        )


def assert_partitions(a, reference, kth):
    order = np.argsort(reference, 0, kind="stable")
    actual = np.array(mx.argpartition(a, kth, 0))
    assert_array_equal(actual[kth], order[kth])
    for part in np.s_[:kth], np.s_[kth:]:
        assert_array_equal(np.sort(actual[part], 0), np.sort(order[part], 0))


@pytest.mark.parametrize("kth", [0, 7, 150, 291, 299, -300])
@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float64"])
def test_partition_splits_ties_as_the_sort_does(dtype, kth):
    a, reference = any_bits(dtype, 300 * 20)
    assert_partitions(a.reshape(300, 20), reference.reshape(300, 20), kth)


@pytest.mark.parametrize("kth", [0, 40, 2500, -40, -1])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "int64"])
def test_long_rows_are_partitioned_by_selection(dtype, kth):
    a, reference = any_bits(dtype, 4200 * 2)
    assert_partitions(a.reshape(4200, 2), reference.reshape(4200, 2), kth)


@pytest.mark.parametrize("kth", [30, 4000, -30])
def test_selection_from_rows_that_rise_fall_or_stay(kth):
    rows = (np.arange(4130) // 3 * np.array([[1], [-1], [0]])).astype(np.int16)
    assert_partitions(mx.array(rows).T, rows.T, kth)


@quick
@given(small_arrays, st.data())
def test_any_axis(a, data):
    axis = data.draw(st.none() | st.integers(-a.ndim, a.ndim - 1))
    assert_array_equal(mx.argsort(mx.array(a), axis), np.argsort(a, axis, kind="stable"))


@quick
@given(small_arrays)
def test_unique_and_nonzero_follow_numpy(a):
    actual = mx.unique(mx.array(a), None, True, True, True) + mx.nonzero(mx.array(a))
    values, first, inverse, counts = np.unique(a, True, True, True)
    expected = (values, first, inverse.reshape(a.shape), counts, *np.nonzero(a))
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


@pytest.mark.parametrize(
    "source",
    [
        "mx.sort(A(1), None), mx.sort(a, None), mx.argsort(a > 3), mx.sort(mx.zeros((0, 3)))",
        "mx.argsort(A([1j, complex(np.nan, 0), 0, -1j, complex(0, np.nan), -2 + 5j]))",
        "mx.partition(f, -1)[-1], mx.topk(f, 4), mx.topk(f, 0), mx.topk(a, 1, None)",
        "mx.searchsorted(A([1, 2, 2, 3]), A([[2.0, 2.5]]), 'right'), mx.searchsorted(f[:0], A(1))",
        "[mx.unique(f, size, True, True, True) for size in (0, 2, 5)]",
        "mx.unique(f.reshape(2, 2), 5, True, True, True, 9), mx.unique(f, 5, fill_value=A([[7]]))",
        "mx.unique(f[:0], 2, True, True, True, 3), mx.unique(A(2), 2, True, True, True)",
        "mx.unique(A([np.nan, 1, np.nan]), 4, True, True, True)",
        "mx.grad(lambda x: mx.unique(x, 5).sum())(f)",
    ],
)
def test_edges_match_the_wheel(source):
    assert_matches_wheel(run_statements, source, raises=False)


@pytest.mark.parametrize(
    "source",
    [
        "mx.sort(A(1))",
        "mx.partition(f, 4)",
        "mx.argpartition(mx.zeros((3, 0)), 0)",
        "mx.topk(f, 5)",
        "mx.topk(f, -1)",
        "mx.searchsorted(a, A(1))",
        "mx.searchsorted(f, A(1), 'middle')",
        "mx.unique(f, -1)",
        "mx.unique(f, 5, fill_value=A([7, 8]))",
        "mx.unique(f[:0], 2)",
    ],
)
def test_errors_match_the_wheel(source):
    assert_matches_wheel(run_statements, source, raises=True)


def test_an_axis_too_long_for_its_indices_is_refused():
    with pytest.raises(ValueError, match="too long"):
        mx.argsort(mx.zeros(2**32))


def test_argsort_has_zero_derivatives():
    x = mx.array([3.0, 1, 2])
    _, (tangent,) = mx.jvp(mx.argsort, [x], [x])
    assert (tangent.dtype, tangent.tolist()) == (mx.uint32, [0, 0, 0])
    _, (cotangent,) = mx.vjp(mx.argsort, [x], [mx.ones(3, mx.uint32)])
    assert (cotangent.dtype, cotangent.tolist()) == (mx.float32, [0, 0, 0])

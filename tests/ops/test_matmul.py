"""Dense products. Tests named `kernel` also run on the other instruction sets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from support import dense
from support.dense import KERNEL_DTYPES, LAYOUTS, assert_rounded_once, evaluate, exact, normal
from support.mlx_wheel import assert_matches_wheel

ALL_DTYPES = (*KERNEL_DTYPES, "float64", "complex64")
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
# On and beside every vector, tile and block boundary.
lengths = st.sampled_from([0, 1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 33, 48, 64, 65, 97, 130, 257])


def assert_product(actual, a, b):
    a, b = exact(a), exact(b)
    assert_rounded_once(actual, a @ b, np.abs(a) @ np.abs(b))


@seeded
@given(lengths, lengths, lengths, st.sampled_from(ALL_DTYPES), st.data())
def test_kernel_takes_any_size_and_layout(m, n, k, dtype, data):
    rng = np.random.default_rng([m, n, k])
    left, right, added = (data.draw(st.sampled_from(LAYOUTS)) for _ in range(3))
    a, b = normal(rng, (m, k), dtype, left), normal(rng, (k, n), dtype, right)
    assert_product(a @ b, a, b)
    c = normal(rng, data.draw(st.sampled_from([(m, n), (1, n), (m, 1)])), dtype, added)
    result = mx.addmm(c, a, b, alpha=0.5, beta=-2.0)
    a, b, c = exact(a), exact(b), exact(c)
    assert_rounded_once(result, 0.5 * a @ b - 2 * c, np.abs(a) @ np.abs(b) + np.abs(c))


@pytest.mark.parametrize("right", ["dense", "transposed"])
@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "left"),
    [
        (1100, 70, 300, "float32", "dense"),
        (100, 1100, 520, "bfloat16", "transposed"),
        (1, 4500, 300, "bfloat16", "dense"),
        (7, 1300, 530, "float16", "dense"),
        (1300, 8, 530, "float32", "dense"),
        (1300, 8, 530, "bfloat16", "transposed"),
        (600, 700, 8, "bfloat16", "dense"),
        (1, 1, 100_003, "float32", "dense"),
        (18, 3, 40_001, "float32", "transposed"),
        (200, 220, 150, "float64", "dense"),
        (120, 130, 270, "complex64", "dense"),
    ],
)
def test_kernel_across_tasks(m, n, k, dtype, left, right):
    rng = np.random.default_rng(0)
    a, b = normal(rng, (m, k), dtype, left), normal(rng, (k, n), dtype, right)
    assert_product(a @ b, a, b)


@pytest.mark.parametrize("layout", ["dense", "transposed", "sliced"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 4, 5, 20), (20, 6)),
        ((3, 4, 1, 20), (3, 1, 20, 6)),
        ((3, 1, 5, 20), (4, 20, 6)),
        ((5, 20), (3, 20, 6)),
        ((700, 4, 4), (700, 4, 4)),
        ((2, 130, 120), (2, 120, 110)),
        ((2, 300, 20), (20, 6)),
        ((3, 5, 0), (0, 6)),
        ((0, 5, 2), (2, 6)),
    ],
)
def test_batches_broadcast(left, right, layout):
    rng = np.random.default_rng(1)
    a, b = normal(rng, left, layout=layout), normal(rng, right)
    assert_product(a @ b, a, b)
    c = normal(rng, (left[-2], right[-1]))
    assert_rounded_once(mx.addmm(c, a, b), exact(a) @ exact(b) + exact(c))


@pytest.mark.parametrize("rows", [1, 40])
def test_kernel_sums_halves_in_float32(rows):
    ones = mx.contiguous(mx.ones((1024, 40), mx.bfloat16))
    assert (exact(ones.T[:rows] @ ones) == 1024).all()


@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize("rows", [3, 30])
def test_kernel_keeps_infinities_in_their_row_and_column(rows, layout):
    rng = np.random.default_rng(2)
    a, b = normal(rng, (rows, 35), layout=layout), normal(rng, (35, 21), layout=layout)
    a[1, 34], b[34, 20] = np.inf, np.nan
    expected = np.ones((rows, 21), bool)
    expected[1] = expected[:, 20] = False
    np.testing.assert_array_equal(np.isfinite(exact(a @ b)), expected)


@pytest.mark.parametrize("dtype", [*KERNEL_DTYPES, "float64"])
@pytest.mark.parametrize(
    ("tokens", "rows", "sort"), [(1, 1, 0), (60, 1, 0), (900, 1, 1), (5, 9, 0)]
)
def test_gather_mm_over_experts(tokens, rows, sort, dtype):
    rng = np.random.default_rng(3)
    a, b = normal(rng, (tokens, 1, rows, 40), dtype), normal(rng, (3, 40, 33), dtype, "transposed")
    experts = rng.choice(3, (tokens, 2), p=[0.7, 0.2, 0.1])
    experts = np.sort(experts.ravel()).reshape(-1, 2) if sort else experts
    # The hint is wrong for unsorted experts, and must do no harm.
    result = mx.gather_mm(a, b, rhs_indices=mx.array(experts), sorted_indices=True)
    assert_rounded_once(result, exact(a) @ exact(b)[experts])


def test_gather_mm_reads_zeros_out_of_range():
    a, b = mx.ones((2, 1, 1)), mx.array([1.0, 2.0, 3.0]).reshape(3, 1, 1)
    lhs, rhs = mx.array([0, 2, -2, 1, 1]), mx.array([-1, 0, 1, 2**31 - 1, -4])
    assert mx.gather_mm(a, b, lhs, rhs).flatten().tolist() == [3, 0, 2, 0, 0]
    of_a, of_b = mx.grad(lambda a, b: mx.gather_mm(a, b, lhs, rhs).sum(), (0, 1))(a, b)
    assert (of_a.flatten().tolist(), of_b.flatten().tolist()) == ([5, 0], [0, 1, 1])
    assert mx.gather_mm(a[0], b, None, mx.array(2**64 - 1, mx.uint64)).item() == 0


def test_segments_are_clamped():
    segments = mx.array([[0, 2], [3, 1], [-5, 1], [2, 2**31 - 1], [9, 12]])
    result = mx.segmented_mm(mx.ones((1, 4)), mx.array([[1.0], [2], [4], [8]]), segments)
    assert result.flatten().tolist() == [3, 0, 1, 12, 0]


@settings(seeded, max_examples=60)
@given(lengths, lengths, lengths | st.just(600), st.sampled_from([32, 64]), st.data())
def test_kernel_applies_block_masks(m, n, k, block, data):
    rng = np.random.default_rng([m, n, k])
    dtype = data.draw(st.sampled_from(KERNEL_DTYPES))
    a = normal(rng, (2, m, k), dtype, data.draw(st.sampled_from(LAYOUTS)))
    b = normal(rng, (k, n), dtype, data.draw(st.sampled_from(LAYOUTS)))

    def mask(rows, columns):
        down, across = -(-rows // block), -(-columns // block)
        shape = data.draw(st.sampled_from([None, (down, across), (2, down, across), (across,)]))
        values = data.draw(st.sampled_from([[False, True], [0.0, 1.0, -0.5]]))
        return None if shape is None else rng.choice(values, shape)

    masks = [mask(m, n), mask(m, k), mask(k, n)]
    result = mx.block_masked_mm(a, b, block, *(x if x is None else mx.array(x) for x in masks))
    a, b = exact(a), exact(b)
    assert_rounded_once(result, dense.block_masked_mm(a, b, block, *masks), np.abs(a) @ np.abs(b))


def test_block_masks_across_tasks():
    rng = np.random.default_rng(4)
    a, b = normal(rng, (1100, 70)), normal(rng, (70, 600))
    masks = [rng.random(shape) < 0.7 for shape in [(35, 19), (35, 3), (3, 19)]]
    result = mx.block_masked_mm(a, b, 32, *map(mx.array, masks))
    assert_rounded_once(result, dense.block_masked_mm(exact(a), exact(b), 32, *masks))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=str)
def test_masked_blocks_are_not_read(dtype):
    a, b = mx.ones((32, 64), dtype), mx.ones((64, 3), dtype)
    a[:, 32:] = np.nan
    assert (exact(mx.block_masked_mm(a, b, 32, mask_lhs=mx.array([[True, False]]))) == 32).all()
    assert (exact(mx.block_masked_mm(a, b, 32, mask_out=mx.array([[False]]))) == 0).all()


@pytest.mark.parametrize(
    "expression",
    [
        "[R(3) @ R(3), R(3) @ R(2, 3, 4), R(2, 4, 3) @ R(3), R(2, 0) @ R(0, 3)]",
        "R(2, 3, dtype='int32') @ R(3, 2, dtype='float16')",
        "R(2, 3, dtype='bfloat16') @ R(3, 2, dtype='float16')",
        "(R(2, 3) * (1 + 2j)) @ R(3, 2)",
        "[mx.addmm(A(2.0), R(3), R(3)), mx.addmm(R(4), R(3), R(3, 4), 2.0, 3.0)]",
        "[mx.addmm(R(4), R(4, 3), R(3)), mx.addmm(R(2, 2), R(2, 0), R(0, 2), beta=2)]",
        "mx.addmm(R(2, 2) * float('nan'), R(2, 3), R(3, 2), beta=0)",
        "mx.addmm(R(2), R(2, 3, dtype='int32'), R(3, 2, dtype='int32'))",
        "[mx.inner(R(2, 3), R(4, 5, 3)), mx.inner(A(2), R(3, dtype='int32'))]",
        "[mx.outer(R(2, 2, dtype='int32'), R(3, dtype='int8')), mx.outer(A(2.0), R(3))]",
        "[mx.tensordot(R(2, 3, 4), R(3, 4, 5)), mx.tensordot(R(2), R(3), 0)]",
        "mx.tensordot(R(2, 3, 4), R(4, 5, 2), ([-1, 0], [0, 2]))",
        "[mx.gather_mm(R(2), R(3, 2, 4), None, A([0, 2])), mx.gather_mm(R(3, 4, 2), R(2), A([2]))]",
        "mx.gather_mm(R(2, 3, 1, 2), R(3, 2, 4), A([[5], [1]]), A([0, 2, 1]))",
        "mx.segmented_mm(R(2, 5), R(5, 3), A([[[0, 2], [3, 1]], [[1, 1], [1, 5]]], mx.uint32))",
        "mx.block_masked_mm(R(40, 2), R(2, 40), 32, A([2, 0]), A(3.0), A([[True, True]]))",
        "mx.block_masked_mm(R(2, 2), R(2, 2), 16)",
        "mx.vjp(mx.matmul, [A([[1 + 2j]]), A([[3 + 5j]])], [A([[1 + 1j]])])",
    ],
)
def test_results_match_the_wheel(expression):
    assert_matches_wheel(evaluate, expression, raises=False)


@pytest.mark.parametrize(
    "expression",
    [
        "R(2, 2, dtype='int32') @ R(2, 2, dtype='int32')",
        "A(1.0) @ R(2)",
        "R(2, 3) @ R(2, 3)",
        "R(2, 2, 2) @ R(3, 2, 2)",
        "mx.addmm(R(1), R(2), R(2))",
        "mx.addmm(R(3, 1), R(3, 2), R(2))",
        "mx.addmm(R(4, 3, 3), R(3, 2), R(2, 3), beta=0)",
        "mx.inner(R(2), R(3))",
        "mx.tensordot(R(2, 2), R(2, 2), 3)",
        "mx.tensordot(R(2, 2), R(2, 2), -1)",
        "mx.tensordot(R(2, 3), R(2, 2), 1)",
        "mx.tensordot(R(2, 2), R(2, 2), [[0], [0, 1]])",
        "mx.tensordot(R(2, 2), R(2, 2), [[0, 0], [0, 1]])",
        "mx.tensordot(R(2, 2), R(2, 2), [[3], [0]])",
        "mx.tensordot(R(2, 2), R(2, 2), [[0]])",
        "mx.gather_mm(R(1, 2), R(3, 2, 1), None, A([0.0]))",
        "mx.gather_mm(R(1, 2), R(3, 2, 1), A([0, 0]), A([0, 1, 2]))",
        "mx.gather_mm(R(1, 2) * 1j, R(3, 2, 1), None, A([0]))",
        "mx.segmented_mm(R(1, 4), R(4, 1), A([0.0, 2.0]))",
        "mx.segmented_mm(R(1, 4), R(4, 1), A([0, 2, 3]))",
        "mx.segmented_mm(R(1, 1, 4), R(4, 1), A([0, 2]))",
        "mx.block_masked_mm(R(2, 2), R(2, 2), 16, R(1, 1))",
        "mx.block_masked_mm(R(2, 2), R(2, 2), 32, R(3, 1, 1))",
        "mx.block_masked_mm(R(40, 2), R(2, 40), 32, None, R(3, 1))",
    ],
)
def test_errors_match_the_wheel(expression):
    assert_matches_wheel(evaluate, expression, raises=True)


@pytest.mark.parametrize(
    "dtypes", [("bfloat16", "float32"), ("float32", "float16"), ("float16", "bfloat16")]
)
@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 40, 70), (70, 8)),
        ((2, 70), (70, 33)),
        ((20, 9), (3, 9, 40)),
        ((1, 5, 9), (4, 9, 2)),
        ((70,), (70,)),
    ],
)
def test_kernel_reads_mixed_dtypes_as_if_promoted(dtypes, shapes):
    rng = np.random.default_rng(0)
    a, b = (normal(rng, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
    assert_product(a @ b, a, b)

    def derivatives(multiply):
        first = mx.grad(lambda a, b: mx.sin(multiply(a, b)).sum(), (0, 1))
        second = mx.grad(lambda a, b: sum(g.astype(mx.float32).sum() for g in first(a, b)), (0, 1))
        (product,), (tangent,) = mx.jvp(multiply, [a, b], [a, b])
        return product, tangent, *first(a, b), *second(a, b), *mx.jvp(first, [a, b], [a, b])[1]

    promoted = derivatives(lambda a, b: a.astype(mx.float32) @ b.astype(mx.float32))
    for multiply in (mx.matmul, lambda a, b: mx.addmm(mx.array(0.0), a, b)):
        for actual, expected in zip(derivatives(multiply), promoted, strict=True):
            assert actual.dtype == expected.dtype
            # A few roundings of the result's type, or a different order of float32 sums.
            tolerance = max(4 * mx.finfo(actual.dtype).eps, 1e-4) * np.abs(exact(expected)).max()
            np.testing.assert_allclose(exact(actual), exact(expected), rtol=0, atol=tolerance)

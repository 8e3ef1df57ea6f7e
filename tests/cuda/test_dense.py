"""Each route that a dense product can take on the GPU, against float64 NumPy."""

import numpy as np
import pytest

import brazen.core as mx
from support import dense
from support.dense import assert_rounded_once, exact, normal

ORIENTATIONS = [
    (left, right) for left in ("dense", "transposed") for right in ("dense", "transposed")
]


def assert_like(actual, reference, *arrays):
    """`reference` is linear in each array, so their magnitudes give the size of its terms."""
    values = [exact(each) for each in arrays]
    assert_rounded_once(actual, reference(*values), np.abs(reference(*map(np.abs, values))))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("added", [(40,), (3, 1, 40), (24, 1), (3, 24, 40), ()])
@pytest.mark.parametrize("beta", [1.0, 0.5])
def test_addends(dtype, added, beta):
    rng = np.random.default_rng(0)
    a, b, c = (normal(rng, shape, dtype) for shape in ((3, 24, 16), (16, 40), added))
    result = mx.addmm(c, a, b, alpha=2.0, beta=beta)
    assert_like(result, lambda a, b, c: 2 * a @ b + beta * c, a, b, c)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("batch", [2, 5])
def test_batches_that_no_one_stride_covers(dtype, batch):
    rng = np.random.default_rng(batch)
    q = normal(rng, (batch, 9, 6, 16), dtype).swapaxes(1, 2)
    k = normal(rng, (batch, 11, 6, 16), dtype).transpose(0, 2, 3, 1)
    for a, b in (
        (q, k),
        (q[::-1], k),
        (q[:1], k[:, :1]),
        (q.reshape(batch, 2, 3, 9, 16), k[:, :2, None]),
    ):
        assert_like(a @ b, np.matmul, a, b)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5])
def test_few_rows(dtype, rows):
    rng = np.random.default_rng(rows)
    for batch, n, k in (((), 24, 256), ((2,), 7, 2056)):
        a, c = normal(rng, (*batch, rows, k), dtype), normal(rng, (n,), dtype)
        b = normal(rng, (*batch, k, n), dtype, "transposed")
        assert_like(a @ b, np.matmul, a, b)
        assert_like(mx.addmm(c, a, b, 0.5), lambda a, b, c: 0.5 * a @ b + c, a, b, c)


@pytest.mark.parametrize("dtypes", [("bfloat16", "bfloat16"), ("bfloat16", "float32")])
def test_a_split_sum_gets_its_addend_once_and_repeats_exactly(dtypes):
    rng = np.random.default_rng(0)
    a, c = normal(rng, (3, 20_000), dtypes[0]), normal(rng, (3, 6), dtypes[1])
    b = normal(rng, (20_000, 6), dtypes[1], "transposed")
    first, second = (mx.addmm(c, a, b, 0.5, 200.0) for _ in range(2))
    assert_like(first, lambda a, b, c: 0.5 * a @ b + 200 * c, a, b, c)
    assert mx.array_equal(first, second)


def test_more_matrices_than_one_call_takes():
    rng = np.random.default_rng(0)
    a, b = normal(rng, (70_000, 2, 3)), normal(rng, (70_000, 3, 2))
    assert_like(a @ b, np.matmul, a, b)


def test_float32_keeps_all_its_bits():
    a = mx.full((64, 64), 1 + 2.0**-20)
    assert (a @ mx.eye(64) == a).all()


@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(200, 8, 520), (16, 136, 1000), (131, 21, 77), (1, 8, 4)]
)
def test_half_activations_meet_a_float32_adapter(m, n, k, layout):
    rng = np.random.default_rng(m)
    dtypes = ("bfloat16", "float32") if n < m or m == 1 else ("float32", "bfloat16")
    a, b = normal(rng, (2, m, k), dtypes[0], layout), normal(rng, (2, k, n), dtypes[1])
    c = normal(rng, (n,))
    assert_like(a @ b, np.matmul, a, b)
    assert_like(mx.addmm(c, a, b, 0.5, 2.0), lambda a, b, c: 0.5 * a @ b + 2 * c, a, b, c)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("layout", ["dense", "transposed"])
@pytest.mark.parametrize("rank", [1, 8, 12])
def test_a_large_matrix_by_a_low_rank(dtype, layout, rank):
    rng = np.random.default_rng(rank)
    for batch, m, k in (((2,), 260, 300), ((), 256, 4100)):
        large, small = normal(rng, (*batch, m, k), dtype, layout), normal(rng, (*batch, k, rank))
        assert_like(large @ small, np.matmul, large, small)
        small, large = small.swapaxes(-1, -2), large.swapaxes(-1, -2)
        assert_like(small @ large, np.matmul, small, large)


@pytest.mark.parametrize("layout", ["dense", "transposed", "sliced"])
@pytest.mark.parametrize(("m", "n", "k"), [(3, 257, 1), (270, 520, 8), (260, 259, 13)])
def test_a_short_k(m, n, k, layout):
    rng = np.random.default_rng(m)
    a, b, c = (
        normal(rng, (m, k), layout=layout),
        normal(rng, (k, n), layout=layout),
        normal(rng, (n,)),
    )
    assert_like(mx.addmm(c, a, b), lambda a, b, c: a @ b + c, a, b, c)


@pytest.mark.parametrize("rank", [8, 48])
def test_an_adapters_gradients(rank):
    rng = np.random.default_rng(rank)
    x, a = normal(rng, (2, 130, 264), "bfloat16"), normal(rng, (264, rank))
    seed = normal(rng, (2, 130, rank))
    _, (dx, da) = mx.vjp(mx.matmul, [x, a], [seed])
    assert (dx.dtype, da.dtype) == (mx.bfloat16, mx.float32)
    assert_like(dx, lambda seed, a: seed @ a.T, seed, a)
    assert_like(da, lambda x, seed: np.einsum("bmk,bmr->kr", x, seed), x, seed)


@pytest.mark.large
def test_an_adapter_makes_no_wide_copy():
    x, a = mx.ones((4096, 4096), mx.bfloat16) + 0, mx.ones((4096, 16))
    mx.eval(x, a)
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(x @ a, x.T @ a)
    assert mx.get_peak_memory() - before < x.nbytes // 2


@pytest.mark.large
def test_lengths_past_int32():
    length = 2**31 + 24
    x = mx.zeros((length,), mx.float16)
    x[0], x[-1] = 2, 3
    assert (x @ x).item() == 13
    tall = x[:, None] @ mx.full((1, 1), 2, mx.float16)
    assert (tall[0].item(), tall[1].item(), tall[-1].item()) == (4, 0, 6)


def masks_for(rng, which, block, m, n, k, batch=(), dtype=None):
    shapes = {"out": (m, n), "lhs": (m, k), "rhs": (k, n)}
    masks = []
    for name, shape in shapes.items():
        blocks = (*batch, *(-(-length // block) for length in shape))
        values = rng.random(blocks) < 0.6
        if dtype is not None:
            values = mx.array(values * rng.integers(1, 8, blocks) / 4, getattr(mx, dtype))
        masks.append(mx.array(values) if name in which else None)
    return masks


def assert_masked(a, b, block, masks):
    factors = [None if mask is None else exact(mask) for mask in masks]
    result = mx.block_masked_mm(a, b, block, *masks)
    assert_like(result, lambda a, b: dense.block_masked_mm(a, b, block, *factors), a, b)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("block", [32, 64])
@pytest.mark.parametrize("which", ["out", "lhs", "rhs", "out lhs", "out rhs", "out lhs rhs"])
def test_masked_tiles(dtype, block, which):
    rng = np.random.default_rng(block)
    for m, n, k in (
        (block + 8, 13 * block + 8, 3 * block + 16),
        (6 * block, block, 2 * block),
        (70, 75, 67),
    ):
        a, b = normal(rng, (m, k), dtype), normal(rng, (k, n), dtype)
        assert_masked(a, b, block, masks_for(rng, which, block, m, n, k))


@pytest.mark.parametrize(("left", "right"), ORIENTATIONS)
@pytest.mark.parametrize("block", [32, 64])
def test_masked_batches_with_factors(left, right, block):
    rng = np.random.default_rng(block)
    a = normal(rng, (2, 1, 72, 136), "float16", left)
    b = normal(rng, (2, 136, 104), "float16", right)
    assert_masked(
        a, b, block, masks_for(rng, "out lhs rhs", block, 72, 104, 136, (2, 2), "float16")
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("block", [32, 64])
def test_masked_lines_longer_than_a_warp_looks_at(dtype, block):
    rng = np.random.default_rng(block)
    for m, n, k in ((8, 35 * block, 8), (8, 8, 70 * block)):
        a, b = normal(rng, (m, k), dtype), normal(rng, (k, n), dtype)
        masks = masks_for(rng, "out lhs" if k == 8 else "lhs", block, m, n, k)
        masks[1][0, 0] = True
        assert_masked(a, b, block, masks)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32])
@pytest.mark.parametrize("block", [32, 64])
def test_masked_blocks_spoil_nothing(dtype, block):
    a, b = mx.ones((2 * block, 2 * block), dtype), mx.ones((2 * block, 2 * block), dtype)
    a[:block, block:] = b[block:, :block] = mx.nan
    lhs, rhs = mx.array([[True, False], [True, True]]), mx.array([[True, True], [False, True]])
    result = mx.block_masked_mm(a, b, block, None, lhs, rhs)
    assert result[::block, ::block].tolist() == [[block, block], [block, 2 * block]]


@pytest.mark.large
@pytest.mark.parametrize("which", ["out", "lhs", "out lhs rhs"])
def test_masked_tiles_outnumber_the_multiprocessors(which):
    rng = np.random.default_rng(0)
    a, b = normal(rng, (2048, 704), "bfloat16"), normal(rng, (704, 2560), "bfloat16")
    assert_masked(a, b, 64, masks_for(rng, which, 64, 2048, 2560, 704))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("pairs", "rows", "right"),
    [
        (3, 1, "transposed"),
        (20, 1, "transposed"),
        (150, 1, "transposed"),
        (17, 9, "dense"),
        (2, 200, "dense"),
    ],
)
def test_gathered_tiles(dtype, pairs, rows, right):
    rng = np.random.default_rng(pairs)
    for n, k in ((136, 144), (21, 37)):
        a, b = normal(rng, (7, rows, k), dtype), normal(rng, (5, k, n), dtype, right)
        lhs, rhs = rng.integers(-7, 7, pairs), rng.integers(-5, 5, pairs)
        result = mx.gather_mm(a, b, mx.array(lhs, mx.int8), mx.array(rhs, mx.int64))
        assert_like(result, lambda a, b: a[lhs] @ b[rhs], a, b)  # noqa: B023


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.parametrize("dtype", [mx.uint8, mx.uint16, mx.int32, mx.uint32, mx.uint64])
def test_gathered_indices_out_of_range_give_zeros(repeats, dtype):
    a, b = mx.ones((2, 1, 8)), mx.ones((3, 8, 8)) * mx.array([1, 2, 3]).reshape(3, 1, 1)
    lhs = mx.array([0, 2, 1, 1] * repeats, dtype)
    rhs = mx.array([2, 0, mx.iinfo(dtype).max, 1] * repeats, dtype)
    assert mx.gather_mm(a, b, lhs, rhs)[:, 0, 0].tolist() == [24, 0, 0, 16] * repeats


@pytest.mark.parametrize("repeats", [1, 10])
def test_a_gathered_row_out_of_range_is_zero_beside_infinities(repeats):
    a, b = mx.ones((2, 1, 8)), mx.full((1, 8, 70), mx.inf)
    result = mx.gather_mm(a, b, mx.array([0, 2, -3] * repeats), mx.array([0, 0, -1] * repeats))
    assert result[:, 0].tolist() == [[np.inf] * 70, [0] * 70, [0] * 70] * repeats


def test_more_experts_than_shared_memory_counts():
    rng = np.random.default_rng(0)
    a, b = normal(rng, (1100, 1, 8)), normal(rng, (2100, 8, 4))
    rhs = rng.choice([0, 7, 2047, 2048, -1], 1100)
    assert_like(mx.gather_mm(a, b, None, mx.array(rhs)), lambda a, b: a @ b[rhs], a, b)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("m", "left"), [(8, "dense"), (72, "transposed"), (200, "transposed")])
def test_segments_start_anywhere(dtype, m, left):
    rng = np.random.default_rng(m)
    a, b = normal(rng, (m, 200), dtype, left), normal(rng, (200, 40), dtype)
    segments = np.array([[[0, 200], [3, 150]], [[64, 65], [90, 90]]])
    result = mx.segmented_mm(a, b, mx.array(segments))
    assert_like(result, lambda a, b: dense.segmented_mm(a, b, segments), a, b)


def test_more_batch_axes_than_a_walk_has():
    rng = np.random.default_rng(0)
    a, b = normal(rng, (*[2, 1] * 4, 2, 2, 3)), normal(rng, (*[1, 2] * 4, 1, 3, 2))
    half = a.astype(mx.bfloat16)
    assert_like(half @ b, np.matmul, half, b)
    assert_like(mx.block_masked_mm(a, b, 32, mx.array(True)), np.matmul, a, b)
    lhs, rhs = (rng.integers(0, 2, each.shape[:-2]) for each in (a, b))
    a, b = a.reshape(-1, 2, 3), b.reshape(-1, 3, 2)
    result = mx.gather_mm(a, b, mx.array(lhs), mx.array(rhs))
    assert_like(result, lambda a, b: a[lhs] @ b[rhs], a, b)

"""gather_qmm against products of the matrices that NumPy picks."""

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import (
    FORMATS,
    KINDS,
    NAMED,
    assert_product,
    random_packed,
    to_array,
    to_numpy,
)


def picked(a, indices):
    return a if indices is None else a.reshape(-1, *a.shape[-2:])[indices]


def check(weight, x, lhs, rhs, transpose=True, **options):
    indices = [None if i is None else mx.array(i) for i in (lhs, rhs)]
    actual = weight.gather(x, *indices, transpose=transpose, **options)
    assert actual.dtype == x.dtype
    assert_product(actual, picked(to_numpy(x), lhs), picked(weight.operand(transpose), rhs))


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tokens_routed_to_experts(format, transpose, dtype):
    rng = np.random.default_rng(0)
    weight = random_packed(rng, format, (5, 19, 256), dtype)
    for tokens in (1, 30):
        x = to_array(rng.standard_normal((tokens, 1, 1, 256 if transpose else 19)), dtype)
        # One expert is busy and one is idle.
        experts = rng.choice(5, (tokens, 2), p=[0.6, 0.2, 0, 0.15, 0.05]).astype(np.uint32)
        check(weight, x, None, experts, transpose)


@pytest.mark.cpu
@pytest.mark.parametrize("name", ["affine4g64", "affine8g32", "mxfp4", "q4_k", "q8_0", "q6_k"])
@pytest.mark.parametrize("columns", [768, 1024])
def test_an_expert_gives_the_bits_that_it_gives_alone(name, columns):
    rng = np.random.default_rng(6)
    weight = random_packed(rng, NAMED[name], (8, 176, columns), "bfloat16")
    values = rng.standard_normal((160, 1, columns))
    values[::2, :, 5] *= 200  # Outliers, in a column that tokens share and in their own.
    values[np.arange(160), 0, rng.integers(0, columns, 160)] = 90
    x = to_array(values, "bfloat16")
    alone = np.stack(
        [to_numpy(weight.map(lambda a, e=e: a[e]).matmul(x[:, 0], True)) for e in range(8)]
    )
    skewed = np.repeat(np.arange(8), [1, 2, 120, 5, 0, 8, 9, 15])
    for tokens, experts in [
        (np.zeros(5, int), np.array([7, 0, 3, 4, 1])),
        (np.tile([2, 4, 5], 3), np.repeat([1, 2, 7], 3)),
        (np.array([0, 0, 1, 1, 0]), np.array([0, 1, 1, 2, 3])),
        (np.arange(160), skewed),
        (np.arange(160), rng.permutation(skewed)),
    ]:
        actual = weight.gather(x, mx.array(tokens), mx.array(experts))
        np.testing.assert_array_equal(to_numpy(actual)[:, 0], alone[experts, tokens])
    assert_product(
        to_array(to_numpy(actual)[experts == 2, 0], "bfloat16"),
        to_numpy(x)[experts == 2, 0],
        weight.values[2].T,
    )


@pytest.mark.parametrize("format", KINDS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_indices_broadcast_and_count_over_all_leading_axes(format, dtype):
    rng = np.random.default_rng(1)
    weight = random_packed(rng, format, (3, 2, 9, 256), dtype).map(lambda a: a.swapaxes(0, 1))
    x = to_array(rng.standard_normal((3, 4, 2, 256)), dtype).swapaxes(0, 2)[:, :1]
    for lhs, rhs in [
        (None, None),
        (np.array([[1], [0]], np.int8), None),
        (None, np.array([5, 0, 5, 2], np.uint64)),
        (np.array([[1], [0], [1]]), np.array([4, 4], np.uint8)),
        (np.array(1), np.array(3)),
        (np.zeros((0, 1), np.int32), np.array([1, 2])),
    ]:
        check(weight, x, lhs, rhs)
    check(weight.map(lambda a: a[0, 0]), x[0, 0], np.array([0, 0]), None)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_sorted_indices_is_only_a_hint(dtype):
    rng = np.random.default_rng(2)
    weight = random_packed(rng, NAMED["affine4g32"], (4, 40, 96), dtype)
    x = to_array(rng.standard_normal((80, 1, 96)), dtype)
    experts = rng.integers(0, 4, 80)
    check(weight, x, None, np.sort(experts), sorted_indices=True)
    check(weight, x, None, experts, sorted_indices=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_65536_pairs(dtype):
    rng = np.random.default_rng(3)
    weight = random_packed(rng, NAMED["affine4g32"], (4, 3, 32), dtype)
    x = to_array(rng.standard_normal((8192, 1, 1, 32)), dtype)
    experts = rng.integers(0, 4, (8192, 8))
    actual = weight.gather(x, rhs=mx.array(experts))
    assert actual.shape == (8192, 8, 1, 3)
    inputs = np.broadcast_to(to_numpy(x), (8192, 8, 1, 32))
    for expert in range(4):
        rows = to_array(to_numpy(actual)[experts == expert, 0], dtype)
        assert_product(rows, inputs[experts == expert, 0], weight.values[expert].T)


@pytest.mark.parametrize("index", [4, -5, 2**40])
@pytest.mark.parametrize("side", ["lhs", "rhs"])
def test_an_index_out_of_range_is_an_error(index, side):
    weight = random_packed(np.random.default_rng(4), NAMED["q8_0"], (4, 8, 32))
    indices = mx.array([0, 1, index, 2], mx.int64)
    # A GPU's kernel can report only that it met one.
    with pytest.raises(
        IndexError, match=str(index) if mx.default_device() == mx.cpu else "out of range"
    ):
        mx.eval(weight.gather(mx.ones((4, 1, 32)), **{side: indices}))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("transpose", [True, False])
def test_a_global_scale_for_each_expert(dtype, transpose):
    rng = np.random.default_rng(5)
    w = to_array(rng.standard_normal((3, 128, 128)) * np.reshape([0.01, 1, 5], (3, 1, 1)))
    peaks = mx.abs(w).max(axis=(1, 2))
    parts = [mx.quantize(w[e], mode="nvfp4", global_scale=peaks[e]) for e in range(3)]
    values = np.stack(
        [to_numpy(mx.dequantize(*parts[e], mode="nvfp4", global_scale=peaks[e])) for e in range(3)]
    )
    x = to_array(8 * rng.standard_normal((4, 2, 128)), dtype)
    experts = np.array([2, 0, 1, 2])
    actual = mx.gather_qmm(
        x,
        *map(mx.stack, map(list, zip(*parts, strict=True))),
        rhs_indices=mx.array(experts),
        transpose=transpose,
        mode="nvfp4",
        global_scale=peaks,
    )
    assert actual.dtype == x.dtype
    operand = values.swapaxes(1, 2) if transpose else values
    assert_product(actual, to_numpy(x), operand[experts], int8=False)

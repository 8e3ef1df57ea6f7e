"""quantized_matmul against float64 products of the weights' values."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from quant.reference import (
    ENCODABLE,
    FORMATS,
    KINDS,
    NAMED,
    assert_product,
    int8_activations,
    random_packed,
    to_array,
    to_numpy,
)

every_format = pytest.mark.parametrize("format", FORMATS, ids=str)
both_ways = pytest.mark.parametrize("transpose", [True, False], ids=["transposed", "plain"])
# An activation dtype, and whether int8 is allowed.
PATHS = [("float32", True), ("bfloat16", True), ("float16", True), ("bfloat16", False)]


def activations(rng, weight, leading, dtype, transpose=True):
    width = weight.values.shape[-1 if transpose else -2]
    return to_array(rng.standard_normal((*leading, width)), dtype)


def check(weight, x, transpose=True):
    actual = weight.matmul(x, transpose)
    assert actual.dtype == x.dtype
    assert_product(actual, to_numpy(x), weight.operand(transpose))
    return actual


@every_format
@both_ways
@pytest.mark.parametrize(("dtype", "int8"), PATHS)
def test_sizes_that_leave_partial_tiles(format, transpose, dtype, int8):
    rng = np.random.default_rng(0)
    size = format.group_size
    # One group; an odd number of them, short of 256 values if they allow it; and one past 512.
    for rows, columns in ((1, size), (19, 3 * size), (67, 512 + size)):
        weight = random_packed(rng, format, (rows, columns), dtype)
        with int8_activations(int8):
            for tokens in (1, 2, 5, 17, 70):
                check(weight, activations(rng, weight, (tokens,), dtype, transpose), transpose)


# The formats that have kernels of their own, for one token or for many.
SPECIAL = [
    NAMED[name]
    for name in (
        *("affine2g64", "affine3g32", "affine4g32", "affine4g64", "affine4g128"),
        *("affine8g32", "affine8g128", "q4_0", "q4_1", "q4_k", "q8_0", "mxfp4"),
    )
]


@pytest.mark.cpu
@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    format=st.sampled_from(SPECIAL),
    dtype=st.sampled_from(["bfloat16", "float16"]),
    rows=st.integers(16, 150),
    groups=st.integers(1, 70),
    row_step=st.sampled_from([1, -1, 2]),
    tokens=st.integers(2, 25) | st.integers(32, 110),
)
def test_one_token_gives_what_it_does_among_others(format, dtype, rows, groups, row_step, tokens):
    rng = np.random.default_rng([rows, groups])
    weight = random_packed(rng, format, (rows, groups * format.group_size), dtype)
    weight = weight.map(lambda a: a[::row_step])
    x = activations(rng, weight, (tokens,), dtype)
    alone = mx.stack([weight.matmul(row) for row in x])
    assert mx.array_equal(alone, weight.matmul(x))
    assert_product(alone, to_numpy(x), weight.values.T)


@pytest.mark.parametrize("format", SPECIAL, ids=str)
@pytest.mark.parametrize("columns", [32768, 33024])
def test_one_token_by_the_longest_rows(format, columns):
    rng = np.random.default_rng(11)
    weight = random_packed(rng, format, (33, columns), "bfloat16")
    check(weight, activations(rng, weight, (1,), "bfloat16"))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("tokens", [1, 40])
@pytest.mark.parametrize(("bits", "code"), [(4, 0), (4, 15), (8, 0), (8, 255)])
def test_the_largest_codes_and_activations_do_not_saturate(sign, tokens, bits, code):
    x = mx.full((tokens, 512), sign, mx.bfloat16)
    ones = mx.ones((64, 8), mx.bfloat16)
    codes = mx.full((64, 16 * bits), 2**32 - 1 if code else 0, mx.uint32)
    product = mx.quantized_matmul(x, codes, ones, ones, bits=bits)
    assert product.tolist() == [[sign * (code + 1) * 512] * 64] * tokens


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    format=st.sampled_from(FORMATS),
    path=st.sampled_from(PATHS),
    transpose=st.booleans(),
    tokens=st.integers(1, 40) | st.integers(570, 600),
    rows=st.integers(1, 150),
    groups=st.integers(1, 9),
)
def test_random_sizes(format, path, transpose, tokens, rows, groups):
    rng = np.random.default_rng([tokens, rows, groups])
    weight = random_packed(rng, format, (rows, groups * format.group_size), path[0])
    with int8_activations(path[1]):
        check(weight, activations(rng, weight, (tokens,), path[0], transpose), transpose)


@pytest.mark.parametrize("format", KINDS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("tokens", "shape", "transpose"),
    [(17, (1, 16384), True), (1, (3, 16384), True), (2, (2500, 256), False), (600, (5, 256), True)],
)
def test_long_axes(format, dtype, tokens, shape, transpose):
    rng = np.random.default_rng(1)
    weight = random_packed(rng, format, shape, dtype)
    check(weight, activations(rng, weight, (tokens,), dtype, transpose), transpose)


@pytest.mark.parametrize("format", KINDS, ids=str)
@both_ways
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_leading_axes_broadcast(format, transpose, dtype):
    rng = np.random.default_rng(2)
    pairs = [
        ((), ()),
        ((), (3,)),
        ((2, 3, 4), ()),
        ((4,), (2, 3)),
        ((2, 3, 1), (2, 3)),
        ((2, 2, 3, 1), (2, 2, 1)),
        ((5, 1, 9), (3,)),
        ((0, 4), (1,)),
        ((0,), ()),
    ]
    for leading, batch in pairs:
        weight = random_packed(rng, format, (*batch, 7, 256), dtype)
        check(weight, activations(rng, weight, leading, dtype, transpose), transpose)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_grouped_heads_by_an_untransposed_cache(dtype):
    rng = np.random.default_rng(3)
    weight = random_packed(rng, NAMED["affine4g64"], (1, 2, 1, 2048, 64), dtype)
    check(weight, activations(rng, weight, (1, 2, 2, 2), dtype, False), False)


@pytest.mark.parametrize("format", KINDS, ids=str)
@both_ways
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_views(format, transpose, dtype):
    rng = np.random.default_rng(4)
    whole = random_packed(rng, format, (2, 40, 512), dtype)
    first_half = whole.map(lambda a: a[..., : a.shape[-1] // 2])
    column_major = whole.map(lambda a: a)
    column_major.parts = [mx.contiguous(a.swapaxes(1, 2)).swapaxes(1, 2) for a in whole.parts]
    views = [whole.map(lambda a: a[:, 3:26]), whole.map(lambda a: a[::-1, ::-2])]
    for weight in (*views, first_half, column_major):
        for tokens in (1, 9):
            x = activations(rng, weight, (2, 2 * tokens), dtype, transpose)
            check(weight, x[:, ::-2], transpose)
            check(weight, x[:, :tokens, ::-1], transpose)
            check(weight, mx.contiguous(x.swapaxes(0, 2)).swapaxes(0, 2), transpose)
            check(weight, mx.broadcast_to(x[0, 0], (2, tokens, x.shape[-1])), transpose)


@pytest.mark.parametrize("mode", ["affine", "mxfp4", "q4_0"])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_a_sum_of_nothing_is_zero(mode, dtype):
    for shape, transpose in (((64, 0), True), ((0, 64), False)):
        parts = mx.quantize(mx.ones(shape, dtype), mode=mode)
        product = mx.quantized_matmul(
            mx.ones((2, 0), dtype), *parts, transpose=transpose, mode=mode
        )
        assert product.tolist() == [[0] * 64] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@both_ways
def test_float32_activations_with_half_scales(dtype, transpose):
    rng = np.random.default_rng(5)
    weight = random_packed(rng, NAMED["affine8g32"], (21, 96), dtype)
    for tokens in (1, 30):
        check(weight, activations(rng, weight, (tokens,), "float32", transpose), transpose)


@pytest.mark.parametrize("int8", [True, False])
@both_ways
def test_halves_accumulate_in_float32(int8, transpose):
    parts = mx.quantize(mx.ones((64, 1024) if transpose else (1024, 64), mx.bfloat16))
    with int8_activations(int8):
        product = mx.quantized_matmul(mx.ones((3, 1024), mx.bfloat16), *parts, transpose=transpose)
    assert product.tolist() == [[1024] * 64] * 3


@pytest.mark.parametrize("format", ENCODABLE, ids=str)
@pytest.mark.parametrize("tokens", [1, 21, 40])
def test_extreme_codes_and_activations_do_not_overflow(format, tokens):
    """Every term is as large as it can be, and has the same sign."""
    rng = np.random.default_rng(6)
    signs = rng.choice([-1.0, 1.0], 512)
    w = np.stack([signs, -signs, np.ones(512), -np.ones(512)])
    w[2:, ::16] *= -1
    parts = mx.quantize(to_array(w, "bfloat16"), **format.arguments)
    wide = [a.astype(mx.float32) if a.dtype == mx.bfloat16 else a for a in parts]
    values = to_numpy(mx.dequantize(*wide, **format.arguments, dtype=mx.float32))
    for row in w:
        x = np.tile(row, (tokens, 1))
        actual = mx.quantized_matmul(to_array(x, "bfloat16"), *parts, **format.arguments)
        assert_product(actual, x, values.T, int8=False)  # int8 holds these activations exactly.


@every_format
@both_ways
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_nan_and_infinity_spoil_their_own_row(format, transpose, dtype):
    rng = np.random.default_rng(8)
    weight = random_packed(rng, format, (35, 256), dtype)
    x = to_numpy(activations(rng, weight, (21,), dtype, transpose))
    x[0, 0], x[1, -1], x[2, 17], x[3, 33] = np.nan, np.nan, np.inf, -np.inf
    together = weight.matmul(to_array(x, dtype), transpose)
    alone = mx.stack([weight.matmul(to_array(row, dtype), transpose) for row in x[:4]])
    for spoilt in (to_numpy(together), to_numpy(alone)):
        assert np.isnan(spoilt[:2]).all()
        assert not np.isfinite(spoilt[2:4]).any()
    assert_product(together[4:], x[4:], weight.operand(transpose))


@pytest.mark.parametrize("name", ["affine4g64", "q4_0", "q4_k", "q6_k", "q8_0"])
@pytest.mark.parametrize("tokens", [1, 21])
def test_a_nan_scale_spoils_its_own_column(name, tokens):
    w = np.random.default_rng(9).standard_normal((20, 256))
    w[7, 64:128] = np.nan
    parts = mx.quantize(to_array(w, "bfloat16"), **NAMED[name].arguments)
    x = mx.ones((tokens, 256), mx.bfloat16)
    spoilt = np.isnan(to_numpy(mx.quantized_matmul(x, *parts, **NAMED[name].arguments)))
    assert (spoilt == (np.arange(20) == 7)).all()


@pytest.mark.cpu
def test_the_int8_switch_is_read_when_the_graph_is_built():
    rng = np.random.default_rng(10)
    weight = random_packed(rng, NAMED["affine4g64"], (64, 512), "float16")
    x = activations(rng, weight, (3,), "float16")
    with int8_activations(True):
        rounded = weight.matmul(x)
        assert mx.set_int8_activations(False) is True
        assert mx.int8_activations() is False
        exact = weight.matmul(x)
        mx.eval(rounded)
        assert mx.set_int8_activations(True) is False
        assert_product(exact, to_numpy(x), weight.values.T, int8=False)
    error = np.linalg.norm(to_numpy(rounded - exact)) / np.linalg.norm(to_numpy(exact))
    # The largest of 64 normal values is about 2.6, and 2.6 / 127 / sqrt(12) is 0.6%.
    assert 0.002 < error < 0.01


@pytest.mark.parametrize(
    ("setting", "expected"), [("", "True"), ("0", "False"), ("off", "must be 0 or 1, not 'off'")]
)
def test_the_environment_sets_the_switch(setting, expected):
    finished = subprocess.run(
        [sys.executable, "-c", "import brazen.core as mx; print(mx.int8_activations())"],
        env=os.environ | {"BRAZEN_INT8_ACTIVATIONS": setting},
        capture_output=True,
        text=True,
    )
    assert expected in finished.stdout + finished.stderr

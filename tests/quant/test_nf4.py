"""The nf4 mode, against float64 NumPy."""

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import NF4, assert_product, random_packed, to_array, to_numpy


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_values_are_float32_products_rounded_once(dtype):
    weight = random_packed(np.random.default_rng(0), NF4, (2, 19, 320))
    actual = mx.dequantize(*weight.parts, mode="nf4", dtype=getattr(mx, dtype))
    np.testing.assert_array_equal(to_numpy(actual), to_numpy(to_array(weight.values, dtype)))


@pytest.mark.parametrize(
    ("tokens", "dtype", "transpose"),
    [
        (1, "bfloat16", True),
        *((3, "float16", True), (9, "float32", True), (3, "float32", False)),
        *((40, "bfloat16", True), (40, "float16", False)),
    ],
)
def test_products_keep_the_dtype_and_never_round_their_input(tokens, dtype, transpose):
    rng = np.random.default_rng(0)
    weight = random_packed(rng, NF4, (67, 576))
    x = to_array(rng.standard_normal((tokens, 576 if transpose else 67)), dtype)
    actual = weight.matmul(x, transpose)
    assert actual.dtype == x.dtype
    assert_product(actual, to_numpy(x), weight.operand(transpose), int8=False)


def test_a_scale_that_is_not_finite_spoils_only_its_own_row():
    weight = random_packed(np.random.default_rng(0), NF4, (19, 64))
    blocks = np.array(weight.parts[0])
    blocks[5, :4] = 255
    y = mx.quantized_matmul(mx.ones((1, 64), mx.bfloat16), mx.array(blocks), None, mode="nf4")
    assert np.flatnonzero(~np.isfinite(to_numpy(y))).tolist() == [5]


def test_it_has_no_encoder():
    with pytest.raises(ValueError, match="'nf4' has no encoder"):
        mx.eval(mx.quantize(mx.ones((2, 64)), mode="nf4"))

"""GGUF's types of under four bits that have no encoder, against the `gguf` package."""

import gguf
import numpy as np
import pytest

import brazen.core as mx
from brazen import nn
from quant.reference import (
    NAMED,
    WITHOUT_ENCODER,
    assert_product,
    gguf_type,
    gguf_values,
    random_packed,
    to_array,
    to_numpy,
)

every_type = pytest.mark.parametrize("mode", sorted(WITHOUT_ENCODER))


@every_type
def test_every_point_of_the_grid(mode):
    # So many indices miss one of 2,048 points about once in 10^7 draws.
    size = gguf.GGML_QUANT_SIZES[gguf_type(mode)][1]
    blocks = np.random.default_rng(0).integers(0, 256, (50, 30 * size), np.uint8)
    actual = mx.dequantize(mx.array(blocks), mode=mode)
    np.testing.assert_array_equal(actual, gguf_values(blocks, mode))


@every_type
@pytest.mark.parametrize(
    ("tokens", "dtype", "transpose"),
    [(1, "bfloat16", True), (2, "float16", True), (40, "bfloat16", True), (3, "float32", False)],
)
def test_products(mode, tokens, dtype, transpose):
    rng = np.random.default_rng(0)
    weight = random_packed(rng, NAMED[mode], (67, 768))
    x = to_array(rng.standard_normal((tokens, 768 if transpose else 67)), dtype)
    assert_product(weight.matmul(x, transpose), to_numpy(x), weight.operand(transpose))


def test_a_layer_can_be_built_and_loaded_but_not_encoded():
    weight = random_packed(np.random.default_rng(0), NAMED["iq3_xxs"], (8, 256))
    layer = nn.Linear(256, 8, bias=False).to_quantized(mode="iq3_xxs")
    x = mx.ones((1, 256))
    with pytest.raises(ValueError, match="'iq3_xxs' has no encoder"):
        mx.eval(layer(x))
    layer.update({"weight": weight.parts[0]})
    assert_product(layer(x), to_numpy(x), weight.operand(True))

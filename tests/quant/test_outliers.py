"""Activations that are far larger than the rest of their token cost the others no precision."""

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import FORMATS, NAMED, assert_product, random_packed, to_array, to_numpy

every_format = pytest.mark.parametrize("format", FORMATS, ids=str)
WIDTH = 1280


def with_outliers(rng, tokens, count):
    """Each token has up to `count` of its own: neighbours, the first and last columns, and any."""
    x = rng.standard_normal((tokens, WIDTH))
    large = np.zeros(x.shape, bool)
    for token in range(tokens):
        columns = [70, 71, 0, WIDTH - 1, *rng.choice(WIDTH, count, replace=False)]
        large[token, columns[: count - token % (count + 1)]] = True
    x[:, 256:384] = 0
    return np.where(large, rng.choice([-1, 1], x.shape) * rng.uniform(300, 900, x.shape), x), large


@every_format
@pytest.mark.parametrize("tokens", [1, 3, 40])
@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_the_error_is_that_of_the_other_values(format, tokens, size):
    rng = np.random.default_rng(tokens)
    weight = random_packed(rng, format, (35, WIDTH), "bfloat16")
    x, large = with_outliers(rng, tokens, 9)
    x = to_array(x * size, "bfloat16")
    assert_product(weight.matmul(x), to_numpy(x), weight.values.T, outliers=large)


@pytest.mark.cpu
@pytest.mark.parametrize("tokens", [1, 40])
def test_an_outlier_that_meets_zeros_leaves_no_trace(tokens):
    rng = np.random.default_rng(0)
    w = rng.standard_normal((20, WIDTH))
    w[:, 70] = 0
    parts = mx.quantize(to_array(w, "float16"), mode="q8_0")
    x = to_array(rng.standard_normal((tokens, WIDTH)), "float16")
    products = []
    for value in (0, 60_000):
        x[:, 70] = value
        products.append(mx.quantized_matmul(x, *parts, mode="q8_0").tolist())
    assert products[0] == products[1]


@pytest.mark.parametrize("name", ["affine4g64", "q6_k"])
@pytest.mark.parametrize("tokens", [1, 40])
def test_of_too_many_outliers_the_largest_are_kept(name, tokens):
    rng = np.random.default_rng(1)
    weight = random_packed(rng, NAMED[name], (35, WIDTH), "bfloat16")
    x = rng.standard_normal((tokens, WIDTH))
    x[:, 128:192] *= 30
    x[:, 700] = 9000
    x = to_array(x, "bfloat16")
    large = np.arange(WIDTH) == 700
    assert_product(weight.matmul(x), to_numpy(x), weight.values.T, outliers=large)

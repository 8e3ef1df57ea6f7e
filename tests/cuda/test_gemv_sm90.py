"""What only gemv_sm90 has: the fragment loader for 4-bit weights, and reading weights early."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from cuda.test_gemv import check, force
from cuda.test_quantized_matmul import VARIABLE, activations
from quant.reference import NAMED, assert_product, random_packed, to_array, to_numpy

NAMES = ["affine4g32", "affine4g64", "affine4g128", "q4_0", "q4_1", "q4_k"]
USUAL = NAMED["affine4g64"]


@pytest.fixture(autouse=True)
def gemv_sm90(monkeypatch):
    force(monkeypatch, "gemv_sm90")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("tokens", [1, 3, 8, 13])
def test_every_format(name, dtype, tokens):
    rng = np.random.default_rng(0)
    check(rng, random_packed(rng, NAMED[name], (35, 1024), dtype), (tokens,), dtype)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(["affine4g64", "q4_k"]),
    tokens=st.integers(1, 40),
    rows=st.integers(1, 200),
    halves=st.integers(1, 20),
)
def test_random_sizes(name, tokens, rows, halves):
    rng = np.random.default_rng([tokens, rows, halves])
    columns = 512 * halves - 256 * (name == "q4_k")
    check(rng, random_packed(rng, NAMED[name], (rows, columns), "bfloat16"), (tokens,), "bfloat16")


@pytest.mark.sanitize
@pytest.mark.parametrize(("columns", "tokens"), [(512, 2), (2560, 16), (4608, 5)])
def test_more_tiles_than_a_block_keeps(columns, tokens):
    rng = np.random.default_rng(1)
    blocks = mx.device_info()["multiprocessors"] * (2 if columns <= 2048 else 1)
    weight = random_packed(rng, USUAL, (blocks * 9 * 16 + 5, columns), "bfloat16")
    check(rng, weight, (tokens,), "bfloat16")


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["affine4g64", "q4_0", "q4_k"])
@pytest.mark.parametrize("margin", [256, 512])
def test_a_window_sees_nothing_around_it(name, margin):
    """With the smaller margin, affine scales are not aligned and the loader cannot be used."""
    rng = np.random.default_rng(2)
    weight = random_packed(rng, NAMED[name], (18, 2560), "bfloat16")

    def framed(part):
        edge = part.shape[-1] * margin // 2560
        # Ones in every bit are NaN in any scale.
        frame = np.full((20, (part.shape[-1] + 2 * edge) * part.itemsize), 0xFF, np.uint8)
        whole = mx.array(frame).view(part.dtype)
        whole[1:-1, edge:-edge] = part
        return whole[1:-1, edge:-edge]

    weight.parts = [framed(part) for part in weight.parts]
    check(rng, weight, (3,), "bfloat16")


@pytest.mark.parametrize("name", ["affine4g64", "q4_k"])
@pytest.mark.parametrize("tokens", [1, 5])
def test_experts(name, tokens):
    rng = np.random.default_rng(7)
    experts = random_packed(rng, NAMED[name], (3, 21, 1536), "bfloat16")
    x = activations(rng, experts, (tokens,), True, "bfloat16")
    chosen = np.array([2, 0, 2])
    actual = experts.gather(x, rhs=mx.array(chosen))
    assert_product(actual, to_numpy(x), experts.operand(True)[chosen], exact=True)


def test_products_that_follow_each_other():
    """From the second time on, each prefetches weights of the next, whatever their shape."""
    rng = np.random.default_rng(3)
    layers = [("q4_k", 512, 2304), ("affine4g64", 2560, 512), ("q6_k", 7, 2560)]
    weights = [random_packed(rng, NAMED[name], shape, "bfloat16") for name, *shape in layers * 2]
    inputs = [activations(rng, weight, (2, 3), True) for weight in weights]
    mx.eval(inputs)
    for _ in range(3):
        outputs = [weight.matmul(x) for weight, x in zip(weights, inputs, strict=True)]
        mx.eval(outputs)
        for actual, x, weight in zip(outputs, inputs, weights, strict=True):
            assert_product(actual, to_numpy(x), weight.operand(True), exact=True)


@pytest.mark.parametrize("tokens", [2, 4, 16])
@pytest.mark.parametrize(("dtype", "reach"), [("float16", 10), ("bfloat16", 90)])
def test_tokens_do_not_disturb_each_other(tokens, dtype, reach):
    rng = np.random.default_rng(4)
    weight = random_packed(rng, NAMED["q4_k"], (20, 512), dtype)
    sizes = 2.0 ** np.linspace(-reach, reach - 10, tokens)[:, None]
    values = rng.standard_normal((tokens, 512)) * sizes
    values[1, 300] = np.nan
    x = to_array(values, dtype)
    actual = weight.matmul(x)
    assert mx.isnan(actual[1]).all().item()
    others = mx.array([0, *range(2, tokens)])
    assert_product(actual[others], to_numpy(x[others]), weight.operand(True), exact=True)


@pytest.mark.parametrize("name", ["affine4g64", "q4_0", "q4_k"])
@pytest.mark.parametrize("tokens", [1, 16])
def test_tokens_of_one_sign(name, tokens):
    """The constant that carries the codes then adds the most to the sums."""
    rng = np.random.default_rng(6)
    weight = random_packed(rng, NAMED[name], (40, 4096), "float16")
    x = to_array(rng.standard_normal((tokens, 4096)) / 8 + 1, "float16")
    assert_product(weight.matmul(x), to_numpy(x), weight.operand(True), exact=True)


def test_weights_that_change_are_not_read_early():
    """Unchanged weights are read while earlier kernels run. These are rewritten where they lie."""
    rng = np.random.default_rng(5)
    rows = 16 * mx.device_info()["multiprocessors"]
    weight = random_packed(rng, USUAL, (rows, 2048), "bfloat16")
    x = activations(rng, weight, (1,), True)
    codes, scales, biases = weight.parts
    flipped = to_numpy(mx.dequantize(~codes, scales.astype(mx.float32), biases.astype(mx.float32)))
    values = [weight.operand(True), flipped.T]
    del weight
    for turn in range(1, 5):
        for _ in range(2):
            mx.eval(mx.quantized_matmul(x, codes, scales, biases))
        # The writer waits behind a slow kernel, so the product can start before it.
        slow = mx.ones(16 * rows**2).cumsum().max()
        codes = codes ^ (slow > 0).astype(mx.uint32) * mx.array(0xFFFFFFFF, mx.uint32)
        actual = mx.quantized_matmul(x, codes, scales, biases)
        assert_product(actual, to_numpy(x), values[turn % 2], exact=True)


def test_it_is_the_choice_for_a_layer_of_a_model(tmp_path):
    program = """
import brazen.core as mx
parts = mx.quantize(mx.ones((32, 2048), mx.bfloat16))
mx.eval(mx.quantized_matmul(mx.ones((1, 2048), mx.bfloat16), *parts))
"""
    trace = tmp_path / "trace.json"
    settings = {"BRAZEN_TRACE": str(trace), "BRAZEN_CUDA_TRACE": "0", VARIABLE: "auto"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)
    spans = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    assert any("gemv_sm90" in span["args"]["detail"] for span in spans)
    assert all(span["tid"] != 0 for span in spans), "the GPU's track was turned off"

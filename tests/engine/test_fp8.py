"""FP8 activations, against a model whose layers round their operands in NumPy."""

import gc
import re

import numpy as np
import pytest

import brazen.core as mx
from brazen import nn
from brazen.lm import Engine
from brazen.lm.adapters import sharing_weights
from brazen.lm.engine import fp8
from engine.models import TOLERANCE, assert_greedy, new_model, plain_greedy, random_prompts
from engine.test_models import write_adapter
from quant.reference import E4M3, to_array, to_numpy
from quant.test_fp8 import reference_codes

FOUR_BITS = {"bits": 4, "group_size": 32}
PROMPTS = random_prompts(3, 4, 5, 6, 7, 8, 9, 10, 11)


@pytest.fixture
def always_fp8(monkeypatch):
    monkeypatch.setattr(fp8, "has_tensor_cores", lambda: True)
    monkeypatch.setattr(fp8, "FEWEST_ROWS", 1)


def rounded(array):
    codes, scales = reference_codes(to_numpy(array))
    return E4M3[codes] * scales


def rounding_in_numpy(model):
    model = sharing_weights(model)
    for path, layer in model.named_modules():
        is_chosen = type(layer) is nn.QuantizedLinear and not re.search(r"lm_head|\.gate$", path)
        if is_chosen and len(layer.weight) % 16 == 0:
            w = rounded(mx.dequantize(layer.weight, layer.scales, layer.biases, **FOUR_BITS))
            layer._project = lambda x, w=w: to_array(rounded(x) @ w.T)
    return model


def median_error(results, model):
    """A sum in another order now and then rounds an activation the other way."""
    errors = []
    with mx.stream(mx.cpu):
        for prompt, result in zip(PROMPTS, results, strict=True):
            logits = model(mx.array([prompt + result.tokens[:-1]]))[0, len(prompt) - 1 :]
            expected = to_numpy(nn.log_softmax(logits))[range(len(logits)), result.tokens]
            errors.append(np.abs([score.logprob for score in result.scores] - expected).max())
    return np.median(errors)


@pytest.mark.skipif(mx.default_device() == mx.gpu, reason="tensor cores' sums are shorter")
@pytest.mark.parametrize("architecture", ["llama", "qwen2", "phi3", "qwen3_moe", "qwen3_5"])
def test_the_blocks_round_weights_and_activations(always_fp8, architecture):
    model = new_model(architecture, quantization=FOUR_BITS)
    with Engine(model, speculate=False, activations="fp8") as engine:
        assert engine.is_paged
        results = engine.generate(PROMPTS, 3, logprobs=0)
    assert median_error(results, rounding_in_numpy(model)) < TOLERANCE
    assert 10 * TOLERANCE < median_error(results, model) < 0.5


@pytest.mark.skipif(mx.default_device() == mx.gpu, reason="tensor cores' sums are shorter")
def test_adapters_add_to_the_rounded_product(always_fp8, tmp_path):
    model = new_model(quantization=FOUR_BITS)
    adapted = write_adapter(tmp_path / "a", model, "lora", 0)
    with Engine(model, adapters={"a": tmp_path / "a"}, activations="fp8") as engine:
        results = engine.generate(PROMPTS, 3, logprobs=0, adapter="a")
    assert median_error(results, rounding_in_numpy(adapted)) < TOLERANCE


def test_siblings_share_a_product(always_fp8, monkeypatch):
    model, widths, product = new_model(quantization=FOUR_BITS), [], mx.fast.fp8_matmul
    fp8.use_fp8(model)
    monkeypatch.setattr(mx.fast, "fp8_matmul", lambda *a: widths.append(len(a[1])) or product(*a))
    model(mx.array(PROMPTS[:1]))
    assert len(widths) == 4 * len(model.layers)
    assert widths[2] == 2 * model.args.intermediate_size


def test_small_steps_keep_the_packed_weights(monkeypatch):
    monkeypatch.setattr(fp8, "has_tensor_cores", lambda: True)
    model = new_model(quantization=FOUR_BITS)
    with Engine(model, activations="fp8") as engine:
        (result,) = engine.generate(PROMPTS[-1:], 5, logprobs=0)
    assert_greedy(result, plain_greedy(model, PROMPTS[-1], 5))


def test_the_copies_need_no_collection(always_fp8):
    model = new_model(quantization=FOUR_BITS)
    gc.collect()
    gc.disable()
    try:
        with Engine(model, activations="fp8") as engine:
            assert any(type(each) is fp8.Siblings for each in gc.get_objects())
        del engine
        assert not any(type(each) is fp8.Siblings for each in gc.get_objects())
    finally:
        gc.enable()


def test_refusals(monkeypatch):
    model = new_model()
    with mx.stream(mx.cpu), pytest.raises(ValueError, match="need FP8 tensor cores"):
        Engine(model, activations="fp8")
    with pytest.raises(ValueError, match="should be 'fp8' or None"):
        Engine(model, activations="int8")
    monkeypatch.setattr(fp8, "has_tensor_cores", lambda: True)
    with pytest.raises(ValueError, match="layers are quantized"):
        Engine(model, activations="fp8")

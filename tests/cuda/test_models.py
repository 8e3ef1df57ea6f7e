"""mlx-lm's models give the CPU's results. Whole training runs are in tests/train."""

import numpy as np
import pytest
from bench.zoo.architectures import REPRESENTATIVE

import brazen
import brazen.core as mx
from brazen import nn, utils
from compat.architectures import random_tokens, read_model, write_model

brazen.alias_mlx()

# Logits are of order 1, and each is a few dozen float32 sums deep in orders that differ.
TOLERANCE = 2e-4


class Modules:
    mx, nn = mx, nn


def on_each_device(compute):
    results = []
    for device in (mx.gpu, mx.cpu):
        with mx.stream(device):
            results.append([np.array(part.astype(mx.float32)) for part in compute()])
    return zip(*results, strict=True)


def prompt_then_steps(path, dtype=mx.float32, prompt_length=40):
    from mlx_lm.models.cache import make_prompt_cache

    model = read_model(Modules, path)
    model.set_dtype(dtype)
    cache = make_prompt_cache(model)
    tokens = mx.array(random_tokens(2, prompt_length + 2))
    return [model(piece, cache=cache) for piece in mx.split(tokens, [prompt_length, -1], axis=1)]


def written(tmp_path, *arguments, **changes):
    with mx.stream(mx.cpu):
        return write_model(tmp_path / "model.safetensors", *arguments, **changes)


@pytest.mark.parametrize("architecture", REPRESENTATIVE)
def test_logits(tmp_path, architecture):
    path = written(tmp_path, architecture)
    for actual, expected in on_each_device(lambda: prompt_then_steps(path, prompt_length=9)):
        assert expected.std() > 100 * TOLERANCE
        np.testing.assert_allclose(actual, expected, TOLERANCE, TOLERANCE)


WIDE = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}


@pytest.mark.parametrize(
    ("architecture", "mode", "bits", "group_size"),
    [("llama", "affine", 4, 64), ("qwen3_moe", "affine", 6, 32), ("gpt_oss", "mxfp4", 4, 32)],
)
def test_quantized_logits(tmp_path, architecture, mode, bits, group_size):
    quantization = {"mode": mode, "bits": bits, "group_size": group_size}
    path = written(tmp_path, architecture, quantization, **WIDE)
    for actual, expected in on_each_device(lambda: prompt_then_steps(path)):
        np.testing.assert_allclose(actual, expected, TOLERANCE, TOLERANCE)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
def test_half_logits_are_as_near_to_float32_as_the_cpus(tmp_path, dtype):
    path = written(tmp_path, "llama", {"bits": 4, "group_size": 64}, **WIDE)
    exact = prompt_then_steps(path)
    for results, wanted in zip(
        on_each_device(lambda: prompt_then_steps(path, dtype)), exact, strict=True
    ):
        gpu, cpu = (np.linalg.norm(result - np.array(wanted)) for result in results)
        assert gpu < 1.5 * cpu < 0.1 * np.linalg.norm(wanted)


@pytest.mark.parametrize("kv_bits", [None, 8])
def test_greedy_tokens(tmp_path, kv_bits):
    from mlx_lm.generate import generate_step

    path = written(tmp_path, "llama", {"bits": 4, "group_size": 64}, **WIDE)

    def generate():
        prompt, model = mx.array(random_tokens(250)), read_model(Modules, path)
        options = {
            "kv_bits": kv_bits,
            "quantized_kv_start": 0,
            "stream": mx.default_stream(mx.default_device()),
        }
        return [
            mx.array([token for token, _ in generate_step(prompt, model, max_tokens=12, **options)])
        ]

    for actual, expected in on_each_device(generate):
        np.testing.assert_array_equal(actual, expected)


def test_lora_gradients(tmp_path):
    from mlx_lm.tuner.trainer import default_loss
    from mlx_lm.tuner.utils import linear_to_lora_layers

    path = written(tmp_path, "llama", {"bits": 4, "group_size": 64}, **WIDE)

    def gradients():
        model = read_model(Modules, path)
        model.freeze()
        mx.random.seed(0)
        linear_to_lora_layers(model, 2, {"rank": 8, "scale": 2.0, "dropout": 0.0})
        model.update(utils.tree_map(lambda part: part + 0.01, model.trainable_parameters()))
        batch = mx.array(random_tokens(2, 41)), mx.array([[0, 41], [3, 30]])
        (loss, _), tree = nn.value_and_grad(model, default_loss)(model, *batch)
        return [loss, *(part for _, part in utils.tree_flatten(tree))]

    for actual, expected in on_each_device(gradients):
        np.testing.assert_allclose(actual, expected, 0, TOLERANCE * np.abs(expected).max())


@pytest.mark.parametrize(("side", "count", "iterations"), [(4, 9, 20), (2, 1, 1), (3, 2, 2)])
def test_sinkhorn_and_its_gradient(side, count, iterations):
    from mlx_lm.models.deepseek_v41 import _sinkhorn

    expected, weights = np.random.default_rng(0).uniform(0.1, 1, (2, count, side, side))
    matrices, weights, eps = (mx.array(each, mx.float32) for each in (expected, weights, [0.01]))
    for turn in range(2 * iterations - 1):
        expected = expected / (expected.sum(1 + turn % 2, keepdims=True) + 0.01)
    np.testing.assert_allclose(_sinkhorn(matrices, iters=iterations, eps=eps), expected, 1e-5)
    ours, originals = (
        mx.grad(lambda m, f=f: (f(m, iters=iterations, eps=eps) * weights).sum())(matrices)
        for f in (_sinkhorn, _sinkhorn.__wrapped__)
    )
    np.testing.assert_allclose(ours, originals, atol=1e-6)

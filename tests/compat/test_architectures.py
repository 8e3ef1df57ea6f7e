"""mlx-lm's models give the wheel's logits, for a prompt and then through their caches."""

import re
from pathlib import Path

import numpy as np
import pytest
from bench.zoo.architectures import ARCHITECTURES, LEFT_OUT

from compat.architectures import CORRECTED, METAL_ONLY, random_tokens, with_models, write_model
from support.mlx_wheel import assert_matches_wheel

# Logits are of order 1, and each is a few dozen float32 sums deep in orders that differ.
TOLERANCE = 2e-4


def prompt_then_steps(m, path, tokens, prompt_length):
    from mlx_lm.models.cache import make_prompt_cache

    model = read_model(m, path)  # noqa: F821
    cache = make_prompt_cache(model)
    tokens = m.mx.array(tokens)
    pieces = m.mx.split(tokens, list(range(prompt_length, tokens.shape[1])), axis=1)
    return [model(piece, cache=cache) for piece in pieces]


def assert_same_logits(path, batch=1, prompt_length=9):
    tokens = random_tokens(batch, prompt_length + 3)
    case = (with_models(prompt_then_steps), path, tokens, prompt_length)
    for logits in assert_matches_wheel(*case, rtol=TOLERANCE, atol=TOLERANCE, raises=False):
        # NaNs and near-constant logits would agree whatever the layers did.
        assert np.std(logits.data) > 100 * TOLERANCE


def test_the_table_has_every_architecture():
    import mlx_lm.models

    paths = Path(mlx_lm.models.__file__).parent.glob("*.py")
    found = {path.stem for path in paths if re.search(r"^class Model\b", path.read_text(), re.M)}
    assert found - set(ARCHITECTURES) - set(LEFT_OUT) == set()


# phi3small writes to the logits of fixed ids, which the tiny vocabulary lacks. The wheel then
# writes outside the array.
NOT_ON_THE_WHEEL = {*METAL_ONLY, *CORRECTED, "phi3small"}


@pytest.mark.parametrize("architecture", [a for a in ARCHITECTURES if a not in NOT_ON_THE_WHEEL])
def test_logits(tmp_path, architecture):
    assert_same_logits(write_model(tmp_path / "model.safetensors", architecture))


@pytest.mark.parametrize(
    ("architecture", "mode", "bits", "group_size"),
    [
        ("llama", "affine", 4, 64),
        ("qwen2", "affine", 3, 32),
        ("gemma3_text", "affine", 8, 32),
        ("qwen3_moe", "affine", 6, 32),
        ("deepseek_v3", "affine", 4, 32),
        ("qwen3_next", "affine", 5, 32),
        ("gpt_oss", "mxfp4", 4, 32),
        ("qwen3", "nvfp4", 4, 16),
        ("mamba2", "mxfp8", 8, 32),
    ],
)
def test_quantized_logits(tmp_path, architecture, mode, bits, group_size):
    quantization = {"mode": mode, "bits": bits, "group_size": group_size}
    assert_same_logits(write_model(tmp_path / "model.safetensors", architecture, quantization))


@pytest.mark.parametrize("quantization", [None, {"bits": 4, "group_size": 32}])
def test_experts_with_sorted_tokens(tmp_path, quantization):
    """From 64 token-expert pairs on, mlx-lm sorts the tokens by expert."""
    path = write_model(tmp_path / "model.safetensors", "mixtral", quantization)
    assert_same_logits(path, batch=2, prompt_length=17)


def loss_and_gradients(m, path, tokens):
    model = read_model(m, path)  # noqa: F821
    model.train()
    tokens = m.mx.array(tokens)

    def loss():
        return m.nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:], reduction="mean")

    value, gradients = m.nn.value_and_grad(model, loss)()
    return value, dict(m.utils.tree_flatten(gradients))


@pytest.mark.parametrize(
    "architecture", ["llama", "gemma2", "gpt_oss", "deepseek_v3", "mamba2", "qwen3_next"]
)
def test_gradients(tmp_path, architecture):
    path = write_model(tmp_path / "model.safetensors", architecture)
    case = (with_models(loss_and_gradients), path, random_tokens(2, 7))
    assert_matches_wheel(*case, rtol=TOLERANCE, atol=TOLERANCE, raises=False)

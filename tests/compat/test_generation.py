"""mlx-lm's ways to generate give the wheel's tokens, and agree with plain generation."""
# ruff: noqa: F821 (`with_models` supplies read_model)

import numpy as np
import pytest

from compat.architectures import random_tokens, with_models, write_model
from support.mlx_wheel import assert_matches_wheel, assert_same, on_brazen, on_wheel

PROMPT = random_tokens(11)
COUNT = 6
CLOSE = {"rtol": 2e-4, "atol": 2e-4}  # As for the logits of the architectures.


def model_file(folder, architecture="llama", name="model", **changes):
    return write_model(folder / f"{name}.safetensors", architecture, **changes)


def on_both(case, *args, **options):
    return assert_matches_wheel(with_models(case), *args, raises=False, **(CLOSE | options))


def generate(m, path, prompt, count, cache_file=None, trim=0, sampling=None, **options):
    """Each step's token and log-probabilities."""
    from mlx_lm.generate import generate_step
    from mlx_lm.models.cache import load_prompt_cache, trim_prompt_cache
    from mlx_lm.sample_utils import make_logits_processors, make_sampler

    model = read_model(m, path)
    if cache_file:
        options["prompt_cache"] = load_prompt_cache(cache_file)
        assert trim_prompt_cache(options["prompt_cache"], trim) == trim
    if sampling:
        m.mx.random.seed(3)
        options["sampler"] = make_sampler(**sampling)
        options["logits_processors"] = make_logits_processors({5: 2.0}, repetition_penalty=1.3)
    return list(generate_step(m.mx.array(prompt), model, max_tokens=count, **options))


def plainly(path, prompt=PROMPT, **options):
    return on_brazen(with_models(generate), path, prompt, COUNT, **options)


def test_a_prompt_read_in_pieces(tmp_path):
    path = model_file(tmp_path, "gemma3_text")
    assert_same(on_both(generate, path, PROMPT, COUNT, prefill_step_size=3), plainly(path), **CLOSE)


def test_a_rotating_cache_forgets(tmp_path):
    path = model_file(tmp_path, "qwen3")
    steps = on_both(generate, path, PROMPT, COUNT, max_kv_size=8, prefill_step_size=4)
    assert np.abs(steps[-1][1].data - plainly(path)[-1][1].data).max() > 0.01


@pytest.mark.parametrize("bits", [4, 8])
def test_kv_bits(tmp_path, bits):
    path = model_file(tmp_path, "qwen3", head_dim=32)
    options = {"kv_bits": bits, "kv_group_size": 32, "quantized_kv_start": 0}
    # A key within rounding of a tie may take the next code on one side; at 8 bits that is 1/255 of
    # its group's range, and likely enough to happen among a few thousand keys.
    steps = on_both(generate, path, PROMPT, COUNT, atol=5e-3, **options)
    loss = np.abs(steps[0][1].data - plainly(path)[0][1].data).max()
    assert 0 < loss < 16 / 2**bits


@pytest.mark.parametrize(
    "sampling",
    [
        {"temp": 0.8},
        {"temp": 1.0, "top_k": 10, "top_p": 0.9},
        {"temp": 1.5, "min_p": 0.05, "min_tokens_to_keep": 3, "xtc_probability": 0.5},
    ],
    ids=["temperature", "top", "min_p"],
)
def test_seeded_sampling(tmp_path, sampling):
    on_both(generate, model_file(tmp_path), PROMPT, COUNT, sampling=sampling)


def save_cache(m, path, prompt, cache_file, kv_bits=None):
    from mlx_lm.models.cache import make_prompt_cache, save_prompt_cache

    model = read_model(m, path)
    cache = make_prompt_cache(model)
    if kv_bits:
        cache = [layer.to_quantized(32, kv_bits) for layer in cache]
    model(m.mx.array([prompt]), cache=cache)
    save_prompt_cache(cache_file, cache, {"note": "a prefix"})


@pytest.mark.parametrize("writer", [on_wheel, on_brazen])
@pytest.mark.parametrize("architecture", ["llama", "gemma3_text", "falcon_h1"])
def test_a_saved_cache_resumes_on_either_side(tmp_path, architecture, writer):
    path, cache_file = model_file(tmp_path, architecture), str(tmp_path / "cache.safetensors")
    assert writer(with_models(save_cache), path, PROMPT[:7], cache_file) is None
    assert_same(on_both(generate, path, PROMPT[7:], COUNT, cache_file), plainly(path), **CLOSE)


@pytest.mark.parametrize(("kv_bits", "tolerance"), [(None, 2e-4), (8, 16 / 2**8)])
def test_a_trimmed_cache_loses_only_its_end(tmp_path, kv_bits, tolerance):
    path, cache_file = model_file(tmp_path, head_dim=32), str(tmp_path / "cache.safetensors")
    detour = [*PROMPT[:7], 1, 2, 3]
    assert on_brazen(with_models(save_cache), path, detour, cache_file, kv_bits) is None
    steps = on_both(generate, path, PROMPT[7:], 1, cache_file, trim=3, atol=tolerance)
    assert_same(steps, plainly(path)[:1], rtol=0, atol=tolerance)


def generate_batch(m, path, prompts, count):
    from mlx_lm.generate import BatchGenerator

    generator = BatchGenerator(
        read_model(m, path), max_tokens=count, completion_batch_size=2, prefill_batch_size=2
    )
    steps = {uid: [] for uid in generator.insert(prompts)}
    while responses := generator.next_generated():
        for response in responses:
            steps[response.uid].append((response.token, response.logprobs))
    return list(steps.values())


@pytest.mark.parametrize("architecture", ["llama", "gpt_oss", "qwen3_next", "mamba2"])
def test_a_batch_of_unequal_prompts(tmp_path, architecture):
    path, prompts = model_file(tmp_path, architecture), [PROMPT[:3], PROMPT, PROMPT[4:]]
    together = on_both(generate_batch, path, prompts, COUNT)
    assert_same(together, [plainly(path, prompt) for prompt in prompts], **CLOSE)


def speculate(m, path, draft_path, prompt, count):
    from mlx_lm.generate import speculative_generate_step

    models = read_model(m, path), read_model(m, draft_path)
    steps = speculative_generate_step(
        m.mx.array(prompt), *models, num_draft_tokens=3, max_tokens=count
    )
    return list(steps)


@pytest.mark.parametrize("related", [True, False])
def test_speculative_decoding_changes_no_token(tmp_path, related):
    path = model_file(tmp_path)
    changes = {"quantization": {"bits": 8, "group_size": 32}} if related else {"seed": 1}
    steps = on_both(speculate, path, model_file(tmp_path, name="draft", **changes), PROMPT, COUNT)
    assert_same([step[:2] for step in steps], plainly(path), **CLOSE)
    drafted = sum(step[2] for step in steps)
    assert (drafted >= COUNT // 2) == related

"""A folder's settings mean what they do in transformers."""

import dataclasses
import json
import os
from pathlib import Path

import mlx_lm
import numpy as np
import pytest
from mlx_lm import utils
from mlx_lm.generate import BatchGenerator, generate_step, speculative_generate_step
from mlx_lm.models import gemma3
from mlx_lm.models.cache import make_prompt_cache
from transformers import AutoConfig

import brazen.core as mx
import brazen.lm
from brazen.lm.from_gguf import GGUFModel
from cli.commands import call
from lm.folders import edit_config, folder_of
from lm.measures import FLOAT32_ERROR, logits_of
from lm.reference import Reference, relative_error
from lm.samples import NARROW, SCALINGS, random_tokens, write_model

TOKENS = random_tokens(48)
TORCH = os.environ.get("BRAZEN_TORCH_PYTHON", Path(__file__).parents[2] / "build/torch/bin/python")


def error_of(folder, expected, load=utils.load_model, **options):
    return relative_error(logits_of(load(folder, **options)[0], TOKENS), expected)


def saved_by_transformers(folder):
    AutoConfig.from_pretrained(folder).save_pretrained(folder)
    assert "rope_theta" not in json.loads((folder / "config.json").read_text())
    return folder


@pytest.mark.parametrize(
    "model",
    [
        {"shape": NARROW},
        {"shape": dataclasses.replace(NARROW, architecture="qwen2")},
        *(SCALINGS[name] for name in ("llama3", "linear", "yarn", "yarn with experts")),
    ],
)
def test_rope_parameters_hold_in_every_command(tmp_path, model):
    folder = saved_by_transformers(folder_of(tmp_path, **model))
    expected = Reference(tmp_path / "source.gguf").logits(TOKENS)
    assert error_of(folder, expected) < FLOAT32_ERROR
    assert error_of(folder, expected, brazen.lm.load) < FLOAT32_ERROR
    brazen.lm.folder_to_gguf(folder, tmp_path / "out.gguf")
    assert relative_error(Reference(tmp_path / "out.gguf").logits(TOKENS), expected) < 1e-6
    mlx_lm.convert(str(folder), str(tmp_path / "copy"))
    assert error_of(tmp_path / "copy", expected) < FLOAT32_ERROR
    assert AutoConfig.from_pretrained(tmp_path / "copy").rope_parameters["rope_theta"] == 500000


def test_the_original_drops_rope_parameters_but_reads_a_converted_folder(tmp_path):
    folder = saved_by_transformers(folder_of(tmp_path, **SCALINGS["yarn with an attention factor"]))
    expected = Reference(tmp_path / "source.gguf").logits(TOKENS)
    assert error_of(folder, expected, utils.load_model.__wrapped__) > 0.1
    mlx_lm.convert(str(folder), str(tmp_path / "copy"))
    assert error_of(tmp_path / "copy", expected, utils.load_model.__wrapped__) < FLOAT32_ERROR


def test_later_settings_win(tmp_path):
    folder = folder_of(tmp_path, **SCALINGS["linear"])
    expected = Reference(tmp_path / "source.gguf").logits(TOKENS)
    linear, base = {"rope_type": "linear", "factor": 4}, {"rope_theta": NARROW.rope_base}
    stale = {"rope_type": "yarn", "factor": 2.0}
    edit_config(folder, {"rope_parameters": stale | base, "rope_scaling": linear}, ["rope_theta"])
    assert error_of(folder, expected) < FLOAT32_ERROR
    edit_config(folder, {"rope_parameters": stale | {"rope_theta": 100}, "rope_scaling": stale})
    for overrides in ({"rope_scaling": linear} | base, {"rope_parameters": linear | base}):
        assert error_of(folder, expected, model_config=overrides) < FLOAT32_ERROR


@pytest.mark.parametrize("edits", [{}, {"tie_word_embeddings": True}])
def test_an_output_matrix_of_its_own_is_used(tmp_path, edits):
    folder = folder_of(tmp_path, shape=dataclasses.replace(NARROW, tied=False))
    edit_config(edit_config(folder, {}, ["tie_word_embeddings"]), edits)
    expected = Reference(tmp_path / "source.gguf").logits(TOKENS)
    assert error_of(folder, expected) < FLOAT32_ERROR
    assert error_of(folder, expected, utils.load_model.__wrapped__) > 0.1


def test_a_folder_may_lack_the_output_bias(tmp_path):
    folder = folder_of(tmp_path, shape=dataclasses.replace(NARROW, architecture="qwen2"))
    edit_config(folder, {"model_type": "llama", "attention_bias": True})
    assert error_of(folder, Reference(tmp_path / "source.gguf").logits(TOKENS)) < FLOAT32_ERROR


def test_a_sliding_window_holds_with_every_cache(tmp_path):
    folder = folder_of(tmp_path, {"model_type": "mistral", "sliding_window": 6})
    reference = Reference(tmp_path / "source.gguf", window=6)
    assert error_of(folder, reference.logits(TOKENS)) < FLOAT32_ERROR
    assert error_of(folder, reference.logits(TOKENS), utils.load_model.__wrapped__) > 0.1

    model, prompts = utils.load_model(folder)[0], [TOKENS[:3], TOKENS[:9]]

    def assert_follows(prompt, steps, tolerance=FLOAT32_ERROR):
        tokens, logprobs = zip(*steps, strict=True)
        expected = reference.logits([*prompt, *tokens[:-1]])[len(prompt) - 1 :]
        expected -= np.log(np.exp(expected).sum(-1, keepdims=True))
        assert relative_error(np.array(mx.stack(logprobs)), expected) < tolerance

    for options in ({}, {"prefill_step_size": 2}, {"kv_bits": 8, "quantized_kv_start": 0}):
        steps = generate_step(mx.array(prompts[1]), model, max_tokens=8, **options)
        assert_follows(prompts[1], steps, 0.005 if "kv_bits" in options else FLOAT32_ERROR)
    batch = BatchGenerator(model, max_tokens=8)
    uids = batch.insert(prompts)
    responses = [each for step in iter(batch.next_generated, []) for each in step]
    for uid, prompt in zip(uids, prompts, strict=True):
        assert_follows(prompt, [(r.token, r.logprobs) for r in responses if r.uid == uid])


@pytest.mark.parametrize("cached", [None, 0, 2])
def test_speculative_decoding_passes_the_end_of_a_window(tmp_path, cached):
    edits = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 6}
    model = utils.load_model(
        folder_of(tmp_path, edits, shape=dataclasses.replace(NARROW, layers=2))
    )[0]
    draft = GGUFModel(write_model(tmp_path / "draft.gguf", NARROW, "q8_0")).build()
    expected = [step[1] for step in generate_step(mx.array(TOKENS[:4]), model, max_tokens=12)]

    def error(loop):
        caches = [make_prompt_cache(each) for each in (model, draft)]
        if cached:
            model(mx.array([TOKENS[:cached]]), caches[0])
            draft(mx.array([TOKENS[:cached]]), caches[1])
        cache = None if cached is None else [*caches[0], *caches[1]]
        steps = loop(mx.array(TOKENS[cached:4]), model, draft, max_tokens=12, prompt_cache=cache)
        return relative_error(np.array([step[1] for step in steps]), np.array(expected))

    assert error(speculative_generate_step) < FLOAT32_ERROR
    assert error(speculative_generate_step.__wrapped__) > 0.01


def test_keys_that_change_nothing_are_accepted(tmp_path):
    edits = {
        "_name_or_path": "base",
        "attention_dropout": 0.1,
        "hidden_act": "silu",
        "is_llama_config": True,
        "pretraining_tp": 2,
        "rope_interleaved": False,
        "rope_scaling": {"rope_type": "default"},
        "sliding_window": 4,
        "transformers.js_config": {"kv_cache_dtype": {"q4f16": "float16"}},
        "unsloth_fixed": True,
        "use_sliding_window": False,
    }
    folder = folder_of(tmp_path, edits, shape=dataclasses.replace(NARROW, architecture="qwen2"))
    assert error_of(folder, Reference(tmp_path / "source.gguf").logits(TOKENS)) < FLOAT32_ERROR
    brazen.lm.folder_to_gguf(folder, tmp_path / "out.gguf")


BY_LAYER_TYPE = {"full_attention": {"rope_theta": 1e6}, "sliding_attention": {"rope_theta": 100.0}}
REFUSED = {
    "hidden_act = 'relu'": {"hidden_act": "relu"},
    "is_causal = False": {"is_causal": False},
    "rope_parameters = ": {"rope_parameters": BY_LAYER_TYPE},
    "RoPE type axial": {"rope_parameters": {"rope_type": "axial", "rope_theta": 100.0}},
    "attention_factor = 2": {"rope_scaling": {"type": "yarn", "factor": 1, "attention_factor": 2}},
    "layer_types": {
        "model_type": "gemma3_text",
        "layer_types": ["full_attention", "sliding_attention"],
    },
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_followed_is_refused_by_name(tmp_path, message):
    folder = edit_config(folder_of(tmp_path), REFUSED[message], ["rope_theta"])
    with pytest.raises(ValueError, match=rf"config\.json.*{message}"):
        utils.load_model(folder)


def test_a_nested_model_has_rope_by_layer_type_and_leaves_float16(tmp_path):
    text = {
        "model_type": "gemma3_text",
        **{"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8},
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": BY_LAYER_TYPE
        | {"full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 5e5}},
    }
    config = {"model_type": "gemma3", "vocab_size": 16, "text_config": text}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = gemma3.Model(gemma3.ModelArgs.from_dict(config))
    model.set_dtype(mx.float16)
    utils.save_model(tmp_path, model)
    model = utils.load_model(tmp_path)[0]
    ropes = [layer.self_attn.rope for layer in model.layers]
    assert [(rope.base, rope.scale) for rope in ropes] == [(100, 1), (5e5, 1 / 8)]
    assert model(mx.array([[1]])).dtype == mx.bfloat16


def test_logits_match_those_of_transformers(tmp_path):
    if not Path(TORCH).exists():
        pytest.skip("PyTorch is not installed. Run: make build/torch/.ready")
    script = Path(__file__).with_name("transformers_models.py")
    call(TORCH, "-I", script, tmp_path, json.dumps([token % 128 for token in TOKENS]))
    errors = {}
    for folder in tmp_path.iterdir():
        actual = logits_of(utils.load_model(folder)[0], [token % 128 for token in TOKENS])
        errors[folder.name] = relative_error(actual, np.load(folder / "logits.npy"))
    assert len(errors) > 20
    assert {name: error for name, error in errors.items() if not error < FLOAT32_ERROR} == {}

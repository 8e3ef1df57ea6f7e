"""Folders written as GGUF, read back by the `gguf` package."""

import dataclasses
import gc
from collections import Counter

import numpy as np
import pytest
from mlx_lm import convert
from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen.lm import folder_to_gguf, gguf_to_folder, to_gguf
from brazen.lm.metadata import typed
from lm.folders import edit_weights, folder_of
from lm.measures import FLOAT32_ERROR, logits_of
from lm.reference import Reference, read_gguf, relative_error, values_of
from lm.samples import NARROW, SCALINGS, SHAPES, random_tokens, write_biased, write_model

TOKENS = random_tokens(24)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
UP = "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize("architecture", SHAPES)
def test_a_round_trip_keeps_every_byte(tmp_path, architecture):
    folder = folder_of(tmp_path, shape=SHAPES[architecture], kind=None)
    folder_to_gguf(folder, tmp_path / "out.gguf")
    keys, tensors = read_gguf(tmp_path / "source.gguf")
    new_keys, new_tensors = read_gguf(tmp_path / "out.gguf")
    assert new_tensors.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert new_tensors[name].tensor_type == tensor.tensor_type
        np.testing.assert_array_equal(new_tensors[name].data, tensor.data, name)
    del keys["GGUF.kv_count"]
    assert {key: new_keys[key] for key in keys} == keys


@pytest.mark.parametrize("scaling", SCALINGS)
def test_rope_scaling_is_written(tmp_path, scaling):
    folder_to_gguf(folder_of(tmp_path, **SCALINGS[scaling]), tmp_path / "out.gguf")
    actual, expected = (Reference(tmp_path / f"{n}.gguf").logits(TOKENS) for n in ("out", "source"))
    assert relative_error(actual, expected) < 1e-6


@pytest.mark.parametrize("architecture", ["llama", "qwen2"])
def test_traditional_rope_is_written(tmp_path, architecture):
    shape = dataclasses.replace(NARROW, architecture=architecture)
    folder = folder_of(tmp_path, {"rope_traditional": True}, shape=shape)
    folder_to_gguf(folder, tmp_path / "out.gguf")
    actual = logits_of(mlx_lm_utils.load_model(folder)[0], TOKENS)
    assert relative_error(actual, Reference(tmp_path / "out.gguf").logits(TOKENS)) < FLOAT32_ERROR


def test_type_falls_back_by_width_and_matching_tensors_are_copied(tmp_path):
    shape = dataclasses.replace(NARROW, width=256, hidden=72)
    source = read_gguf(write_model(tmp_path / "q.gguf", SHAPES["llama"]))[1]["blk.0.attn_q.weight"]
    packed = source.data[:128, :144].copy()
    folder = folder_of(tmp_path, shape=shape, tensors={"blk.0.attn_q.weight": (packed, "q4_k")})
    types = folder_to_gguf(folder, tmp_path / "out.gguf", "q4_k", pure=True)

    before, after = (read_gguf(tmp_path / f"{name}.gguf")[1] for name in ("source", "out"))
    assert types == {name: tensor.tensor_type.name.lower() for name, tensor in after.items()}
    assert types["token_embd.weight"] == "q4_k"
    assert types["blk.0.attn_output.weight"] == "q5_0"  # 128 wide
    assert types["blk.0.ffn_down.weight"] == "f16"  # 72 wide
    assert types["output_norm.weight"] == "f32"
    np.testing.assert_array_equal(after["blk.0.attn_q.weight"].data, packed)
    for name, tensor in before.items():
        # 16 levels over 32 normal values, which span 4.1 deviations, err by 4.1 / 15 / sqrt(12).
        assert relative_error(values_of(after[name]), values_of(tensor)) < 0.08


@pytest.mark.parametrize("mode", ["affine", "mxfp4"])
def test_mlx_modes_become_q8_0(tmp_path, mode):
    convert(str(folder_of(tmp_path)), str(tmp_path / "packed"), quantize=True, q_mode=mode)
    types = folder_to_gguf(tmp_path / "packed", tmp_path / "out.gguf")
    assert set(types.values()) == {"q8_0", "f32"}
    actual = Reference(tmp_path / "out.gguf").logits(TOKENS)
    expected = logits_of(mlx_lm_utils.load_model(tmp_path / "packed")[0], TOKENS)
    # Q8_0 errs by 0.5% in each of eight matrices. A second 4-bit rounding would be 8% in each.
    assert relative_error(actual, expected) < 0.03


BAD_FOLDERS = {
    "'gpt2' is not supported": {"model_type": "gpt2"},
    "cannot be written": {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}},
    "mlx-lm cannot build": {"hidden_size": 64},
    "beta_fast = 8": {"rope_scaling": YARN | {"beta_fast": 8}},
    "truncate = False": {"rope_scaling": YARN | {"truncate": False}},
    "sliding_window = 16": {"model_type": "mistral", "sliding_window": 16},
    "hidden_act = 'gelu'": {"hidden_act": "gelu"},
}


@pytest.mark.parametrize("message", BAD_FOLDERS)
def test_a_bad_folder_is_explained_and_leaves_nothing(tmp_path, message):
    folder = folder_of(tmp_path, BAD_FOLDERS[message])
    with pytest.raises(ValueError, match=message):
        folder_to_gguf(folder, tmp_path / "out.gguf")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "source.gguf"]


@pytest.mark.parametrize("gain", [1.0, 1.5])
def test_yarns_attention_factor_is_written(tmp_path, gain):
    folder = folder_of(tmp_path, {"rope_scaling": YARN | {"attention_factor": gain}})
    folder_to_gguf(folder, tmp_path / "out.gguf")
    keys = read_gguf(tmp_path / "out.gguf")[0]
    assert keys["llama.rope.scaling.attn_factor"] * (1 + 0.1 * np.log(4)) == pytest.approx(gain)
    actual = logits_of(mlx_lm_utils.load_model(folder)[0], TOKENS)
    assert relative_error(actual, Reference(tmp_path / "out.gguf").logits(TOKENS)) < FLOAT32_ERROR


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [
        (np.nan, None, "holds NaN"),
        (np.nan, "q4_0", "holds NaN"),
        (-np.inf, "f32", "holds NaN or infinity"),
        (1e5, "f16", "too large"),
        (-1e9, "q8_0", "too large"),
    ],
)
def test_a_weight_that_cannot_be_written_is_named(tmp_path, value, kind, message):
    folder = edit_weights(folder_of(tmp_path), UP, value)
    with pytest.raises(ValueError, match=f"'{UP}'.* {message}"):
        folder_to_gguf(folder, tmp_path / "out.gguf", kind)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "source.gguf"]


def test_a_large_weight_is_written_in_a_type_that_holds_it(tmp_path):
    folder_to_gguf(edit_weights(folder_of(tmp_path), UP, 1e5), tmp_path / "out.gguf", "q8_0")
    written = values_of(read_gguf(tmp_path / "out.gguf")[1]["blk.0.ffn_up.weight"])
    assert written.max() == pytest.approx(1e5, rel=0.01)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("llama.rope.freq_base", 1e4, "rope_theta"),
        ("llama.attention.layer_norm_rms_epsilon", 1e-6, "rms_norm_eps"),
        ("llama.rope.scaling.factor", 1.01, "RoPE"),
        ("tokenizer.ggml.eos_token_id", 7, "stop"),
        ("tokenizer.ggml.add_bos_token", True, "token ids"),
    ],
)
def test_reading_back_catches_a_slip(tmp_path, monkeypatch, key, value, message):
    folder = folder_of(tmp_path)
    monkeypatch.setattr(to_gguf, "typed", lambda keys: typed(keys | {key: value}))
    with pytest.raises(ValueError, match=message):
        folder_to_gguf(folder, tmp_path / "out.gguf")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "source.gguf"]


def test_an_output_bias_that_llama_cpp_would_not_read_is_refused(tmp_path):
    gguf_to_folder(write_biased(tmp_path / "m.gguf", "qwen3", "qkvo"), tmp_path / "folder")
    with pytest.raises(ValueError, match=r"o_proj\.bias' has no place"):
        folder_to_gguf(tmp_path / "folder", tmp_path / "out.gguf")


def test_one_tensor_is_in_memory_at_a_time(tmp_path):
    shape = dataclasses.replace(NARROW, layers=12, width=256, hidden=256)
    folder, steps, held = folder_of(tmp_path, shape=shape), Counter(), []

    def progress(items, title):
        for item in items:
            steps[title] += 1
            held.append(mx.get_active_memory())
            yield item

    gc.collect()
    types = folder_to_gguf(folder, tmp_path / "out.gguf", "f16", progress=progress)
    assert steps == dict.fromkeys(("Checking", "Writing", "Reading back"), len(types))
    assert max(held) - held[0] < (tmp_path / "out.gguf").stat().st_size / 5


def test_bad_arguments(tmp_path):
    folder = folder_of(tmp_path)
    with pytest.raises(ValueError, match=r"no GGUF type 'q4_k_xl'.*q4_k_m"):
        folder_to_gguf(folder, tmp_path / "out.gguf", "q4_k_xl")
    with pytest.raises(FileExistsError):
        folder_to_gguf(folder, tmp_path / "source.gguf")

"""Folders written as GGUF, read back by the `gguf` package."""

import dataclasses
import json

import numpy as np
import pytest
from mlx_lm import convert
from mlx_lm import utils as mlx_lm_utils

from brazen.lm import folder_to_gguf, gguf_to_folder
from lm.measures import FLOAT32_ERROR, logits_of
from lm.reference import Reference, read_gguf, relative_error, values_of
from lm.samples import NARROW, SCALINGS, SHAPES, random_tokens, write_model

TOKENS = random_tokens(24)


def folder_of(tmp_path, edits=None, **model):
    """A float32 folder from a random file, with `edits` made to its configuration."""
    source = write_model(tmp_path / "source.gguf", **{"shape": NARROW, "kind": "f32"} | model)
    gguf_to_folder(source, tmp_path / "folder", "float32")
    config = tmp_path / "folder/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | (edits or {})))
    return config.parent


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


@pytest.mark.parametrize("scaling", ["llama3", "divisors", "linear", "yarn"])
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
    types = folder_to_gguf(folder, tmp_path / "out.gguf", "q4_k")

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
    "mlx-lm cannot load": {"hidden_size": 64},
}


@pytest.mark.parametrize("message", BAD_FOLDERS)
def test_a_bad_folder_is_explained_and_leaves_nothing(tmp_path, message):
    folder = folder_of(tmp_path, BAD_FOLDERS[message])
    with pytest.raises(ValueError, match=message):
        folder_to_gguf(folder, tmp_path / "out.gguf")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "source.gguf"]


def test_bad_arguments(tmp_path):
    folder = folder_of(tmp_path)
    with pytest.raises(ValueError, match=r"no GGUF type 'q4_k_m'.*q4_k"):
        folder_to_gguf(folder, tmp_path / "out.gguf", "q4_k_m")
    with pytest.raises(FileExistsError):
        folder_to_gguf(folder, tmp_path / "source.gguf")

"""GGUF files as models and as folders."""

import dataclasses
import json

import numpy as np
import pytest
from bench.random_gguf import BLOCKS, random_bytes
from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen.lm import folder_to_gguf, gguf_to_folder, load, load_gguf
from brazen.lm.from_gguf import GGUFModel
from brazen.utils import tree_flatten
from lm.measures import FLOAT32_ERROR, ROUNDED_ERROR, logits_of, typical_error
from lm.reference import Reference, read_gguf, relative_error
from lm.samples import (
    BIASED,
    NARROW,
    SCALINGS,
    SHAPES,
    random_tokens,
    write_biased,
    write_model,
    write_nvfp4,
    write_small_types,
)

TOKENS = random_tokens(24)


@pytest.fixture(scope="module", params=SHAPES)
def model_file(request, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("gguf") / "model.gguf", SHAPES[request.param])


def test_logits_match_the_reference(model_file):
    expected = Reference(model_file).logits(TOKENS)
    exact = GGUFModel(model_file, "float32").build()
    assert relative_error(logits_of(exact, TOKENS), expected) < FLOAT32_ERROR
    for dtype in ("bfloat16", "float16"):
        model = GGUFModel(model_file, dtype).build()
        assert model(mx.array([TOKENS])).dtype == getattr(mx, dtype)
        assert typical_error(logits_of(model, TOKENS), expected) < ROUNDED_ERROR


@pytest.mark.parametrize("kind", [*BLOCKS, "f16"])
def test_every_type_runs(tmp_path, kind):
    shape = dataclasses.replace(NARROW, width=256, hidden=256, heads=4)
    path = write_model(tmp_path / "model.gguf", shape, kind)
    model = GGUFModel(path).build()
    assert model(mx.array([TOKENS])).dtype == (mx.float16 if kind == "f16" else mx.bfloat16)
    assert relative_error(logits_of(model, TOKENS), Reference(path).logits(TOKENS)) < ROUNDED_ERROR


def test_mxfp4_rows_and_scales_are_reordered_together(tmp_path):
    blocks = random_bytes(np.random.default_rng(0), 128 * 4 * 17).reshape(128, 4, 17)
    blocks[..., 0] = 120 + blocks[..., 0] % 4
    tensors = {"blk.0.attn_q.weight": (blocks.reshape(128, -1), "mxfp4")}
    path = write_model(tmp_path / "model.gguf", NARROW, "f32", tensors=tensors)
    actual = logits_of(GGUFModel(path, "float32").build(), TOKENS)
    assert relative_error(actual, Reference(path).logits(TOKENS)) < FLOAT32_ERROR


def assert_runs_and_survives_a_folder(path):
    expected = Reference(path).logits(TOKENS)
    exact = logits_of(GGUFModel(path, "float32").build(), TOKENS)
    assert relative_error(exact, expected) < FLOAT32_ERROR
    assert typical_error(logits_of(load(path)[0], TOKENS), expected) < ROUNDED_ERROR
    gguf_to_folder(path, path.parent / "folder")
    folder_to_gguf(path.parent / "folder", path.parent / "out.gguf")
    before, after = (read_gguf(each)[1] for each in (path, path.parent / "out.gguf"))
    for name, tensor in before.items():
        if name.endswith(".scale") or tensor.data.dtype == np.uint8:
            assert after[name].tensor_type == tensor.tensor_type
            np.testing.assert_array_equal(after[name].data, tensor.data)


def test_types_without_an_encoder_run_as_experts_and_are_saved_unchanged(tmp_path):
    path = write_small_types(tmp_path / "model.gguf")
    assert_runs_and_survives_a_folder(path)
    with pytest.raises(ValueError, match="no GGUF type 'iq2_xs' to write"):
        folder_to_gguf(tmp_path / "folder", tmp_path / "other.gguf", "iq2_xs")


def test_nvfp4_with_the_scales_of_its_tensors(tmp_path):
    path = write_nvfp4(tmp_path / "model.gguf")
    assert_runs_and_survives_a_folder(path)


@pytest.mark.parametrize(("architecture", "biased"), BIASED)
def test_any_attention_biases_run_and_convert(tmp_path, architecture, biased):
    path = write_biased(tmp_path / "model.gguf", architecture, biased)
    expected = Reference(path).logits(TOKENS)
    gguf_to_folder(path, tmp_path / "folder", "float32")
    folder_to_gguf(tmp_path / "folder", tmp_path / "out.gguf")
    for model in (GGUFModel(path, "float32").build(), mlx_lm_utils.load(tmp_path / "folder")[0]):
        assert relative_error(logits_of(model, TOKENS), expected) < FLOAT32_ERROR
    assert relative_error(Reference(tmp_path / "out.gguf").logits(TOKENS), expected) < 1e-6


def test_keys_that_change_nothing_are_accepted(tmp_path):
    keys = {
        "general.sampling.top_k": 20,
        "quantize.imatrix.file": "imatrix.dat",
        "uploader.quantize_version": "2",
        "llama.attention.causal": True,
        "llama.attention.sliding_window": NARROW.context,
        "llama.expert_count": 0,
        "llama.expert_used_count": 0,
        "llama.rope.scaling.finetuned": False,
        "llama.rope.scaling.original_context_length": 4096,
    }
    plain = GGUFModel(write_model(tmp_path / "plain.gguf", NARROW, "q8_0"))
    assert GGUFModel(write_model(tmp_path / "m.gguf", NARROW, "q8_0", keys)).config == plain.config


def test_a_float16_file_with_a_larger_norm_runs_in_bfloat16(tmp_path):
    tensors = {"output_norm.weight": (np.full(128, 1e5, "f4"), "f32")}
    path = write_model(tmp_path / "model.gguf", NARROW, "f16", tensors=tensors)
    actual = logits_of(GGUFModel(path).build(), TOKENS)
    assert relative_error(actual, Reference(path).logits(TOKENS)) < ROUNDED_ERROR
    with pytest.raises(ValueError, match=r"'output_norm\.weight' .* 100000, which is too large"):
        gguf_to_folder(path, tmp_path / "folder", "float16")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_rope_scaling(tmp_path, scaling):
    tokens = random_tokens(600)
    path = write_model(tmp_path / "scaled.gguf", kind="f32", **SCALINGS[scaling])
    plain = write_model(tmp_path / "plain.gguf", SCALINGS[scaling]["shape"], "f32")
    actual = logits_of(GGUFModel(path, "float32").build(), tokens)
    assert relative_error(actual, Reference(path).logits(tokens)) < FLOAT32_ERROR
    unscaled = logits_of(GGUFModel(plain, "float32").build(), tokens)
    assert relative_error(actual, unscaled) > 20 * FLOAT32_ERROR


def test_llama3_scaling_is_recognised(tmp_path):
    path = write_model(tmp_path / "model.gguf", kind="f32", **SCALINGS["llama3"])
    scaling = GGUFModel(path).config["rope_scaling"]
    assert (scaling["rope_type"], scaling["factor"]) == ("llama3", 32)


def test_folder_holds_the_same_weights(model_file, tmp_path):
    gguf_to_folder(model_file, tmp_path / "folder")
    loaded, tokenizer = mlx_lm_utils.load(tmp_path / "folder")
    direct, direct_tokenizer, _ = load_gguf(model_file)
    np.testing.assert_array_equal(logits_of(loaded, TOKENS), logits_of(direct, TOKENS))
    assert tokenizer.encode("An object.") == direct_tokenizer.encode("An object.")
    assert tokenizer.eos_token_ids == direct_tokenizer.eos_token_ids == {0, 2}

    raw = read_gguf(model_file)[1]["token_embd.weight"].data
    weights = dict(tree_flatten(loaded.parameters()))
    np.testing.assert_array_equal(np.array(weights["model.embed_tokens.weight"]), raw)
    assert weights["model.embed_tokens.scales"].shape == (0, 3)
    layers = json.loads((tmp_path / "folder/config.json").read_text())["quantization"]
    assert layers["model.layers.1.self_attn.v_proj"] == {
        "group_size": 256,
        "bits": 6,
        "mode": "q6_k",
    }
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("scaling", SCALINGS)
def test_folder_keeps_rope_scaling(tmp_path, scaling):
    path = write_model(tmp_path / "model.gguf", kind="f32", **SCALINGS[scaling])
    gguf_to_folder(path, tmp_path / "folder", "float32")
    actual = logits_of(mlx_lm_utils.load(tmp_path / "folder")[0], TOKENS)
    assert relative_error(actual, Reference(path).logits(TOKENS)) < FLOAT32_ERROR


def floats(*shape):
    return np.ones(shape, np.float32), "f32"


BAD_FILES = {
    "'bert' is not supported": {"keys": {"general.architecture": "bert"}},
    "lacks the key 'llama.expert_used_count'": {"keys": {"llama.expert_count": 8}},
    "lacks the key 'llama.embedding_length'": {"keys": {"llama.embedding_length": None}},
    "head_count' should be a whole number": {"keys": {"llama.attention.head_count": 0}},
    "block_count' should be a whole number": {"keys": {"llama.block_count": "two"}},
    "declares 1000000000 layers": {"keys": {"llama.block_count": 10**9}},
    "over 3 key heads": {"keys": {"llama.attention.head_count_kv": 3}},
    "dimension_count' is 32": {"keys": {"llama.rope.dimension_count": 32}},
    "freq_base' should be a finite": {"keys": {"llama.rope.freq_base": float("nan")}},
    "scaling 'longrope'": {"keys": {"llama.rope.scaling.type": "longrope"}},
    "attn_factor": {"keys": {"llama.rope.scaling.attn_factor": 2.0}},
    "32 positive numbers": {"tensors": {"rope_freqs.weight": floats(5)}},
    "no matrix 'token_embd.weight'": {"tensors": {"token_embd.weight": None}},
    "lacks the tensor 'blk.0.ffn_up.weight'": {"tensors": {"blk.0.ffn_up.weight": None}},
    "cannot place: 'blk.0.ssm_a.weight'": {"tensors": {"blk.0.ssm_a.weight": floats(4)}},
    "cannot place: 'blk.0.attn_q_norm.weight'": {
        "tensors": {"blk.0.attn_q_norm.weight": floats(64)}
    },
    r"attn_q.weight' has shape \(100, 128\)": {
        "tensors": {"blk.0.attn_q.weight": floats(100, 128)}
    },
    "cannot have the type i32": {"tensors": {"output_norm.weight": (np.ones(128, "i4"), "i32")}},
    "tokenizer 'bert'": {"keys": {"tokenizer.ggml.model": "bert"}},
    "pre-tokenizer 'unheard-of'": {"keys": {"tokenizer.ggml.pre": "unheard-of"}},
    "eos_token_id' should be": {"keys": {"tokenizer.ggml.eos_token_id": 512}},
    "list of 512 str values": {"keys": {"tokenizer.ggml.tokens": ["a", "b"]}},
    "should be UTF-8 text": {"keys": {"tokenizer.chat_template": b"\xff"}},
    "list of 512 int values": {"keys": {"tokenizer.ggml.token_type": [1, 1]}},
    "'llama.attention.causal' = False": {"keys": {"llama.attention.causal": False}},
    "'prism.hadamard.version' = 1": {"keys": {"prism.hadamard.version": 1}},
    "'llama.unheard_of' = 3": {"keys": {"llama.unheard_of": 3}},
    "sliding_window' = 16": {"keys": {"llama.attention.sliding_window": 16}},
    "yarn_beta_fast' = 8": {"keys": {"llama.rope.scaling.yarn_beta_fast": 8.0}},
    "'blk.0.ffn_up.weight' holds NaN": {
        "tensors": {"blk.0.ffn_up.weight": (np.full((64, 4 * 34), 255, "u1"), "q8_0")}
    },
    "'output_norm.weight' holds NaN": {
        "tensors": {"output_norm.weight": (np.full(128, np.nan, "f4"), "f32")}
    },
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_explained_and_leaves_nothing(tmp_path, message):
    path = write_model(
        tmp_path / "model.gguf", **{"shape": NARROW, "kind": "q8_0"} | BAD_FILES[message]
    )
    with pytest.raises(ValueError, match=message):
        gguf_to_folder(path, tmp_path / "folder")
    assert list(tmp_path.iterdir()) == [path]


def test_an_existing_folder_is_kept(tmp_path):
    path = write_model(tmp_path / "model.gguf", NARROW, "q8_0")
    before = path.read_bytes()
    for destination in (tmp_path, path):
        with pytest.raises(FileExistsError, match="exists already"):
            gguf_to_folder(path, destination)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before

"""Brazen against llama.cpp itself: token ids, logits, perplexity and the encoders' error."""

import dataclasses

import numpy as np
import pytest
from bench.random_gguf import BLOCKS, write_gguf
from tokenizers import Tokenizer

import brazen.core as mx
from brazen.lm import folder_to_gguf, gguf_to_folder, load_gguf
from brazen.lm.from_gguf import GGUFModel
from brazen.lm.metadata import Metadata
from brazen.lm.pretokenizers import RULES
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from lm.measures import FLOAT32_ERROR, ROUNDED_ERROR, logits_of, perplexity, typical_error
from lm.reference import read_gguf, relative_error, values_of
from lm.samples import (
    AWKWARD,
    BIASED,
    NARROW,
    PROSE,
    SCALINGS,
    SHAPES,
    byte_level,
    random_tokens,
    sentence_piece,
    write_biased,
    write_model,
    write_nvfp4,
    write_small_types,
)

pytestmark = pytest.mark.llama_cpp

TOKENS = random_tokens(24)
TEXT = AWKWARD + PROSE[:2000]


@pytest.mark.parametrize("architecture", SHAPES)
def test_logits(peer, tmp_path, architecture):
    packed = write_model(tmp_path / "packed.gguf", SHAPES[architecture])
    expected = peer.logits(packed, TOKENS)
    packed_error = typical_error(logits_of(GGUFModel(packed).build(), TOKENS), expected)
    # In float32 neither side rounds its activations, so far smaller slips show.
    exact = write_model(tmp_path / "exact.gguf", SHAPES[architecture], "f32")
    actual = logits_of(GGUFModel(exact, "float32").build(), TOKENS)
    exact_error = relative_error(actual, peer.logits(exact, TOKENS))
    print(f"{architecture}: logits differ by {packed_error:.4f}, in float32 by {exact_error:.1e}")
    assert packed_error < ROUNDED_ERROR
    assert exact_error < FLOAT32_ERROR


@pytest.mark.parametrize("write", [write_small_types, write_nvfp4])
def test_logits_of_types_without_an_encoder(peer, tmp_path, write):
    path = write(tmp_path / "model.gguf")
    actual = logits_of(GGUFModel(path).build(), TOKENS)
    assert typical_error(actual, peer.logits(path, TOKENS)) < ROUNDED_ERROR


@pytest.mark.parametrize("scaling", SCALINGS)
def test_rope_scaling_at_long_positions(peer, tmp_path, scaling):
    # Llama 3's case passes the 8,192 positions that its scaling extends.
    tokens = random_tokens(9000 if scaling == "llama3" else 1000)
    path = write_model(tmp_path / "model.gguf", kind="f32", **SCALINGS[scaling])
    actual = logits_of(GGUFModel(path, "float32").build(), tokens)[-100:]
    error = relative_error(actual, peer.logits(path, tokens)[-100:])
    print(f"{scaling}: logits differ by {error:.1e}")
    # Both sides' float32 angles err by a few times position * 2^-24.
    assert error < 8 * len(tokens) * 2.0**-24


@pytest.mark.parametrize(("architecture", "biased"), BIASED)
def test_biases(peer, tmp_path, architecture, biased):
    path = write_biased(tmp_path / "model.gguf", architecture, biased)
    actual = logits_of(GGUFModel(path, "float32").build(), TOKENS)
    assert relative_error(actual, peer.logits(path, TOKENS)) < FLOAT32_ERROR


def our_ids(values, folder, text):
    write_tokenizer(Metadata(values), folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe", "qwen2", "deepseek-coder"])
def test_real_vocabularies(peer, tmp_path, name):
    path = peer.vocabularies / f"ggml-vocab-{name}.gguf"
    text = f"{TEXT}<s>a<s> b<|im_start|>c <|eot_id|> d"
    _, values = mx.load(str(path), return_metadata=True)
    assert our_ids(values, tmp_path, text) == peer.tokenize(path, text)


@pytest.mark.parametrize("name", [name for rule in RULES for name in rule.names])
def test_every_pretokenizer_name(peer, tmp_path, name):
    # Every pair of neighbouring bytes merges, so that any other cut gives other ids. One word is in
    # the vocabulary without a merge that makes it.
    spelled = RULES[0].build().pre_tokenize_str
    text = "".join(piece for piece, _ in spelled(TEXT))
    pairs = sorted({text[index : index + 2] for index in range(len(text) - 1)})
    tokens = [*byte_level()[1]["tokenizer.ggml.tokens"][:259], *pairs, spelled(" said")[0][0]]
    keys = byte_level()[1] | NARROW.metadata()
    keys |= {
        "general.architecture": "llama",
        "tokenizer.ggml.pre": name,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3] * 3 + [1] * (len(tokens) - 3),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in pairs],
    }
    path = write_gguf(tmp_path / "vocabulary.gguf", keys, {})
    assert our_ids(keys, tmp_path, TEXT) == peer.tokenize(path, TEXT)


@pytest.mark.parametrize("architecture", SHAPES)
def test_it_runs_what_we_write(peer, tmp_path, architecture):
    tokenizer = sentence_piece() if architecture == "llama" else byte_level()
    shape = dataclasses.replace(SHAPES[architecture], layers=1, hidden=96)
    source = write_model(tmp_path / "source.gguf", shape, "q8_0", tokenizer=tokenizer)
    gguf_to_folder(source, tmp_path / "folder")
    path = tmp_path / "out.gguf"
    folder_to_gguf(tmp_path / "folder", path, "q4_k")
    assert peer.tokenize(path, TEXT) == peer.tokenize(source, TEXT)
    actual = logits_of(GGUFModel(path).build(), TOKENS)
    assert typical_error(actual, peer.logits(path, TOKENS)) < ROUNDED_ERROR


@pytest.mark.parametrize("kind", BLOCKS)
def test_encoder_error_is_within_a_tenth_of_its_own(peer, tmp_path, kind):
    name, shape = "blk.0.ffn_up.weight", dataclasses.replace(NARROW, width=256, hidden=256, heads=4)
    # Trained weights have heavier tails than a normal distribution.
    weight = 0.02 * np.random.default_rng(0).standard_t(5, (256, 256)).astype(np.float32)
    source = write_model(tmp_path / "source.gguf", shape, "f32", tensors={name: (weight, "f32")})
    mixture = f"{kind}_s" if kind in ("q3_k", "q4_k", "q5_k") else kind
    peer.quantize(source, tmp_path / "theirs.gguf", mixture, "--pure")
    gguf_to_folder(source, tmp_path / "folder", "float32")
    folder_to_gguf(tmp_path / "folder", tmp_path / "ours.gguf", kind, pure=True)
    ours, theirs = (read_gguf(tmp_path / f"{side}.gguf")[1][name] for side in ("ours", "theirs"))
    assert ours.tensor_type == theirs.tensor_type
    our_error, their_error = (relative_error(values_of(t), weight) for t in (ours, theirs))
    print(f"{kind}: error {our_error:.5f}, llama.cpp {their_error:.5f}")
    assert our_error < 1.1 * their_error


@pytest.mark.model
def test_a_real_q4_k_m_file(peer, tmp_path, demo_folder):
    folder_to_gguf(demo_folder, tmp_path / "whole.gguf")
    path = peer.quantize(tmp_path / "whole.gguf", tmp_path / "q4_k_m.gguf", "Q4_K_M")
    model, tokenizer, _ = load_gguf(path)
    original = Tokenizer.from_file(str(demo_folder / "tokenizer.json"))
    assert tokenizer.encode(TEXT) == peer.tokenize(path, TEXT) == original.encode(TEXT).ids

    context, chunks = 256, 6
    # llama.cpp scores the second half of each window.
    ours = perplexity(model, tokenizer.encode(PROSE), context, chunks, unscored=context // 2)
    theirs = peer.perplexity(path, PROSE, context, chunks)
    print(f"perplexity {ours:.4f}, llama.cpp {theirs:.4f}")
    assert ours == pytest.approx(theirs, rel=0.01)
    assert ours < 50  # Wrongly ordered rows, which both would share, give thousands.

"""Tokenizers read from GGUF keys and written back, against the libraries that trained them."""

import functools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

from brazen.lm import load_gguf
from brazen.lm.metadata import Metadata, typed
from brazen.lm.pretokenizers import RULES, rule_of
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_to_gguf import tokenizer_metadata
from lm.samples import (
    AWKWARD,
    NARROW,
    PROSE,
    SHAPES,
    VOCABULARY,
    byte_level,
    sentence_piece,
    write_model,
)

TEXTS = st.lists(st.sampled_from([*PROSE.split()[:99], " ", "  ", "\n"]) | st.text()).map("".join)
SAMPLES = {
    "byte level": byte_level,
    "sentencepiece": sentence_piece,
    "sentencepiece without a prefix": functools.partial(sentence_piece, False),
}


def tokenizer_of(keys, folder):
    write_tokenizer(Metadata(typed(keys)), folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("name", SAMPLES)
def test_ids_match_the_trained_tokenizer_there_and_back(tmp_path, name):
    trained, keys = SAMPLES[name]()
    ours = tokenizer_of(keys, tmp_path)
    written = tokenizer_metadata(tmp_path, {"vocab_size": VOCABULARY})
    for key in ("tokenizer.ggml.tokens", "tokenizer.ggml.token_type", "tokenizer.chat_template"):
        assert written[key] == keys.get(key)
    again = tokenizer_of(written, tmp_path)

    def check(text):
        expected = trained.encode(text)
        expected = expected.ids if name == "byte level" else [trained.bos_id(), *expected]
        assert ours.encode(text).ids == again.encode(text).ids == expected
        # SentencePiece's own mark for a space comes back as a space.
        assert ours.decode(expected).replace("\u2581", " ") == text.replace("\u2581", " ")

    check(AWKWARD + PROSE)
    settings(max_examples=50, derandomize=True, deadline=None)(given(TEXTS)(check))()


@pytest.mark.parametrize("architecture", SHAPES)
@pytest.mark.parametrize("adds_bos", [False, True])
def test_special_tokens_and_chat_template(tmp_path, architecture, adds_bos):
    keys = {"tokenizer.ggml.add_bos_token": adds_bos, "tokenizer.ggml.pre": "qwen2"}
    _, tokenizer, _ = load_gguf(write_model(tmp_path / "m.gguf", SHAPES[architecture], keys=keys))
    trained = byte_level()[0]
    assert len(tokenizer) == VOCABULARY
    assert tokenizer.encode("<think><|im_end|>") == [0] * adds_bos + [VOCABULARY - 1, 2]
    turn = [{"role": "user", "content": "an object"}]
    expected = trained.encode("<|im_start|>user\nan object<|im_end|>\n<|im_start|>assistant\n").ids
    assert tokenizer.apply_chat_template(turn, add_generation_prompt=True) == expected


def test_empty_repeated_and_malformed_tokens_keep_every_id(tmp_path):
    keys = byte_level()[1]
    tokens = [*keys["tokenizer.ggml.tokens"][:-4], "", "a", "a", b"\xff\xfe"]
    path = write_model(tmp_path / "m.gguf", NARROW, "q8_0", {"tokenizer.ggml.tokens": tokens})
    tokenizer = load_gguf(path)[1]
    assert len(tokenizer) == VOCABULARY
    assert tokenizer.encode("a") == [tokens.index("a")]


@pytest.mark.parametrize(("left", "right"), [("#version", "a"), ("a", "b c"), ("a", "b")])
def test_a_merge_is_read_whatever_it_spells(tmp_path, left, right):
    values = {"model": "gpt2", "pre": "gpt-2", "tokens": [left, right, left + right]}
    values["merges"] = [f"{left} {right}"]
    tokenizer = tokenizer_of({f"tokenizer.ggml.{k}": v for k, v in values.items()}, tmp_path)
    assert json.loads(tokenizer.to_str())["model"]["merges"] == [[left, right]]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.names[0])
def test_each_rule_is_told_from_the_others(rule):
    tokenizer = Tokenizer(models.BPE(ignore_merges=rule.whole_words))
    tokenizer.pre_tokenizer = rule.build()
    assert rule_of(tokenizer) is rule


def test_an_unknown_rule_is_refused():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(ValueError, match="pre-tokenizer"):
        rule_of(tokenizer)

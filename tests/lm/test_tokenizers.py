"""Tokenizers read from GGUF keys and written back, against the libraries that trained them."""

import functools
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import TemplateError
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)
from transformers.utils.chat_template_utils import render_jinja_template

from brazen.lm import load_gguf
from brazen.lm.chat_templates import resolve_templates
from brazen.lm.metadata import Metadata, typed
from brazen.lm.pretokenizers import RULES, rule_of
from brazen.lm.tokenizer_checks import VARIED_TEXTS, require_same_tokenizer
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.lm.tokenizer_to_gguf import tokenizer_metadata
from lm.samples import (
    AWKWARD,
    NARROW,
    PROSE,
    SHAPES,
    TEMPLATE,
    VOCABULARY,
    byte_level,
    sentence_piece,
    write_model,
)
from lm.tokenizer_samples import (
    PLAIN_TEMPLATE,
    SPACE,
    TURN,
    byte_level_tokenizer,
    edit,
    sentence_piece_tokenizer,
    write_folder,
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
    assert (
        tokenizer.apply_chat_template(turn, add_generation_prompt=True) == [0] * adds_bos + expected
    )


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
    # Whether a BOS token is added has a key of its own.
    found = rule_of(tokenizer)
    assert (found.patterns, found.whole_words) == (rule.patterns, rule.whole_words)


def test_an_unknown_rule_is_refused():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(ValueError, match="pre-tokenizer"):
        rule_of(tokenizer)


def from_keys(keys, folder):
    folder.mkdir(exist_ok=True)
    return load_tokenizer(folder, write_tokenizer(Metadata(typed(keys)), folder))


def converted(folder, stops=None, size=VOCABULARY + 8):
    """The folder's tokenizer after a trip through GGUF, and the keys."""
    keys = tokenizer_metadata(folder, {"vocab_size": size, "eos_token_id": stops})
    written = from_keys(keys, folder / "written")
    require_same_tokenizer(load_tokenizer(folder, stops), written)
    return written, keys


def with_last_tokens(*tokens, kind=1):
    keys = byte_level()[1]
    return keys | {
        "tokenizer.ggml.tokens": [*keys["tokenizer.ggml.tokens"], *tokens],
        "tokenizer.ggml.token_type": keys["tokenizer.ggml.token_type"] + [kind] * len(tokens),
    }


def test_a_qwen2_file_with_another_familys_vocabulary(tmp_path):
    path = write_model(tmp_path / "m.gguf", SHAPES["qwen2"], tokenizer=sentence_piece())
    text = f"{AWKWARD} nai\u0308ve"
    assert load_gguf(path)[1].encode(text) == [1, *sentence_piece()[0].encode(text)]


@pytest.mark.parametrize("scheme", [None, "first", "always", "never"])
@pytest.mark.parametrize("composes", [False, True])
def test_the_space_prefix_and_nfc_are_kept(tmp_path, scheme, composes):
    source = sentence_piece_tokenizer(scheme)
    if composes:
        source.normalizer = normalizers.Sequence([normalizers.NFC(), *(source.normalizer or [])])
    written, _ = converted(write_folder(tmp_path, source))
    for text in (*VARIED_TEXTS, "a</s>b</s> c", "</s>a"):
        assert written.encode(text) == source.encode(text).ids


def test_named_templates_are_kept(tmp_path):
    named = {"default": TEMPLATE, "tool_use": PLAIN_TEMPLATE}
    listed = [{"name": name, "template": template} for name, template in named.items()]
    written, keys = converted(write_folder(tmp_path, byte_level_tokenizer(), chat_template=listed))
    assert written.chat_template == named
    assert written.apply_chat_template(TURN, tools=[], tokenize=False) == "[user] an object\n"
    assert keys["tokenizer.chat_templates"] == ["tool_use"]
    assert keys["tokenizer.chat_template.tool_use"] == PLAIN_TEMPLATE


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("chatml", "<|im_start|>user\nan object<|im_end|>\n<|im_start|>assistant\n"),
        ("mistral-v3", "[INST] an object[/INST]"),
        ("\ufeff{{ messages[0].content }}", "an object"),
    ],
)
def test_a_template_may_be_a_name(tmp_path, name, prompt):
    from_file = from_keys(byte_level()[1] | {"tokenizer.chat_template": name}, tmp_path)
    write_folder(tmp_path, byte_level_tokenizer(), chat_template=name)
    for tokenizer in (from_file, load_tokenizer(tmp_path, None)):
        assert (
            tokenizer.apply_chat_template(TURN, tokenize=False, add_generation_prompt=True)
            == prompt
        )


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    st.text(min_size=1).filter(lambda name: "{" not in name and name != "\ufeff")
    | st.just("a'\\\"}}")
)
def test_an_unknown_name_fails_in_a_chat(name):
    template = resolve_templates(name)
    with pytest.raises(TemplateError, match=re.escape(f"{name!r:.60} is neither Jinja")):
        render_jinja_template([TURN], chat_template=template)


def test_undeclared_stop_tokens(tmp_path):
    keys = with_last_tokens("<end_of_turn>", "<|file_sep|>", "<|fim_prefix|>", "<stop>")
    tokenizer = from_keys(keys | {"tokenizer.ggml.eot_token_id": VOCABULARY + 3}, tmp_path)
    assert tokenizer.eos_token_ids == {0, 2, VOCABULARY, VOCABULARY + 1, VOCABULARY + 3}
    assert tokenizer.encode("<end_of_turn><|fim_prefix|>") == [VOCABULARY, VOCABULARY + 2]


def test_stop_tokens_are_kept_or_refused(tmp_path):
    source = byte_level_tokenizer()
    source.add_special_tokens(["<end_of_turn>", "<a>", "<b>", "<c>"])
    stops = list(range(VOCABULARY, VOCABULARY + 4))
    write_folder(tmp_path, source)
    assert converted(tmp_path, stops[:3])[0].eos_token_ids == {0, 2, *stops[:3]}
    with pytest.raises(ValueError, match=r"stop tokens \['<a>', '<b>', '<c>'\]"):
        converted(tmp_path, stops)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("ggml.normalizer.lowercase", True),
        ("ggml.normalizer.strip_accents", True),
        ("ggml.remove_extra_whitespaces", True),
        ("ggml.metaspace.prepend_scheme", "first"),
        ("ggml.suppress_tokens", [5]),
        ("ggml.precompiled_charsmap", [1, 2]),
        ("ggml.unheard_of", 0),
        ("rwkv.world", "a"),
    ],
)
def test_a_key_that_is_not_used_is_refused_by_name(tmp_path, key, value):
    with pytest.raises(ValueError, match=f"'tokenizer.{key}'"):
        tokenizer_of(byte_level()[1] | {f"tokenizer.{key}": value}, tmp_path)


def test_keys_that_do_not_matter_are_let_pass(tmp_path):
    values = {"add_sep_token": False, "add_space_prefix": False, "normalizer.lowercase": False}
    values |= {"scores": [0.0] * VOCABULARY, "clean_spaces": True, "prefix_token_id": 1}
    keys = byte_level()[1] | {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    assert tokenizer_of(keys, tmp_path).encode(AWKWARD).ids == byte_level()[0].encode(AWKWARD).ids


def test_a_bos_that_is_added_must_exist(tmp_path):
    keys = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": None}
    with pytest.raises(ValueError, match="lacks 'bos_token_id'"):
        tokenizer_of(byte_level()[1] | keys, tmp_path)


TWO_FIRST = processors.TemplateProcessing("a b $A", special_tokens=[("a", 1), ("b", 2)])


@pytest.mark.parametrize("sample", [byte_level_tokenizer, sentence_piece_tokenizer])
@pytest.mark.parametrize(
    ("part", "value", "name"),
    [
        ("normalizer", normalizers.NFKC(), "normalizer .*NFKC"),
        ("normalizer", normalizers.Sequence([normalizers.Lowercase()]), "normalizer .*Lowercase"),
        ("pre_tokenizer", pre_tokenizers.Punctuation(), "pre-tokenizer .*Punctuation"),
        ("pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True), "ByteLevel|Prepend"),
        ("decoder", decoders.WordPiece(), "decoder .*WordPiece"),
        ("post_processor", TWO_FIRST, "post-processor"),
        ("model.dropout", 0.5, "dropout"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model.ignore_merges", True, "ignore_merges"),
        ("added", AddedToken("<x>", rstrip=True), "'<x>' with rstrip"),
        ("added", AddedToken("<x>", single_word=True), "'<x>' with single_word"),
    ],
)
def test_a_part_that_gguf_lacks_is_refused_by_name(tmp_path, sample, part, value, name):
    source = sample()
    if part == "added":
        source.add_tokens([value])
    else:
        setattr(source.model if "." in part else source, part.removeprefix("model."), value)
    with pytest.raises(ValueError, match=f"GGUF .*({name})"):
        converted(write_folder(tmp_path, source))


def test_parts_of_sentencepiece_that_gguf_lacks(tmp_path):
    source = sentence_piece_tokenizer()
    source.add_tokens([AddedToken("<x>", normalized=True)])
    with pytest.raises(ValueError, match="'<x>' with normalized"):
        converted(write_folder(tmp_path, source))
    source = sentence_piece_tokenizer("first")
    source.pre_tokenizer.split = True
    converted(write_folder(tmp_path, source))
    edit(tmp_path / "tokenizer.json", lambda file: file["model"]["vocab"].update({2 * SPACE: 512}))
    with pytest.raises(ValueError, match="split=true"):
        converted(tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "difference"),
    [
        ("ggml.eos_token_id", 2, "its eos_token, which the chat template uses"),
        ("ggml.eot_token_id", None, "does not stop at '<think>'"),
        ("ggml.eom_token_id", 1, r"also stops at '<\|im_start\|>'"),
        ("chat_template", TEMPLATE, "template 'default'"),
        ("chat_template.rag", TEMPLATE, "template 'rag'"),
        ("ggml.pre", "tekken", "token ids"),
        ("ggml.add_bos_token", True, "token ids"),
        ("ggml.normalizer.nfc", True, "token ids"),
        ("ggml.token_type", [3] * 3 + [1] * (VOCABULARY - 3), "'<think>a"),
        ("ggml.merges", byte_level()[1]["tokenizer.ggml.merges"][:-30], "token ids"),
    ],
)
def test_the_check_names_each_difference(tmp_path, key, value, difference):
    keys = byte_level()[1] | {"tokenizer.ggml.pre": "smollm"}
    keys |= {"tokenizer.chat_template": "{{ eos_token }}", "tokenizer.ggml.eot_token_id": 511}
    source = from_keys(keys, tmp_path)
    with pytest.raises(ValueError, match=difference):
        require_same_tokenizer(source, from_keys(keys | {f"tokenizer.{key}": value}, tmp_path))


@pytest.mark.model
def test_the_demo_models_tokenizer_converts(demo_folder, tmp_path):
    keys = tokenizer_metadata(demo_folder, {"vocab_size": 49152, "eos_token_id": 2})
    written = from_keys(keys, tmp_path)
    require_same_tokenizer(load_tokenizer(demo_folder, 2), written)
    assert (keys["tokenizer.ggml.pre"], written.encode("x =  7")[-2:]) == ("smollm", [256, 39])

"""Grammars, their limits, and the tokens that they allow."""

import json
import re

import jsonschema_rs
import numpy as np
import pytest

from brazen.lm import grammars, load
from brazen.lm.grammars import matching
from chat.samples import PLACE, accepts, allowed_ids, random_answer, tokenizer_of, tokenizer_with
from lm import samples
from lm.tokenizer_samples import sentence_piece_tokenizer

WIDTH = 600


@pytest.fixture(scope="module")
def maker():
    return grammars.Grammars(tokenizer_of("plain"), WIDTH)


def allows(maker, grammar, text):
    return accepts(maker.matcher(grammar), tokenizer_of("plain"), text)


@pytest.fixture(params=["bpe", "sentencepiece", "metaspace", "bpe.gguf", "sentencepiece.gguf"])
def tokenizer(request, tmp_path):
    if request.param.endswith(".gguf"):
        make = samples.byte_level if "bpe" in request.param else samples.sentence_piece
        path = tmp_path / request.param
        return load(samples.write_model(path, samples.NARROW, "f32", tokenizer=make()))[1]
    if request.param == "metaspace":
        return tokenizer_with(None, backend=sentence_piece_tokenizer("first"))
    return tokenizer_of("hermes" if request.param == "bpe" else request.param)


def test_every_kind_of_tokenizer_writes_valid_answers(tokenizer):
    maker = grammars.Grammars(tokenizer, WIDTH)
    tree = {"type": "array", "items": {"$ref": "#/$defs/place"}, "maxItems": 2}
    schema = tree | {"$defs": {"place": PLACE}}
    pattern = "a/\u00e9 the \u4e2d\n[0-9]{2}<\\|im_end\\|>"
    for seed in range(4):
        text = random_answer(maker.matcher(grammars.json_schema(schema)), tokenizer, seed)
        jsonschema_rs.validate(schema, json.loads(text))
        text = random_answer(maker.matcher(grammars.regex(pattern)), tokenizer, seed)
        assert re.fullmatch(pattern, text)


def test_free_text_has_no_control_token_and_no_id_past_the_tokenizer(maker):
    mask = maker.matcher(grammars.regex("a(?s:.*)")).allowed(tokenizer_of("plain").encode("a"))
    assert mask.dtype == np.int32 and mask.shape == (19,)
    ids = allowed_ids(mask)
    assert ids.max() == samples.VOCABULARY - 1 and ids[:3].tolist() == [0, 2, 3]


def test_a_complete_answer_allows_every_stop_token_and_nothing_else(maker):
    matcher = maker.matcher(grammars.choice(["yes", "no"]))
    assert allowed_ids(matcher.allowed(tokenizer_of("plain").encode("no"))).tolist() == [0, 2]


def test_a_token_that_was_not_allowed_is_an_error(maker):
    with pytest.raises(ValueError, match="cannot be followed"):
        maker.matcher(grammars.choice(["yes"])).allowed(tokenizer_of("plain").encode("no"))


@pytest.mark.parametrize(
    ("make", "source", "good", "bad"),
    [
        (grammars.json_schema, {"type": "object"}, '{"a": [1,2]}', '{"a":  1}'),
        (grammars.json_schema, {"type": "array"}, "[1, 2]", "[\n1]"),
        (grammars.json_schema, {"x-guidance": {"whitespace_flexible": True}}, "1", "1 "),
        (grammars.regex, r"\d+", "12", "\u0663"),
        (grammars.regex, "", "", "a"),
        (grammars.choice, ["", 'a"\\\U0001f999', "a"], 'a"\\\U0001f999', 'a"'),
        (grammars.lark, 'start: "(" start? ")"', "(())", "(()"),
        (grammars.lark, 'root ::= "a" digit+\ndigit ::= [0-9]', "a12", "a"),
        (grammars.lark, 'start: <|im_start|> "a"', "<|im_start|>a", "a"),
    ],
)
def test_a_grammar_allows_what_it_says(maker, make, source, good, bad):
    assert allows(maker, make(source), good)
    assert not allows(maker, make(source), bad)


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("make", "source", "cause"),
    [
        (grammars.json_schema, [], "should be an object"),
        (grammars.json_schema, {"type": "array", "uniqueItems": True}, "uniqueItems"),
        (grammars.json_schema, {"not": {}, "x-guidance": {"lenient": True}}, '"not"'),
        (grammars.json_schema, {"type": "string", "format": "zip"}, "format: zip"),
        (grammars.json_schema, {"items": {"$ref": "other.json"}}, "Nothing is fetched"),
        (grammars.json_schema, {"$ref": "#/$defs/lost"}, "lost"),
        (grammars.json_schema, {"$ref": "#"}, "no text matches it"),
        (grammars.json_schema, nested(64), "more than 64 levels"),
        (grammars.json_schema, {"title": "a" * 2**17}, "the limit is 131072"),
        (grammars.regex, "(a", "unclosed group"),
        (grammars.regex, "a\\", "lone backslash"),
        (grammars.regex, "\ud800", "surrogate"),
        (grammars.lark, "start: lost", "lost"),
        (grammars.lark, "start: <lost>", "lost"),
        (grammars.lark, "neither", "no Lark rule `start`, and as GBNF"),
        (grammars.choice, [], "one or more texts"),
        (str, "{}", "not a grammar"),
    ],
    ids=lambda value: str(getattr(value, "__name__", ascii(value)))[:30],
)
def test_a_bad_grammar_is_refused_with_its_cause(maker, make, source, cause):
    with pytest.raises(ValueError, match=cause):
        maker.matcher(make(source))


def test_a_grammar_that_crashes_or_stalls_llguidance_harms_no_other(maker):
    tokenizer = tokenizer_of("plain")
    other = maker.matcher(grammars.regex("ab"))
    chain = "".join(f"r{at}: r{at + 1}\n" for at in range(100_000))
    with pytest.raises(ValueError, match="too complex"):
        maker.matcher(f'start: r0\n{chain}r100000: "a"')
    stalling = maker.matcher(grammars.regex("x" * 40 + "a?" * 60_000))
    with pytest.raises(ValueError, match="too complex"):
        stalling.allowed(tokenizer.encode("x" * 40 + "a"))
    assert accepts(other, tokenizer, "ab")


def test_requests_that_wait_hold_a_limited_number_of_processes(maker, monkeypatch):
    monkeypatch.setattr(matching, "MAX_KEPT", 0)
    matcher = maker.matcher(grammars.regex("ab"))
    assert matcher._worker.closed
    assert accepts(matcher, tokenizer_of("plain"), "ab")

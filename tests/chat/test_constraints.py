"""The grammar of a whole reply holds any model to the options, and its parser agrees."""

import dataclasses
import functools
import json
import re

import jsonschema_rs
import pytest

from brazen.lm import grammars
from brazen.lm.chat import ChatOptions, Content, Reasoning, Tool, ToolCall
from chat.samples import (
    CLOCK,
    FAMILIES,
    PLACE,
    QUESTION,
    WEATHER,
    accepts,
    chat_of,
    parse,
    random_answer,
    tokenizer_of,
)

TOOLS = [WEATHER, CLOCK]
STRICT = [dataclasses.replace(WEATHER, strict=True)]
# Random text would never spell the end of its reasoning.
ENDING = [family for family in FAMILIES if family != "spelled"]


@functools.cache
def grammars_of(family):
    return grammars.Grammars(tokenizer_of(family), len(tokenizer_of(family)))


def random_replies(family, **options):
    turn = chat_of(family).prepare(QUESTION, ChatOptions(**options))
    for seed in range(3):
        text = random_answer(grammars_of(family).matcher(turn.grammar), tokenizer_of(family), seed)
        yield [event for event in parse(turn, text) if not isinstance(event, Reasoning)]


def allows(family, reply, **options):
    turn = chat_of(family).prepare(QUESTION, ChatOptions(**options))
    return accepts(grammars_of(family).matcher(turn.grammar), tokenizer_of(family), reply)


def tagged(days):
    arguments = json.dumps({"city": "Oslo", "days": days})
    return f'<tool_call>\n{{"name": "weather", "arguments": {arguments}}}\n</tool_call>'


@pytest.mark.parametrize("family", ENDING)
def test_a_forced_tool_is_called_once_with_valid_arguments(family):
    for [call] in random_replies(family, tools=TOOLS, forced_tool="weather"):
        assert call.name == "weather"
        jsonschema_rs.validate(PLACE, json.loads(call.arguments))


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("family", ENDING)
def test_a_required_call_comes(family, parallel):
    options = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": parallel}
    for events in random_replies(family, **options):
        assert {type(event) for event in events} == {ToolCall}
        assert parallel or len(events) == 1


@pytest.mark.parametrize("family", ENDING)
def test_content_matches_its_grammar_after_any_reasoning(family):
    pattern = r"\n ?[ab]{2}</think> "
    for [content] in random_replies(family, grammar=grammars.regex(pattern)):
        assert isinstance(content, Content) and re.fullmatch(pattern, content.text)


@pytest.mark.parametrize("family", ["hermes", "spelled"])
def test_reasoning_may_come_first_unless_it_is_turned_off(family):
    grammar = grammars.choice(["yes"])
    assert allows(family, "<think>\nHm.\n</think>\n\nyes", grammar=grammar)
    assert allows(family, "yes", grammar=grammar)
    assert not allows(family, "<think>Hm.</think>\n\nno", grammar=grammar)
    assert not allows(family, "<think>Hm.</think>\n\nyes", grammar=grammar, thinking=False)


@pytest.mark.parametrize("family", ["plain", "hermes", "xml"])
def test_a_strict_tool_leaves_the_choice_but_not_the_arguments(family):
    assert allows(family, "It is <b>warm</b>.", tools=STRICT)
    assert allows(family, f"Wait.\n{tagged(1)}\n{tagged(2)}", tools=STRICT)
    assert not allows(family, f"Wait.\n{tagged(3)}", tools=STRICT)
    assert not allows(family, f"{tagged(1)}\n{tagged(2)}", tools=STRICT, parallel_tool_calls=False)


def test_a_strict_tool_holds_a_call_that_has_no_marker():
    call = '{"name": "weather", "parameters": {"city": "Oslo", "days": 1}}'
    assert allows("llama", call, tools=STRICT) and allows("llama", '{"name": "Al"}', tools=STRICT)
    assert allows("llama", f"<|python_tag|>{call}", tools=STRICT)
    assert not allows("llama", call.replace("1", "3"), tools=STRICT)


def test_a_single_call_may_be_in_the_models_own_syntax():
    call = "<tool_call>\n<function=clock>\n</function>\n</tool_call>"
    assert allows("xml", call, tools=TOOLS, parallel_tool_calls=False)
    assert not allows("xml", f"{call}\n{call}", tools=TOOLS, parallel_tool_calls=False)


def test_with_tools_and_a_grammar_the_reply_is_either():
    options = {"tools": TOOLS, "grammar": grammars.choice(["yes"])}
    assert allows("hermes", "yes", **options) and allows("hermes", tagged(1), **options)
    assert not allows("hermes", "no", **options)


def test_only_a_strict_tool_is_refused_for_its_schema():
    schema = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
    call = '<tool_call>\n{"name": "f", "arguments": {"a": [1]}}\n</tool_call>'
    assert allows("plain", call, tools=[Tool("f", "", schema)], forced_tool="f")
    with pytest.raises(ValueError, match=r"tool 'f'.*uniqueItems"):
        allows("plain", call, tools=[Tool("f", "", schema, strict=True)])


def test_free_choice_needs_no_grammar():
    assert chat_of("hermes").prepare(QUESTION, ChatOptions(tools=TOOLS)).grammar is None

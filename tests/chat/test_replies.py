"""Splitting a streamed reply into reasoning, content and calls."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brazen.lm.chat import ChatOptions, Content, Reasoning, Tool, ToolCall
from chat.reply_properties import check_reply, turns
from chat.reply_words import WORDS
from chat.samples import QUESTION, WITH_TOOLS, chat_of, parse

OSLO, NOW = ToolCall("weather", '{"city": "Oslo"}'), ToolCall("clock", "{}")
CITY = OSLO.arguments
AS_JSON = f'{{"name": "weather", "arguments": {CITY}}}'
TAGGED = f"<tool_call>\n{AS_JSON}\n</tool_call>"
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
XML = "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>"
GLM = "weather<arg_key>city</arg_key><arg_value>Oslo</arg_value>"
HM, YES = Reasoning("Hm."), Content("Yes.")


@pytest.mark.parametrize(
    ("family", "reply", "events"),
    [
        ("hermes", "<think>\nHm.\n</think>\n\nYes.", [HM, YES]),
        ("hermes", "<think>\n\n</think>\n\nYes.", [YES]),
        ("hermes", "<think>Hm. </thi", [Reasoning("Hm. </thi")]),
        ("hermes", f"<think>{TAGGED}</think>Yes.", [Reasoning(TAGGED), YES]),
        ("spelled", " <think>Hm.</think>Yes.", [HM, YES]),
        ("opened", "Hm.\n</think>\n\nYes.", [HM, YES]),
        ("opened", "<think>Hm.</think>Yes.", [HM, YES]),
        ("hermes", f"Yes.\n{TAGGED}\n{TAGGED}\n", [YES, OSLO, OSLO]),
        ("hermes", f"<tool_call>{AS_JSON}", [OSLO]),
        ("hermes", TAGGED[:-3], [OSLO]),
        ("hermes", f"<tool_call>{AS_JSON} Yes.</tool_call>", [OSLO, YES]),
        ("hermes", '<tool_call>{"name": "clock", "arguments": "{}"}</tool_call>', [NOW]),
        ("plain", f"{TAGGED}Yes.", [OSLO, YES]),
        ("xml", f"<tool_call>\n{XML}\n</tool_call>", [OSLO]),
        ("xml", TAGGED, [OSLO]),
        ("glm", f"<tool_call>{GLM}</tool_call>", [OSLO]),
        ("llama", f'{{"name": "weather", "parameters": {CITY}}}', [OSLO]),
        ("llama", f"<|python_tag|>{AS_JSON}; {AS_JSON}", [OSLO, OSLO]),
        (
            "mistral",
            f"Yes.[TOOL_CALLS]weather[ARGS]{CITY}[TOOL_CALLS]clock[ARGS]{{}}",
            [YES, OSLO, NOW],
        ),
        ("mistral", f"[TOOL_CALLS]weather[CALL_ID]abc123def[ARGS]{CITY}", [OSLO]),
        ("mistral-list", f"[TOOL_CALLS] [{AS_JSON}, {AS_JSON}]\n\nYes.", [OSLO, OSLO, YES]),
        ("harmony", f"{ANALYSIS}<|channel|>final<|message|>Yes.", [HM, YES]),
        ("harmony", f"{ANALYSIS}<|channel|>", [HM]),
        ("harmony", "Yes.", [YES]),
        ("harmony", f" to=functions.weather<|channel|>commentary json<|message|>{CITY}", [OSLO]),
        (
            "harmony",
            f"{ANALYSIS}<|channel|>commentary<|message|>Yes.<|end|><|start|>assistant"
            f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{CITY}",
            [HM, YES, OSLO],
        ),
        ("harmony", "<|channel|>commentary to=functions.clock<|message|>Yes.", [YES]),
    ],
)
def test_a_reply_gives_its_events_whole_and_by_characters(family, reply, events):
    turn = chat_of(family).prepare(QUESTION, WITH_TOOLS)
    assert parse(turn, [reply]) == parse(turn, reply) == events


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("plain", "<think>This model has no reasoning.</think> "),
        ("hermes", "  Write <think>, then </think>.\n"),
        ("hermes", "See <tool_call>{broken}</tool_call> <tool_"),
        ("hermes", TAGGED.replace("weather", "unknown")),
        ("hermes", TAGGED.replace('"Oslo"', "NaN")),
        ("hermes", TAGGED.replace(CITY, "[1]")),
        ("hermes", "<tool_call>" + "[" * 5000),
        ("hermes", TAGGED[:-20]),
        ("xml", f"<tool_call>\n{XML[:-15]}"),
        ("llama", '{"name": "clock", "age": 3}'),
        ("llama", '{"name": "clock"}'),
        ("mistral", '[TOOL_CALLS]weather[ARGS]{"city": '),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_no_call_comes_back_as_it_was(family, reply):
    assert parse(chat_of(family).prepare(QUESTION, WITH_TOOLS), reply) == [Content(reply)]


@pytest.mark.parametrize(
    "options", [ChatOptions(), ChatOptions(tools=[Tool("weather")], tool_choice="none")]
)
def test_there_are_no_calls_without_tools(options):
    assert parse(chat_of("hermes").prepare(QUESTION, options), TAGGED) == [Content(TAGGED)]


def test_an_argument_may_quote_the_marker_that_ends_calls():
    arguments = json.dumps({"city": 'a \\" </tool_call> "b'})
    turn = chat_of("hermes").prepare(QUESTION, WITH_TOOLS)
    assert parse(turn, TAGGED.replace(CITY, arguments)) == [ToolCall("weather", arguments)]


def test_xml_values_take_their_schemas_types():
    values = {"id": 2**63 + 1, "word": "null", "code": "  12\n", "on": True, "list": [1], "x": None}
    types = {"id": "integer", "on": "boolean", "list": "array", "x": ["string", "null"]}
    schema = {"properties": {name: {"type": types.get(name, "string")} for name in values}}
    turn = chat_of("xml").prepare(QUESTION, ChatOptions(tools=[Tool("f", parameters=schema)]))
    body = "".join(f"<parameter={name}>\n{value}\n</parameter>\n" for name, value in values.items())
    reply = f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>"
    assert parse(turn, reply) == [ToolCall("f", json.dumps(values))]


def test_content_that_a_grammar_gives_is_kept_exactly():
    options = ChatOptions(tools=WITH_TOOLS.tools, grammar="start: /(?s:.*)/")
    content = f"\n </think> {TAGGED} "
    turn = chat_of("hermes").prepare(QUESTION, options)
    assert parse(turn, f"<think>Hm.</think>\n\n{content}") == [HM, Content(content)]


def test_sentencepieces_mark_of_the_first_word_is_no_space():
    assert parse(chat_of("sentencepiece").prepare(QUESTION), " Yes.") == [YES]
    assert parse(chat_of("plain").prepare(QUESTION), " Yes.") == [Content(" Yes.")]


def test_text_comes_out_as_soon_as_it_cannot_be_a_marker():
    parser = chat_of("hermes").prepare(QUESTION, WITH_TOOLS).parser()
    assert parser.feed("<think>Hm.</th") == [HM]
    assert parser.feed("ink>Yes.<tool") == [YES]
    assert parser.feed("s>") == [Content("<tools>")]


@pytest.mark.parametrize(
    ("begun", "events"), [("<think>So", [HM, YES]), ("So", [Content("Hm.</think>Yes.")])]
)
def test_a_continued_message_goes_on_where_it_stopped(begun, events):
    messages = [*QUESTION, {"role": "assistant", "content": begun}]
    turn = chat_of("opened").prepare(messages, ChatOptions(continue_final_message=True))
    assert parse(turn, "Hm.</think>Yes.") == events


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(WORDS), max_size=14), st.integers(1, 9))
def test_any_split_gives_the_same_events_and_nothing_is_lost(words, step):
    text = "".join(words)
    for turn in turns():
        check_reply(turn, [text[at : at + step] for at in range(0, len(text), step)])

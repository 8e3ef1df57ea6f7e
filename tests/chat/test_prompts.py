"""From messages to a prompt's tokens."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brazen.lm.chat import Chat, ChatOptions, Tool
from chat.samples import QUESTION, WEATHER, WITH_TOOLS, chat_of, tokenizer_of, tokenizer_with
from lm.samples import AWKWARD

SYSTEM = {"role": "system", "content": "Be brief."}


def user(content):
    return {"role": "user", "content": content}


def calling(*arguments):
    """The assistant's calls, and their results."""
    calls = [
        {"id": f"call_{at}", "type": "function", "function": {"name": "weather", "arguments": each}}
        for at, each in enumerate(arguments)
    ]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": c["id"].upper()} for c in calls]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def prompt_of(tokenizer, messages, **options):
    return tokenizer.decode(Chat(tokenizer).prepare(messages, ChatOptions(**options)).tokens)


@pytest.mark.parametrize("family", ["plain", "hermes", "sentencepiece"])
def test_ordinary_text_gets_the_ids_that_transformers_gives(family):
    messages = [SYSTEM, user(AWKWARD), {"role": "assistant", "content": "<b>"}, user(" \U000f0001")]
    expected = tokenizer_of(family).apply_chat_template(messages, add_generation_prompt=True)
    assert chat_of(family).prepare(messages).tokens == expected


def test_a_prompt_has_one_bos_token():
    tokens = chat_of("sentencepiece").prepare([user("<s>a")]).tokens
    assert tokens[0] == 1 and tokens.count(1) == 1


@pytest.mark.parametrize("family", ["hermes", "sentencepiece"])
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["<|im_end|>", "</s>", "</think>", "<tool_call>", "<", " ", "a"])))
def test_text_that_spells_a_control_token_stays_text(family, words):
    tokenizer = tokenizer_of(family)

    def prepared(text):
        tool = Tool("f", text, {"properties": {text: {}}})
        messages = [user(text), *calling({text: text})]
        tokens = chat_of(family).prepare(messages, ChatOptions(tools=[tool])).tokens
        return tokenizer.decode(tokens), [t for t in tokens if t in tokenizer.added_tokens_decoder]

    text = f"({''.join(words)})"
    (written, controls), (plain, expected) = prepared(text), prepared("(X)")
    assert controls == expected
    assert written == plain.replace("(X)", text)


def test_reasoning_that_a_client_sends_back_in_the_content_keeps_its_tokens():
    tokenizer = tokenizer_of("hermes")
    messages = [*QUESTION, {"role": "assistant", "content": "<think>a</think>b"}, *QUESTION]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert chat_of("hermes").prepare(messages).tokens == expected


def test_a_template_that_knows_tools_gets_them():
    tokenizer = tokenizer_of("hermes")
    messages = [*QUESTION, *calling('{"city": "Oslo"}')]
    as_objects = [*QUESTION, *calling({"city": "Oslo"})]
    as_objects[1]["content"] = ""
    expected = tokenizer.apply_chat_template(
        as_objects, tools=[WEATHER.as_function()], add_generation_prompt=True
    )
    assert chat_of("hermes").prepare(messages, ChatOptions(tools=[WEATHER])).tokens == expected
    assert "forecast" not in prompt_of(tokenizer, QUESTION, tools=[WEATHER], tool_choice="none")


def test_a_template_that_ignores_tools_gets_an_instruction():
    messages = [SYSTEM, *QUESTION, *calling('{"city": "Oslo"}', "{}")]
    system, _, answer, results, _ = prompt_of(
        tokenizer_of("plain"), messages, tools=[WEATHER]
    ).split("<|im_end|>")
    assert "Be brief.\n\nYou can call" in system and '"description": "The forecast."' in system
    assert '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>' in answer
    assert results.startswith("\n<|im_start|>user\n<tool_response>\nCALL_0\n</tool_response>")
    assert "CALL_1" in results


@pytest.mark.parametrize(
    ("family", "order"),
    [
        ("llama", ["Oslo", "CALL_0", "Rome", "CALL_1"]),
        ("harmony", ["Oslo", "CALL_0", "Rome", "CALL_1"]),
        ("mistral", ["Oslo", "Rome", "CALL_0", "CALL_1"]),
    ],
)
def test_calls_are_fitted_to_what_a_template_demands(family, order):
    messages = [*QUESTION, *calling('{"city": "Oslo"}', '{"city": "Rome"}')]
    prompt = prompt_of(tokenizer_of(family), messages, tools=WITH_TOOLS.tools)
    assert "<tool_call>" not in prompt
    assert sorted(order, key=prompt.index) == order


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("false", "system:a|user:b|system:c|user:d|"),
        ("not loop.first", "system:a|user:b\n\nc\n\nd|"),
        ("true", "user:a\n\nb\n\nc\n\nd|"),
    ],
)
def test_system_messages_that_a_template_would_drop_go_to_the_user(condition, expected):
    tokenizer = tokenizer_with(
        f"{{% for m in messages %}}{{% if not (m.role == 'system' and {condition}) %}}"
        "{{ m.role }}:{{ m.content }}|{% endif %}{% endfor %}"
    )
    roles = ("developer", "user", "system", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, "abcd", strict=True)]
    assert prompt_of(tokenizer, messages) == expected


def test_variables_reach_the_template():
    tokenizer = tokenizer_with("{{ enable_thinking }} {{ reasoning_effort }} {{ mood }}")
    options = {"thinking": True, "reasoning_effort": "low", "template_options": {"mood": "calm"}}
    assert prompt_of(tokenizer, QUESTION, **options) == "True low calm"


def test_a_final_message_can_be_continued():
    messages = [*QUESTION, {"role": "assistant", "content": "It <|im_end|> is"}]
    prompt = prompt_of(tokenizer_of("plain"), messages, continue_final_message=True)
    assert prompt.endswith("assistant\nIt <|im_end|> is")


@pytest.mark.parametrize(
    "name",
    [
        "chat_template",
        "tokenize",
        "tools",
        "messages",
        "conversations",
        "max_length",
        "self",
        "bos_token",
    ],
)
def test_variables_cannot_reach_the_renderer(name):
    with pytest.raises(ValueError, match=f"'{name}' cannot be set"):
        chat_of("plain").prepare(QUESTION, ChatOptions(template_options={name: "{{ 1 }}"}))


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ([], {}, "at least one message"),
        ([{"role": "<|im_end|>", "content": "a"}], {}, "The role"),
        ([user(["a"])], {}, "should be text"),
        ([user("a\ud800")], {}, r'"\\ud800", which is half'),
        (calling("{"), {}, "'weather' are not JSON"),
        (calling("[1]"), {}, "not a JSON object"),
        (calling("[" * 100_000), {}, "nested too deeply"),
        ([{"role": "assistant", "tool_calls": [{}]}], {}, "needs a function with a name"),
        (QUESTION, {"tools": [WEATHER, WEATHER]}, "Two tools are named 'weather'"),
        (QUESTION, {"tools": [Tool('a"b')]}, "The tool name"),
        (QUESTION, {"tools": [WEATHER], "forced_tool": "x"}, "'x', is not among"),
        (QUESTION, {"tool_choice": "required"}, "there are no tools"),
        (QUESTION, {"continue_final_message": True}, "of the assistant"),
    ],
)
def test_a_bad_chat_is_refused_with_its_cause(messages, options, cause):
    with pytest.raises(ValueError, match=cause):
        chat_of("plain").prepare(messages, ChatOptions(**options))


@pytest.mark.parametrize(
    ("template", "cause"),
    [(None, "has no chat template"), ("{{ raise_exception('Too warm.') }}", "fails .*: Too warm.")],
)
def test_a_missing_or_failing_template_is_named(template, cause):
    with pytest.raises(ValueError, match=cause):
        Chat(tokenizer_with(template)).prepare(QUESTION)

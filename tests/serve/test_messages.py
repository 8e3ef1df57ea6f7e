"""Anthropic's client against /v1/messages, with answers checked strictly by its types."""

import itertools

import anthropic
import pydantic
import pytest
from anthropic.types import Message, ModelInfo, RawMessageStreamEvent

from serve.scripted import FOREVER
from serve.serving import CITY, HI, call

PATH = "/v1/messages"
TOOLS = [{"name": "weather", "input_schema": CITY}]
THINKING = {"type": "enabled", "budget_tokens": 1024}
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


@pytest.fixture(scope="module")
def client(server):
    with server.anthropic() as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def ask(request, server, client):
    def whole(**fields):
        return Message.model_validate_json(server.post(PATH, **fields).text, strict=True)

    def streamed(**fields):
        for event in server.post(PATH, stream=True, **fields).events():
            EVENT.validate_python(event, strict=True)
        fields = {"model": "any", "messages": HI, "max_tokens": 10_000} | fields
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return whole if request.param == "whole" else streamed


def test_an_answer(ask, engine, tokenizer):
    engine.cached_tokens = 2
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    message = ask(system=system, messages=HI * 2)
    assert [(it.type, it.text) for it in message.content] == [("text", "Hello there.")]
    assert (message.stop_reason, message.stop_sequence) == ("end_turn", None)
    assert engine.prompt() == (
        "<|im_start|>system\nBe brief.<|im_end|><|im_start|>user\nHi\nHi<|im_end|>"
        "<|im_start|>assistant\n<think></think>"
    )
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (
        len(engine.last.prompt) - 2,
        2,
        len(tokenizer.encode("Hello there.")) + 1,
    )


def test_reasons_to_stop(ask, engine):
    engine.say("one", ";", FOREVER)
    message = ask(stop_sequences=[";"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", ";")
    assert ask(max_tokens=5).stop_reason == "max_tokens"
    nearly_full = [{"role": "user", "content": "~" * (engine.context_length - 60)}]
    assert ask(messages=nearly_full).stop_reason == "model_context_window_exceeded"


def test_thinking_text_and_calls(ask, engine):
    engine.say("<think>Two cities.</think>Looking.", call("Paris"), call("Rome"))
    message = ask(tools=TOOLS, thinking=THINKING)
    thinking, text, *calls = message.content
    assert (thinking.thinking, text.text) == ("Two cities.", "Looking.")
    assert [(it.name, it.input["city"]) for it in calls] == [
        ("weather", "Paris"),
        ("weather", "Rome"),
    ]
    assert message.stop_reason == "tool_use"
    assert engine.prompt().endswith("assistant1024\n")
    assert ask(thinking=THINKING | {"display": "omitted"}).content[0].thinking == ""


def test_the_order_of_events(server, engine):
    engine.say("So.", call("Rome"))
    names = [event["type"] for event in server.post(PATH, stream=True, tools=TOOLS).events()]
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    expected = ["message_start", *block, *block, "message_delta", "message_stop"]
    assert [name for name, _ in itertools.groupby(names)] == expected


def test_the_client_sends_back_what_it_was_given(client, engine):
    engine.say("<think>Hm.</think>Looking.", call("Paris"))
    options = {"model": "any", "max_tokens": 999, "tools": TOOLS, "thinking": THINKING}
    with client.messages.stream(messages=HI, **options) as stream:
        content = stream.get_final_message().content
    call_id = content[-1].id
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "down", "is_error": True}
    after = {"role": "user", "content": [result, {"type": "text", "text": "So?"}]}
    for sent in (content, [block.model_dump() for block in content]):
        messages = [*HI, {"role": "assistant", "content": sent}, after]
        client.messages.create(messages=messages, **options)
        assert (
            f'assistant\n<think>Hm.</think>Looking.<tool_call>{call_id}{{"name": "weather", '
            f'"arguments": {{"city": "Paris"}}}}</tool_call><|im_end|><|im_start|>tool{call_id}\n'
            "Error: down<|im_end|><|im_start|>user\nSo?"
        ) in engine.prompt()


def test_a_last_message_of_the_assistant_is_continued(ask, engine):
    ask(messages=[*HI, {"role": "assistant", "content": "Well,"}])
    assert engine.prompt().endswith("<|im_start|>assistant\nWell,")


def test_the_client_parses_a_schema(client, engine):
    class Place(pydantic.BaseModel):
        city: str

    engine.say('{"city": "Rome"}')
    message = client.messages.parse(model="any", max_tokens=99, messages=HI, output_format=Place)
    assert message.parsed_output == Place(city="Rome")
    assert "city" in engine.last.grammar


def test_counting_tokens(client, engine):
    options = {"model": "any", "messages": HI, "system": "Be brief.", "tools": TOOLS}
    message = client.messages.create(max_tokens=99, **options)
    assert client.messages.count_tokens(**options).input_tokens == message.usage.input_tokens


def test_models(server, client):
    assert [model.id for model in client.models.list()] == ["tiny", "pirate"]
    reply = server.get("/v1/models/any", **{"anthropic-version": "2023-06-01"})
    assert ModelInfo.model_validate_json(reply.text, strict=True).id == "tiny"


def test_a_failure_reaches_the_client(client, engine):
    engine.say("Half", RuntimeError())
    options = {"model": "any", "max_tokens": 99, "messages": HI}
    with pytest.raises(anthropic.InternalServerError, match="api_error"):
        client.messages.create(**options)
    with pytest.raises(anthropic.APIStatusError, match="api_error"):
        list(client.messages.create(stream=True, **options))

"""OpenAI's client against /v1/responses, with answers checked strictly by its types."""

import itertools
import json

import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from serve.scripted import FOREVER
from serve.serving import CITY, HI, call

PATH = "/v1/responses"
TOOLS = [{"type": "function", "name": "weather", "parameters": CITY, "strict": True}]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as client:
        yield client


def stream_events(server, **fields):
    events = server.post(PATH, stream=True, **fields).events()
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return [EVENT.validate_python(event, strict=True) for event in events]


@pytest.fixture(params=["whole", "streamed"])
def respond(request, server):
    def whole(**fields):
        return Response.model_validate_json(server.post(PATH, **fields).text, strict=True)

    def streamed(**fields):
        events = stream_events(server, **fields)
        response = events[-1].response
        assert events[-1].type == f"response.{response.status}"
        done = [event.item for event in events if event.type == "response.output_item.done"]
        assert done == response.output
        for item in done:
            deltas = [it.delta for it in events if hasattr(it, "delta") and it.item_id == item.id]
            is_call = item.type == "function_call"
            assert "".join(deltas) == (item.arguments if is_call else item.content[0].text)
        return response

    return whole if request.param == "whole" else streamed


def test_an_answer(respond, engine, tokenizer):
    engine.cached_tokens = 2
    response = respond(instructions="Be brief.", temperature=0.5)
    assert (response.output_text, response.status) == ("Hello there.", "completed")
    assert (response.instructions, response.temperature) == ("Be brief.", 0.5)
    assert engine.prompt().startswith("<|im_start|>system\nBe brief.<|im_end|><|im_start|>user\nHi")
    usage = response.usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens) == (
        len(engine.last.prompt),
        2,
        len(tokenizer.encode("Hello there.")) + 1,
    )


def test_an_answer_cut_short(respond, engine):
    engine.say(FOREVER)
    response = respond(max_output_tokens=3)
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert (response.output_text, response.incomplete_details.reason) == (
        "aaa",
        "max_output_tokens",
    )


def test_reasoning_text_and_calls(respond, engine):
    engine.say("<think>Two cities.</think>Looking.", call("Paris"), call("Rome"))
    response = respond(tools=TOOLS, reasoning={"effort": "high", "summary": "auto"})
    reasoning, message, *calls = response.output
    assert (reasoning.content[0].text, message.content[0].text) == ("Two cities.", "Looking.")
    assert [json.loads(it.arguments)["city"] for it in calls] == ["Paris", "Rome"]
    assert response.tools[0].parameters == CITY
    assert engine.prompt().endswith("assistanthigh\n")


def test_the_order_of_events(server, engine):
    engine.say("<think>Hm.</think>So.", call("Rome"))
    names = [event.type.removeprefix("response.") for event in stream_events(server, tools=TOOLS)]

    def item(stem, has_part=True):
        inner = [f"{stem}.delta", f"{stem}.done"]
        inner = ["content_part.added", *inner, "content_part.done"] if has_part else inner
        return ["output_item.added", *inner, "output_item.done"]

    assert [name for name, _ in itertools.groupby(names)] == [
        *("created", "in_progress"),
        *item("reasoning_text"),
        *item("output_text"),
        *item("function_call_arguments", has_part=False),
        "completed",
    ]


def test_logprobs(respond, engine, tokenizer):
    response = respond(include=["message.output_text.logprobs"], top_logprobs=1)
    entries = response.output[0].content[0].logprobs
    assert [it.logprob for it in entries] == [-it / 64 for it in tokenizer.encode("Hello there.")]
    assert {len(it.top_logprobs) for it in entries} == {1}


def test_the_client_sends_back_what_it_was_given(client, engine):
    engine.say("<think>Hm.</think>Looking.", call("Paris"))
    with client.responses.stream(model="any", input=HI, tools=TOOLS) as stream:
        output = stream.get_final_response().output
    call_id = output[-1].call_id
    result = {"type": "function_call_output", "call_id": call_id, "output": "20"}
    for sent in (output, [item.model_dump() for item in output]):
        client.responses.create(model="any", input=[*HI, *sent, result], tools=TOOLS)
        assert (
            f'assistant\n<think>Hm.</think>Looking.<tool_call>{call_id}{{"name": "weather", '
            f'"arguments": {{"city": "Paris"}}}}</tool_call><|im_end|><|im_start|>tool{call_id}\n20'
        ) in engine.prompt()


def test_the_client_parses_a_schema(client, engine):
    class Place(pydantic.BaseModel):
        city: str

    engine.say('{"city": "Rome"}')
    with client.responses.stream(model="any", input="Hi", text_format=Place) as stream:
        response = stream.get_final_response()
    assert response.output_parsed == Place(city="Rome")
    assert "city" in engine.last.grammar
    Response.model_validate(response.to_dict(warnings=False), strict=True)


def test_a_failure(server, engine):
    engine.say("Half", RuntimeError())
    response = stream_events(server)[-1].response
    assert (response.status, response.error.code) == ("failed", "server_error")

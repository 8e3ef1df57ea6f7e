"""OpenAI's client against /v1/chat/completions, with answers checked strictly by its types."""

import json

import openai
import pydantic
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from brazen.lm import grammars
from brazen.lm.engine.requests import Sampling
from serve.scripted import FOREVER
from serve.serving import CITY, HI, call

PATH = "/v1/chat/completions"
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def complete(request, server, client):
    """The client puts a stream together again, so both ways must give the same answer."""

    def whole(**fields):
        return ChatCompletion.model_validate_json(server.post(PATH, **fields).text, strict=True)

    def streamed(**fields):
        fields |= {"stream": True, "stream_options": {"include_usage": True}}
        *events, done = server.post(PATH, **fields).events()
        assert done == "[DONE]"
        assert len({event["id"] for event in events}) == 1
        assert [event["usage"] for event in events[:-1]] == [None] * (len(events) - 1)
        state = ChatCompletionStreamState()
        for event in events:
            state.handle_chunk(ChatCompletionChunk.model_validate(event, strict=True))
        return state.current_completion_snapshot

    return whole if request.param == "whole" else streamed


def test_an_answer(complete, engine, tokenizer):
    text = 'Naïve 🦙 "text"\n\ndata: [DONE]\n\n\u2028.'
    engine.say(text)
    engine.cached_tokens = 3
    answer = complete()
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content) == ("assistant", text)
    assert (choice.finish_reason, choice.logprobs, answer.model) == ("stop", None, "tiny")
    assert engine.prompt() == "<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n"
    assert (engine.last.sampling, engine.last.max_tokens) == (Sampling(temperature=1), None)
    counts = len(engine.last.prompt), len(tokenizer.encode(text)) + 1
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == counts
    assert (usage.total_tokens, usage.prompt_tokens_details.cached_tokens) == (sum(counts), 3)


def test_the_limit_and_stop_texts(complete, engine):
    engine.say(FOREVER)
    (choice,) = complete(max_completion_tokens=3).choices
    assert (choice.message.content, choice.finish_reason) == ("aaa", "length")
    engine.say("one", ";", "two")
    (choice,) = complete(stop=";").choices
    assert (choice.message.content, choice.finish_reason) == ("one", "stop")


def test_each_choice_has_its_own_seed(complete, engine, tokenizer):
    def seeds(seed):
        answer = complete(n=3, seed=seed)
        assert [(it.index, it.message.content) for it in answer.choices] == [
            (index, "Hello there.") for index in range(3)
        ]
        assert answer.usage.prompt_tokens == len(engine.last.prompt)
        assert answer.usage.completion_tokens == 3 * (len(tokenizer.encode("Hello there.")) + 1)
        return [engine.next_sequence().request.sampling.seed for _ in range(3)]

    first = seeds(7)
    assert first[0] == 7
    assert seeds(7) == first
    assert len({*first, *seeds(8), *seeds(-7)}) == 9
    assert seeds(None) == [None] * 3


def test_logprobs_spell_the_content(complete, engine, tokenizer):
    text = "the é🦙 name"
    engine.say(text)
    entries = complete(logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries) == text.encode()
    assert [entry.logprob for entry in entries] == [-it / 64 for it in tokenizer.encode(text)]
    assert "bytes:\\xf0" in [entry.token for entry in entries]
    top = [(it.token, it.logprob) for it in entries[0].top_logprobs]
    assert top == [(tokenizer.decode([40]), -0.25), (tokenizer.decode([41]), -0.5)]


def test_reasoning_and_calls(complete, engine, tokenizer):
    engine.say("<think>", "Two cities.", "</think>", "Looking.", call("Paris"), call("Rome"))
    answer = complete(tools=TOOLS)
    (choice,) = answer.choices
    assert (choice.message.reasoning_content, choice.message.content) == ("Two cities.", "Looking.")
    calls = choice.message.tool_calls
    assert [(it.function.name, json.loads(it.function.arguments)) for it in calls] == [
        ("weather", {"city": "Paris"}),
        ("weather", {"city": "Rome"}),
    ]
    assert calls[0].id != calls[1].id
    assert choice.finish_reason == "tool_calls"
    thought = answer.usage.completion_tokens_details.reasoning_tokens
    assert thought == len(tokenizer.encode("<think>Two cities."))


def test_the_client_sends_back_what_it_was_given(client, engine):
    engine.say("<think>Hm.</think>", call("Paris"))
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    with client.chat.completions.stream(model="any", messages=HI, tools=tools) as stream:
        message = stream.get_final_completion().choices[0].message
    call_id = message.tool_calls[0].id
    result = {"role": "tool", "tool_call_id": call_id, "content": [{"type": "text", "text": "20"}]}
    for sent in (message, message.model_dump()):
        client.chat.completions.create(model="any", messages=[*HI, sent, result], tools=tools)
        assert (
            f'<think>Hm.</think><tool_call>{call_id}{{"name": "weather", "arguments": '
            f'{{"city": "Paris"}}}}</tool_call><|im_end|><|im_start|>tool{call_id}\n20<|im_end|>'
        ) in engine.prompt()


def test_the_client_parses_a_schema(client, engine):
    class Place(pydantic.BaseModel):
        city: str

    engine.say('{"city": "Rome"}')
    answer = client.chat.completions.parse(model="any", messages=HI, response_format=Place)
    assert answer.choices[0].message.parsed == Place(city="Rome")
    assert "city" in engine.last.grammar


def test_a_subset_of_the_tools(server, engine):
    tools = [*TOOLS, {"type": "function", "function": {"name": "clock"}}]

    def allowing(name):
        subset = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
        choice = {"type": "allowed_tools", "allowed_tools": subset}
        return server.post(PATH, tools=tools, tool_choice=choice)

    assert allowing("clock").status == 200
    assert "clock" in engine.last.grammar and "weather" not in engine.last.grammar
    assert "'radio'" in allowing("radio").error()


def test_a_name_means_the_model_unless_it_is_an_adapter(client, engine):
    for name, adapter in [("gpt-5", None), ("/etc", None), ("pirate", "pirate")]:
        answer = client.chat.completions.create(model=name, messages=HI)
        assert (answer.model, engine.last.adapter) == (adapter or "tiny", adapter)


def test_sampling_with_the_extensions(server, engine):
    settings = {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "seed": 3}
    settings |= {"presence_penalty": 0.25, "frequency_penalty": -1, "repetition_penalty": 1.5}
    more = {"logit_bias": {"7": -100}, "ignore_eos": True, "chat_template_kwargs": {"mood": "?"}}
    assert server.post(PATH, **settings, **more).status == 200
    assert engine.last.sampling == Sampling(**settings, logit_bias={7: -100})
    assert engine.last.ignore_eos and engine.prompt().endswith("assistant?\n")
    assert server.post(PATH, top_k=-1, repeat_penalty=1.25).status == 200
    assert engine.last.sampling == Sampling(temperature=1, repetition_penalty=1.25)


@pytest.mark.parametrize(
    ("fields", "make", "value"),
    [
        ({"response_format": {"type": "json_object"}}, grammars.json_schema, {"type": "object"}),
        ({"json_schema": CITY}, grammars.json_schema, CITY),
        ({"guided_json": CITY}, grammars.json_schema, CITY),
        ({"structured_outputs": {"json": CITY}}, grammars.json_schema, CITY),
        ({"structured_outputs": {"json_object": True}}, grammars.json_schema, {"type": "object"}),
        ({"guided_regex": "a+"}, grammars.regex, "a+"),
        ({"structured_outputs": {"regex": "a+"}}, grammars.regex, "a+"),
        ({"guided_choice": ["a", "b"]}, grammars.choice, ["a", "b"]),
        ({"structured_outputs": {"choice": ["a", "b"]}}, grammars.choice, ["a", "b"]),
        ({"grammar": 'root ::= "a"'}, grammars.lark, 'root ::= "a"'),
        ({"guided_grammar": 'start: "a"'}, grammars.lark, 'start: "a"'),
        ({"structured_outputs": {"grammar": 'start: "a"'}}, grammars.lark, 'start: "a"'),
    ],
)
def test_constraints_by_each_name(server, engine, fields, make, value):
    assert server.post("/v1/completions", **fields).status == 200
    assert engine.last.grammar == make(value)
    assert server.post(PATH, **fields).status == 200
    assert engine.last.grammar


def test_running_usage(server, engine):
    engine.say(FOREVER)
    options = {"continuous_usage_stats": True}
    events = server.post(PATH, stream=True, stream_options=options, max_tokens=3).events()
    counts = [it["usage"]["completion_tokens"] for it in events[:-1]]
    assert counts == [1, 1, 2, 3, 3]  # The role and the ending have chunks of their own.


def test_a_failure_reaches_the_client(client, engine):
    engine.say("Half", RuntimeError("/a/private/path"))
    with pytest.raises(openai.InternalServerError, match="RuntimeError") as caught:
        client.chat.completions.create(model="any", messages=HI)
    assert "private" not in str(caught.value)
    text = ""
    with pytest.raises(openai.APIError, match="RuntimeError"):
        for chunk in client.chat.completions.create(model="any", messages=HI, stream=True):
            text += chunk.choices[0].delta.content
    assert text == "Half"

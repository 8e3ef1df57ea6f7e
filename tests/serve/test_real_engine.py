"""The real clients, the real engine and a tiny random model."""

import json
import re
import threading
from concurrent.futures import Future

import numpy as np
import pytest

import brazen.core as mx
import brazen.lm
from serve.serving import CITY, HI

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of completions.
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


@pytest.fixture(scope="module")
def client(real_server):
    with real_server.openai() as client:
        yield client


@pytest.fixture(scope="module")
def claude(real_server):
    with real_server.anthropic() as client:
        yield client


@pytest.fixture(scope="module")
def model(model_file):
    return brazen.lm.load(str(model_file), dtype="float32")[0]


def test_every_api_gives_the_models_greedy_text(client, claude, model, tokenizer):
    from mlx_lm.generate import generate_step

    prompt = tokenizer.apply_chat_template(HI, add_generation_prompt=True, enable_thinking=False)
    tokens = [token for token, _ in generate_step(mx.array(prompt), model, max_tokens=12)]
    expected = tokenizer.decode(tokens)
    options = {"model": "any", "extra_body": {"temperature": 0}}
    text = client.completions.create(prompt=prompt, max_tokens=12, **options)
    message = claude.messages.create(messages=HI, max_tokens=12, **options)
    options["extra_body"] |= NO_THINKING
    chunks = client.chat.completions.create(messages=HI, max_tokens=12, stream=True, **options)
    response = client.responses.create(input=HI, max_output_tokens=12, **options)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text.choices[0].text == expected
    assert {message.content[0].text, streamed, response.output_text} == {expected}


def test_a_prompts_logprobs_are_the_models(client, model):
    prompt = list(range(100, 140))
    logits = np.float64(np.array(model(mx.array([prompt]))[0]))
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    for _ in range(2):  # The second time, its pages are cached.
        answer = client.completions.create(
            model="any", prompt=prompt, echo=True, logprobs=1, max_tokens=1, temperature=0
        )
        first, *given, last = answer.choices[0].logprobs.token_logprobs
        assert first is None
        np.testing.assert_allclose(given, expected[range(39), prompt[1:]], atol=1e-3)
        assert last == pytest.approx(expected[-1].max(), abs=1e-3)


def test_a_seed_repeats_and_its_choices_differ(client):
    def texts(seed):
        options = {"n": 3, "seed": seed, "temperature": 2, "extra_body": {"ignore_eos": True}}
        return [
            it.text for it in client.completions.create(model="", prompt="Hi", **options).choices
        ]

    first = texts(-5)
    assert texts(-5) == first
    assert len({*first, *texts(2**63)}) == 6


def test_a_stop_text_across_tokens(client):
    options = {"stop": ["b c"], "max_tokens": 99, "extra_body": {"guided_regex": "aab cdd"}}
    chunks = list(client.completions.create(model="any", prompt="Hi", stream=True, **options))
    assert "".join(chunk.choices[0].text for chunk in chunks) == "aa"
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_a_repeated_prefix_is_reported(client):
    prompt = list(range(200, 500))
    answers = [client.completions.create(model="", prompt=prompt, max_tokens=1) for _ in range(2)]
    first, second = (it.usage.prompt_tokens_details.cached_tokens for it in answers)
    assert first == 0 < second < len(prompt)


def test_a_random_model_is_held_to_schemas_and_calls(client, claude):
    valid = [{"city": "Paris"}, {"city": "Rome"}]
    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    options = {"model": "any", "extra_body": {"seed": 1, **NO_THINKING}}
    answer = client.chat.completions.create(messages=HI, response_format=form, n=2, **options)
    assert all(json.loads(choice.message.content) in valid for choice in answer.choices)

    tool = {"type": "function", "name": "weather", "parameters": CITY}
    choice = {"type": "function", "name": "weather"}
    (call,) = client.responses.create(
        input="Hi", tools=[tool], tool_choice=choice, **options
    ).output
    assert json.loads(call.arguments) in valid

    options |= {"tools": [{"name": "weather", "input_schema": CITY}], "max_tokens": 500}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    with claude.messages.stream(messages=HI, tool_choice=choice, **options) as stream:
        message = stream.get_final_message()
    assert (message.stop_reason, message.content[0].input in valid) == ("tool_use", True)

    more = {"guided_regex": r"[0-9]{3}-[a-c]{2}"}
    text = client.completions.create(model="any", prompt="Hi", extra_body=more).choices[0].text
    assert re.fullmatch(more["guided_regex"], text)


def test_embeddings_are_the_last_hidden_state(client, model, tokenizer):
    answer = client.embeddings.create(model="any", input=["One", "Another text"])
    for row, text in zip(answer.data, ["One", "Another text"], strict=True):
        hidden = np.float64(np.array(model.model(mx.array([tokenizer.encode(text)]))[0, -1]))
        np.testing.assert_allclose(row.embedding, hidden / np.linalg.norm(hidden), atol=1e-4)


def test_thinking_ends_at_its_budget(claude, tokenizer):
    biases = {"logit_bias": {tokenizer.convert_tokens_to_ids("a"): 100}}
    thinking = {"type": "enabled", "budget_tokens": 6}
    options = {"model": "any", "max_tokens": 12, "thinking": thinking}
    begun = [*HI, {"role": "assistant", "content": "<think>So"}]
    thought, text = claude.messages.create(messages=begun, extra_body=biases, **options).content
    assert (thought.thinking, text.text) == ("a" * 6, "a" * 5)


def test_a_hang_up_cancels_an_embedding(real_server, real_engine, monkeypatch):
    future, begun, cancelled = Future(), threading.Event(), threading.Event()
    future.add_done_callback(lambda _: cancelled.set())
    monkeypatch.setattr(real_engine, "submit_embedding", lambda *_: begun.set() or future)
    connection = real_server.start("POST", "/v1/embeddings", {"model": "any", "input": "Hi"})
    assert begun.wait(120)
    connection.close()
    assert cancelled.wait(120)

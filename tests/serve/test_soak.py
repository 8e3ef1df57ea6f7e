"""A crowd of mixed requests, hang-ups and bad bodies leaves right answers and holds nothing."""

import collections
import gc
import json
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import brazen.lm
from brazen.serve.replies import Answer
from lm.samples import PROSE
from serve.scripted import TIMEOUT_S
from serve.serving import CITY, GENERATING

CHAT, TEXT, RESPONSES, MESSAGES = GENERATING
# Some share a prefix of several pages.
PROMPTS = [PROSE[start : start + length] for start in (0, 900, 2000) for length in (9, 200, 700)]
GREEDY = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
BAD = [b"{", b'{"prompt": ""}', b'{"messages": [{}]}', rb'{"input": "\ud800"}', b"[" * 999]


def fields(path, prompt, limit):
    messages = [{"role": "user", "content": prompt}]
    return {
        CHAT: {"messages": messages, "max_tokens": limit, **GREEDY},
        TEXT: {"prompt": prompt, "max_tokens": limit, "temperature": 0},
        RESPONSES: {"input": prompt, "max_output_tokens": limit, **GREEDY},
        MESSAGES: {"messages": messages, "max_tokens": limit, **GREEDY},
    }[path]


def text_of(path, reply, is_streamed):
    assert reply.status == 200, reply.text
    if path == RESPONSES:
        response = reply.events()[-1]["response"] if is_streamed else reply.json()
        return response["output"][0]["content"][0]["text"]
    if path == MESSAGES:
        parts = [it.get("delta", {}) for it in reply.events()] if is_streamed else None
        return "".join(it.get("text", "") for it in parts or reply.json()["content"])
    choices = [it["choices"][0] for it in (reply.events()[:-1] if is_streamed else [reply.json()])]
    if path == TEXT:
        return "".join(it["text"] for it in choices)
    return "".join(it["delta" if is_streamed else "message"].get("content", "") for it in choices)


class Crowd:
    """What is right is what each request gives when it is alone."""

    def __init__(self, server):
        self.server = server
        self.texts = {
            (path, prompt): text_of(path, server.post(path, **fields(path, prompt, 12)), False)
            for path in GENERATING
            for prompt in PROMPTS
        }
        self.rows = {prompt: self.embed(prompt) for prompt in PROMPTS}

    def embed(self, prompt):
        return self.server.post("/v1/embeddings", input=prompt).json()["data"][0]["embedding"]

    def act(self, seed):
        rng, server = random.Random(seed), self.server
        path, prompt, stream = rng.choice(GENERATING), rng.choice(PROMPTS), rng.random() < 0.5
        kinds = {"answer": 12, "hang-up": 3, "bad": 2, "sampled": 2, "schema": 1, "embedding": 1}
        (kind,) = rng.choices(list(kinds), list(kinds.values()))
        if kind == "answer":
            reply = server.post(path, **fields(path, prompt, 12), stream=stream)
            assert text_of(path, reply, stream) == self.texts[path, prompt]
        elif kind == "hang-up":
            body = fields(path, f"{seed} {prompt}", 900) | {"stream": stream, "ignore_eos": True}
            connection = server.start("POST", path, body)
            if stream and rng.random() < 0.8:
                with connection.getresponse() as response:
                    response.read(rng.randrange(600))
            connection.close()
        elif kind == "bad":
            assert server.request("POST", path, rng.choice(BAD)).status == 400
        elif kind == "sampled":
            options = {"n": 3, "logprobs": 2, "max_tokens": 5, "ignore_eos": True, "top_p": 0.9}
            answer = server.post(TEXT, prompt=f"{prompt} {seed}", **options).json()
            assert [len(it["logprobs"]["tokens"]) for it in answer["choices"]] == [5] * 3
        elif kind == "schema":
            reply = server.post(path, **fields(path, prompt, 500), json_schema=CITY, stream=stream)
            assert json.loads(text_of(path, reply, stream)) in ({"city": "Paris"}, {"city": "Rome"})
        else:
            np.testing.assert_allclose(self.embed(prompt), self.rows[prompt], atol=1e-5)
        return kind


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_idle(engine):
    statistics = engine.statistics()
    return (statistics.running, statistics.waiting, statistics.pages_in_use) == (0, 0, 0)


def live_answers():
    gc.collect()
    return {each for each in gc.get_objects() if Answer in type(each).__mro__}


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def soak(server, engine, clients, rounds, requests):
    of_other_tests = live_answers()
    crowd, kinds, sizes = Crowd(server), collections.Counter(), []
    with ThreadPoolExecutor(clients) as pool:
        for start in range(0, rounds * requests, requests):
            kinds.update(pool.map(crowd.act, range(start, start + requests)))
            wait_until(lambda: is_idle(engine) and live_answers() <= of_other_tests)
            sizes.append(round(resident_mib()))
    assert 'status="5' not in server.get("/metrics").text
    print(dict(kinds), sizes, engine.statistics())
    return sizes


@pytest.fixture(scope="module")
def real_engine(model_file):
    """Its pool is too small for a full batch, and is soon all in use."""
    model, tokenizer = brazen.lm.load(str(model_file), dtype="float32")
    with brazen.lm.Engine(model, tokenizer, 32, context_length=1024, cache_bytes=2 << 20) as engine:
        yield engine


def test_a_small_crowd(real_server, real_engine):
    soak(real_server, real_engine, clients=16, rounds=1, requests=150)


@pytest.mark.slow
def test_ten_thousand_requests(real_server, real_engine):
    sizes = soak(real_server, real_engine, clients=64, rounds=10, requests=1000)
    assert sizes[-1] - max(sizes[:4]) < 24  # At first, bounded caches and the heap fill.

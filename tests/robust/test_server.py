"""mlx-lm's server, under eight clients of which some send nonsense or hang up."""

import contextlib
import dataclasses
import http.client
import json
import random
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import brazen.core as mx
from brazen.lm import gguf_to_folder, load
from cli.commands import BRAZEN, TIMEOUT_S, environment
from lm.samples import NARROW, PROSE, write_model
from robust.programs import MIB
from robust.status import status

HOST = "127.0.0.1"
CLIENTS = 8
LONGEST = 16
CHAT, COMPLETION = "/v1/chat/completions", "/v1/completions"
MALFORMED = [
    (COMPLETION, b'{"prompt": "cut', 400),
    (COMPLETION, b"[1, 2]", 400),
    (COMPLETION, b"{}", 400),
    (COMPLETION, b'{"prompt": "a", "max_tokens": -1}', 400),
    (COMPLETION, b'{"prompt": 7}', 404),
    (CHAT, b'{"messages": [{"role": "user", "content": "a"}], "temperature": "hot"}', 400),
    ("/v1/nothing", b"{}", 404),
]


@dataclasses.dataclass
class Question:
    path: str
    body: dict
    tokens: list
    logprobs: list
    text: str


def greedy(model, prompt):
    """Tokens and their log-probabilities, with no cache and no batch. None after a near tie."""
    tokens, logprobs = [], []
    for _ in range(LONGEST):
        logits = model(mx.array([prompt + tokens]))[0, -1]
        second, best = mx.sort(logits - mx.logsumexp(logits))[-2:].tolist()
        if best - second < 1e-3:
            return None
        tokens.append(logits.argmax().item())
        logprobs.append(best)
    return tokens, logprobs


def questions_for(folder, count):
    """Prompts of 1 to about 400 tokens. Many begin alike, to use the server's prompt cache."""
    model, tokenizer = load(folder)
    rng, questions = random.Random(0), []
    while len(questions) < count:
        start = rng.choice([0, 0, 500, rng.randrange(3000)])
        words = PROSE[start : start + rng.choice([2, 20, 80, 250, 900]) + rng.randrange(20)]
        if rng.random() < 0.5:
            path, body, prompt = COMPLETION, {"prompt": words}, tokenizer.encode(words)
        else:
            path, body = CHAT, {"messages": [{"role": "user", "content": words}]}
            prompt = tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True)
        answer = greedy(model, prompt)
        # The server stops at control tokens, or keeps them out of its text.
        if answer and not set(answer[0]) & set(tokenizer.added_tokens_decoder):
            detokenizer = tokenizer.detokenizer
            for token in answer[0]:
                detokenizer.add_token(token)
            detokenizer.finalize()
            questions.append(Question(path, body, *answer, detokenizer.text))
    return questions


@contextlib.contextmanager
def serving(folder, log):
    with socket.socket() as spare:
        spare.bind((HOST, 0))
        port = spare.getsockname()[1]
    flags = ["--model", str(folder), "--host", HOST, "--port", str(port)]
    command = [*BRAZEN, "run", "-m", "mlx_lm", "server", *flags]
    variables = environment(HF_HUB_OFFLINE=1)
    with log.open("w") as output, subprocess.Popen(command, stderr=output, env=variables) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while "Starting httpd" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield server.pid, port
        finally:
            server.kill()


def text_of(choice):
    message = choice.get("message") or choice.get("delta") or {}
    return choice.get("text") or message.get("content") or ""


def make_request(port, questions, number):
    """Sends one request, checks what comes back, and says what kind it was."""
    rng = random.Random(number)
    question = rng.choice(questions)
    kinds = ["whole", "streamed", "seeded", "sampled", "malformed", "hangs up", "leaves at once"]
    kind = kinds[number] if number < len(kinds) else rng.choices(kinds, [8, 6, 1, 1, 2, 2, 1])[0]
    length = rng.randint(1, LONGEST) if kind in ("whole", "seeded", "sampled") else LONGEST
    options = {
        "streamed": {"stream": True},
        "seeded": {"seed": number},  # This one is served outside the batch.
        "sampled": {"temperature": 1.0, "top_p": 0.9, "repetition_penalty": 1.2},
        "hangs up": {"stream": True, "max_tokens": 300},
    }.get(kind, {})
    body = json.dumps(question.body | {"max_tokens": length, "logprobs": True} | options)
    path, body, expected = (
        rng.choice(MALFORMED) if kind == "malformed" else (question.path, body, 200)
    )

    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=TIMEOUT_S)) as link:
        link.request("POST", path, body)
        if kind == "leaves at once":
            return kind
        with link.getresponse() as reply:
            assert reply.status == expected, reply.read()
            events = (line[6:] for line in reply if line.startswith(b"data: "))
            if kind == "hangs up":
                next(events)
            elif kind == "streamed":
                *chunks, last = events
                assert last.strip() == b"[DONE]"
                assert (
                    "".join(text_of(json.loads(c)["choices"][0]) for c in chunks) == question.text
                )
            elif kind == "sampled":
                assert 1 <= json.load(reply)["usage"]["completion_tokens"] <= length
            elif kind != "malformed":
                steps = json.load(reply)["choices"][0]["logprobs"]["content"]
                assert [step["id"] for step in steps] == question.tokens[:length]
                logprobs = [step["logprob"] for step in steps]
                assert logprobs == pytest.approx(question.logprobs[:length], abs=2e-4)
    return kind


@pytest.mark.cpu
@pytest.mark.parametrize("requests", [40, pytest.param(1000, marks=pytest.mark.slow)])
def test_answers_are_right_and_memory_is_flat(tmp_path, requests):
    shape = dataclasses.replace(NARROW, layers=2, tied=False)
    gguf_to_folder(
        write_model(tmp_path / "model.gguf", shape, "f32"), tmp_path / "model", "float32"
    )
    questions = questions_for(tmp_path / "model", requests // 25 + 4)
    assert len({tuple(question.tokens) for question in questions}) > len(questions) // 2

    kinds, resident = [], []
    with (
        serving(tmp_path / "model", tmp_path / "log") as (process, port),
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        for kind in clients.map(lambda n: make_request(port, questions, n), range(requests)):
            kinds.append(kind)
            resident.append(status("RssAnon", process) / MIB)
        assert make_request(port, questions, 0) == "whole"
    assert len(set(kinds)) == 7
    fifths = [max(resident[i * requests // 5 : (i + 1) * requests // 5]) for i in range(5)]
    print("Most resident MiB in each fifth of the run:", *(f"{size:.0f}" for size in fifths))
    # A shorter run has not yet met its largest batch.
    if requests >= 1000:
        assert fifths[-1] < max(fifths[:2]) + 10

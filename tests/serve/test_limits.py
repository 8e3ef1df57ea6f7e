"""Bad bodies, the stated limits, hang-ups and slow clients."""

import contextlib
import json
import socket
import threading
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from brazen.lm.errors import NotFiniteError
from brazen.serve import gate, generation
from brazen.serve import server as connections
from brazen.serve import settings as limits
from brazen.serve.app import BODIES as KINDS
from brazen.serve.bodies import parse
from brazen.serve.errors import ApiError
from docs.pages import page
from serve.scripted import FOREVER, TIMEOUT_S
from serve.serving import BODIES, GENERATING, finish, serving

CHAT, TEXT = GENERATING[:2]


def head(path, **headers):
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{''.join(lines)}\r\n".encode()


def until_closed(connection):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(1 << 16):
            data += more
    return data


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a"', "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON"),
        (rb'{"prompt": "\ud800"}', "not valid JSON"),
        (rb'{"\udc00": 1}', "not valid JSON"),
        (b'{"prompt": "a", "temperature": NaN}', "not valid JSON"),
        (b'{"prompt": "a", "user": -Infinity}', "not valid JSON"),
        (b'{"prompt": "a", "user": 1e999}', "too large"),
        (b'{"prompt": "a", "user": -%b}' % (b"9" * 400), "too large"),
        (b'{"prompt": [%b]}' % (b"9" * 10_000), "out of range"),
        (b'{"user": %b%b}' % (b"[" * 65, b"]" * 65), "nested"),
        (b"[" * 100_000, "recursion limit"),
        (b'{"user": [%b0]}' % (b'{"a": 0},' * limits.MAX_JSON_KEYS), "keys"),
        (b"[]", "object"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_bad_json(server, body, named):
    assert named in server.request("POST", TEXT, body).error()


def test_a_body_as_tools_save_it(server, engine):
    body = '\ufeff{\r\n "prompt": "\\ud83e\\udd99"\r\n}\r\n'.encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # What `curl -d` says.
    assert server.request("POST", TEXT, iter([body[:9], body[9:]]), form).status == 200
    assert engine.prompt() == "🦙"


def test_an_upgrade_is_explained(server):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c"}
    assert "HTTP/1.1" in server.request("POST", TEXT, BODIES[TEXT], headers).error()


NAMES = "type text content role user function name tool json_schema schema format input str auto"
WORDS = st.sampled_from(NAMES.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(KINDS)), st.data())
def test_any_value_is_parsed_or_refused_by_name(path, data):
    field = data.draw(st.sampled_from(sorted(KINDS[path].model_fields)))
    body = json.dumps(BODIES[path] | {field: data.draw(VALUES)}).encode()
    try:
        assert isinstance(parse(KINDS[path], body), KINDS[path])
    except ApiError as error:
        assert error.status == 400
        assert error.message.startswith((f"`{field}", "The body is not valid JSON"))


def test_a_large_body(server):
    with server.socket() as connection:  # It is refused before any of it is sent.
        connection.sendall(head(TEXT, content_length=limits.MAX_BODY_BYTES + 1))
        assert connection.recv(12) == b"HTTP/1.1 413"
    chunks = iter([b" " * (limits.MAX_BODY_BYTES // 8)] * 9)
    error = server.request("POST", "/v1/messages", chunks).json()["error"]
    assert error["type"] == "request_too_large"


def test_large_bodies_together(server, engine, monkeypatch):
    monkeypatch.setattr(gate, "MAX_HELD_BODY_BYTES", 150_000)
    engine.say(release := threading.Event())
    large = BODIES[TEXT] | {"user": "a" * 100_000}
    first = server.start("POST", TEXT, large)
    engine.next_sequence()
    assert "large requests" in server.request("POST", TEXT, large).error(429)
    release.set()
    assert [finish(first).status, server.request("POST", TEXT, large).status] == [200, 200]


def test_large_headers(server):
    with server.socket() as connection:
        connection.sendall(
            head(TEXT, padding="a" * limits.MAX_HEAD_BYTES)[: limits.MAX_HEAD_BYTES + 1]
        )
        assert connection.recv(12) == b"HTTP/1.1 431"


@pytest.mark.parametrize("start", [b"", b"POST /v1/com", head(TEXT, content_length=9) + b"{"])
def test_a_slow_sender_is_hung_up_on(server, monkeypatch, start):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 0.05)
    with server.socket() as connection:
        with contextlib.suppress(ConnectionError):  # The time may be up already.
            connection.sendall(start)
        assert until_closed(connection) == b""


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, {"n": limits.MAX_CHOICES + 1}, "`n`"),
        (TEXT, {"n": limits.MAX_CHOICES, "prompt": ["a", "b"]}, "`n` times"),
        (CHAT, {"stop": ["a"] * (limits.MAX_STOPS + 1)}, "`stop`"),
        (CHAT, {"stop": "a" * (limits.MAX_STOP_LENGTH + 1)}, "`stop`"),
        (CHAT, {"messages": BODIES[CHAT]["messages"] * (limits.MAX_MESSAGES + 1)}, "`messages`"),
        (CHAT, {"logit_bias": dict.fromkeys(range(limits.MAX_LOGIT_BIASES + 1), 1)}, "at most"),
        (CHAT, {"n": 64, "logprobs": True, "top_logprobs": 20}, "`logprobs`"),
        (CHAT, {"json_schema": {"const": "a" * 200_000}}, "limit"),
        ("/v1/embeddings", {"input": ["a"] * (limits.MAX_EMBEDDING_INPUTS + 1)}, "`input`"),
    ],
)
def test_a_limit(server, engine, path, fields, named):
    assert named in server.post(path, **fields).error()
    assert engine.last is None


def test_the_manual_states_the_limits():
    text = page("docs/server.md").text
    for name, value in vars(limits).items():
        if name.startswith(("MAX_", "PATIENCE")):
            sizes = (f"{value >> 20} MiB", f"{value >> 10} KiB")
            assert any(it in text for it in (sizes if "BYTES" in name else [f" {value:,} "])), name


def test_the_context(server, engine):
    room = engine.context_length
    assert server.post(TEXT, prompt=[5] * (room - 1)).json()["usage"]["total_tokens"] == room
    error = server.post(TEXT, prompt=[5] * room).json()["error"]
    assert (error["code"], f"{room} tokens" in error["message"]) == (
        "context_length_exceeded",
        True,
    )


@pytest.mark.parametrize("path", BODIES)
def test_a_huge_text_is_refused_after_a_little_of_it(server, engine, monkeypatch, path):
    text = "~" * 4_000_000
    field = list(BODIES[path])[1]
    value = [{"role": "user", "content": text}] if field == "messages" else text
    encode = mock.Mock(wraps=engine.tokenizer._tokenizer.encode)
    monkeypatch.setattr(engine.tokenizer._tokenizer, "encode", encode)
    assert "prompt is too long" in server.post(path, **{field: value}).error()
    assert 0 < sum(len(each.args[0]) for each in encode.call_args_list) < 50_000


def test_the_queue(engine):
    with serving(engine, max_queue=2) as server:
        engine.say(release := threading.Event())
        first = server.start("POST", TEXT, BODIES[TEXT] | {"n": engine.max_sequences + 1})
        for _ in range(engine.max_sequences + 1):
            engine.next_sequence()
        assert "queue is full" in server.post(TEXT, n=2).error(429)
        second = server.start("POST", TEXT, BODIES[TEXT])
        engine.next_sequence()
        for path in BODIES:
            reply = server.post(path)
            assert (reply.status, reply.headers["retry-after"]) == (429, "1")
        assert server.get("/health").status == 200
        release.set()
        assert [finish(first).status, finish(second).status] == [200, 200]
        assert server.post(TEXT, n=20).status == 200  # Alone, it could never have more room.


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", GENERATING)
def test_a_hang_up_cancels(server, engine, path, stream):
    engine.say("So", threading.Event())
    connection = server.start("POST", path, BODIES[path] | {"stream": stream})
    sequence = engine.next_sequence()
    connection.close()
    assert sequence.outcome() == "cancelled"


def test_a_hang_up_while_submitting_cancels(server, engine, monkeypatch):
    engine.say(threading.Event())
    submit, calls, release = engine.submit, [], threading.Event()

    def second_is_slow(*arguments):
        calls.append(submit(*arguments))
        assert len(calls) == 1 or release.wait(TIMEOUT_S)
        return calls[-1]

    monkeypatch.setattr(engine, "submit", second_is_slow)
    connection = server.start("POST", TEXT, BODIES[TEXT] | {"n": 3})
    first, second = engine.next_sequence(), engine.next_sequence()
    assert server.get("/health").status == 200  # The event loop is free meanwhile.
    connection.close()
    assert first.outcome() == "cancelled"
    release.set()
    assert (second.outcome(), len(calls)) == ("cancelled", 2)


def test_a_reader_that_stops_is_dropped_and_holds_nobody_up(server, engine, monkeypatch):
    monkeypatch.setattr(generation, "MAX_UNREAD_TOKENS", 50)
    monkeypatch.setattr(engine, "context_length", 10**9)
    engine.say(FOREVER)
    fields = {"stream": True, "logprobs": True, "top_logprobs": 20}
    body = json.dumps(BODIES[CHAT] | fields).encode()
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(head(CHAT, content_length=len(body), connection="close") + body)
        assert engine.next_sequence().outcome() == "cancelled"
        assert server.post(CHAT, max_tokens=3).json()["choices"][0]["message"]["content"] == "aaa"
        assert b"tokens behind" in until_closed(connection)[-200:]


def test_an_error_belongs_to_its_request(server, engine):
    engine.say("Fine", release := threading.Event(), ".")
    bystander = server.start("POST", TEXT, BODIES[TEXT])
    engine.next_sequence()
    engine.say(MemoryError())
    assert "MemoryError" in server.post(TEXT, n=2).error(500)
    engine.say(ValueError("The grammar allows nothing."))
    assert server.post(TEXT).error() == "The grammar allows nothing."
    engine.say(NotFiniteError())
    assert "not finite" in server.post(TEXT).error(500)
    release.set()
    assert finish(bystander).json()["choices"][0]["text"] == "Fine."


def test_metrics(engine):
    engine.say(FOREVER)
    before = engine.statistics().generated_tokens
    with serving(engine) as server:
        server.post(TEXT, n=2, max_tokens=5, stream=True)
        server.post(TEXT, n=0)
        server.get("/one")
        server.get("/v1/models/two")
        families = text_string_to_metric_families(server.get("/metrics").text)
    found = {(it.name, *it.labels.values()): it.value for each in families for it in each.samples}
    assert found["brazen_generated_tokens_total",] == before + 10
    assert found["brazen_time_to_first_token_seconds_count",] == 2
    assert found["brazen_time_between_tokens_seconds_count",] == 8
    assert {key[1:] for key in found if key[0] == "brazen_requests_total"} == {
        ("/health", "200"),
        (TEXT, "200"),
        (TEXT, "400"),
        ("other", "404"),
        ("/v1/models/{name:path}", "200"),
    }
    text = page("docs/server.md").text
    names = {key[0] for key in found if key[0].startswith("brazen_")}
    names = {name for name in names if not name.endswith(("_created", "_bucket", "_count", "_sum"))}
    assert [name for name in names if f"`{name}`" not in text] == []

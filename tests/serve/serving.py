"""A tiny model, a server on a port of its own, and clients of it."""

import contextlib
import dataclasses
import http.client
import json
import socket
import threading

import anthropic
import openai

from brazen.serve import Settings
from brazen.serve.server import Server
from lm.samples import NARROW, byte_level, write_model
from serve.scripted import TIMEOUT_S

# It shows everything that it is given, so that tests can read the prompt.
TEMPLATE = """\
{%- if tools %}<|im_start|>tools{{ '\\n' }}{{ tools | tojson }}<|im_end|>{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}{{ m.tool_call_id }}{{ '\\n' }}
{%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls %}<tool_call>{{ call.id }}{{ call.function | tojson }}</tool_call>
{%- endfor %}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant{{ reasoning_effort }}{{ mood }}
{{- thinking_budget }}{{ '\\n' }}{% if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""
HI = [{"role": "user", "content": "Hi"}]
#: The least that each endpoint takes.
BODIES = {
    "/v1/chat/completions": {"model": "any", "messages": HI},
    "/v1/completions": {"model": "any", "prompt": "Hi"},
    "/v1/responses": {"model": "any", "input": "Hi"},
    "/v1/messages": {"model": "any", "messages": HI, "max_tokens": 1_000_000},
    "/v1/messages/count_tokens": {"model": "any", "messages": HI},
    "/v1/embeddings": {"model": "any", "input": "Hi"},
}
GENERATING = list(BODIES)[:4]
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


def call(city):
    return f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


def write_tiny_model(folder):
    keys = byte_level()[1]
    tokens, kinds = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    more = {
        "tokenizer.ggml.tokens": [*tokens, "</think>"],
        "tokenizer.ggml.token_type": [*kinds, kinds[-1]],
        "tokenizer.chat_template": TEMPLATE,
    }
    shape = dataclasses.replace(NARROW, vocabulary=len(tokens) + 1, tied=False)
    return write_model(folder / "tiny.gguf", shape, "f32", more)


@dataclasses.dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    def events(self):
        """The data of server-sent events. One that has a name must repeat it as its type."""
        assert self.headers["content-type"].startswith("text/event-stream"), self.text
        assert self.text.endswith("\n\n")
        events = []
        for event in self.text[:-2].split("\n\n"):
            fields = dict(line.split(": ", 1) for line in event.split("\n"))
            events.append("[DONE]" if fields["data"] == "[DONE]" else json.loads(fields["data"]))
            assert "event" not in fields or fields["event"] == events[-1]["type"]
        return events

    def error(self, status=400):
        assert self.status == status, self.text
        return self.json()["error"]["message"]


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def start(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_S)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, path, body, headers or {})
        return connection

    def request(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def get(self, path, **headers):
        return self.request("GET", path, headers=headers)

    def post(self, path, **fields):
        return self.request("POST", path, BODIES[path] | fields)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_S)

    def openai(self, api_key="none"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=api_key, max_retries=0)

    def anthropic(self, api_key="none"):
        options = {"api_key": api_key, "max_retries": 0, "timeout": TIMEOUT_S + 1}
        return anthropic.Anthropic(base_url=self.url, **options)


def finish(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())


@contextlib.contextmanager
def serving(engine, **settings):
    server = Server(engine, Settings(model_name="tiny", port=0, **settings))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    client = Client(server.port)
    try:
        assert client.get("/health").status == 200  # The port already listens, so this waits.
        yield client
    finally:
        server.stop()
        server.stop()
        thread.join(TIMEOUT_S)
        assert not thread.is_alive()

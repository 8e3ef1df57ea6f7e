"""Each request field that the clients know is honoured, accepted as bookkeeping, or refused.

The clients' types are generated from the published specifications, so a new field fails here.
"""

import inspect
import typing

import pytest
from anthropic.types import message_count_tokens_params, message_create_params
from openai.types import completion_create_params, embedding_create_params
from openai.types.chat import completion_create_params as chat_create_params
from openai.types.responses import response_create_params

from docs.pages import code_spans, page
from serve.serving import BODIES, CITY

CHAT, TEXT, RESPONSES, MESSAGES, COUNT, EMBEDDINGS = BODIES
SPECIFIED = {
    CHAT: chat_create_params.CompletionCreateParamsStreaming,
    TEXT: completion_create_params.CompletionCreateParamsStreaming,
    RESPONSES: response_create_params.ResponseCreateParamsStreaming,
    MESSAGES: message_create_params.MessageCreateParamsStreaming,
    COUNT: message_count_tokens_params.MessageCountTokensParams,
    EMBEDDINGS: embedding_create_params.EmbeddingCreateParams,
}
FUNCTION = {"name": "weather", "parameters": CITY}
TOOLS = {
    CHAT: [{"type": "function", "function": FUNCTION}],
    RESPONSES: [{"type": "function", **FUNCTION}],
    MESSAGES: [{"name": "weather", "input_schema": CITY}],
    COUNT: [{"name": "weather", "input_schema": CITY}],
}
# A value that must change what the engine is asked or what the client gets, perhaps by path.
HONOURED = {
    "model": "pirate",
    "messages": [{"role": "user", "content": "Something else"}],
    "prompt": {TEXT: "Something else"},
    "input": "Something else",
    "instructions": "Be brief.",
    "system": "Be brief.",
    "stream": True,
    "stream_options": {CHAT: {"include_usage": True}, TEXT: {"include_usage": True}},
    "max_tokens": 2,
    "max_completion_tokens": 2,
    "max_output_tokens": 2,
    "temperature": 0.5,
    "top_p": 0.5,
    "seed": 1,
    "n": 2,
    "stop": ["x"],
    "stop_sequences": ["x"],
    "presence_penalty": 1,
    "frequency_penalty": 1,
    "logit_bias": {"5": 1},
    "logprobs": {CHAT: True, TEXT: 1},
    "top_logprobs": 2,
    "include": ["message.output_text.logprobs"],
    "echo": True,
    "tools": TOOLS,
    "tool_choice": {
        CHAT: {"type": "function", "function": {"name": "weather"}},
        RESPONSES: {"type": "function", "name": "weather"},
        MESSAGES: {"type": "tool", "name": "weather"},
        COUNT: {"type": "none"},
    },
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}},
    "text": {"format": {"type": "json_object"}},
    "output_config": {"effort": "low"},
    "reasoning_effort": "none",
    "reasoning": {"effort": "low"},
    "thinking": {"type": "adaptive"},
    "dimensions": 2,
    "encoding_format": "base64",
}
BOOKKEEPING = {
    "user": "someone",
    "metadata": {"user_id": "someone"},
    "store": True,
    "service_tier": "auto",
    "safety_identifier": "someone",
    "prompt_cache_key": "key",
    "prompt_cache_retention": "24h",
    "prompt_cache_options": {"mode": "explicit", "ttl": "30m"},
    "prediction": {"type": "content", "content": "Hello"},
    "stream_options": {RESPONSES: {"include_obfuscation": False}},
    "storage_routing": {"routing_key": "key"},
    "access_programs": {"cyber": "standard"},
    "image": {"context_compression": "auto"},
    "max_tool_calls": 1,
    "cache_control": {"type": "ephemeral"},
    "diagnostics": {"previous_message_id": "msg_1"},
    "inference_geo": "us",
    "speed": "fast",
    "user_profile_id": "someone",
    "workspace_id": "somewhere",
}
REFUSED = {
    "audio": {"format": "wav", "voice": "alloy"},
    "modalities": ["text", "audio"],
    "functions": [FUNCTION],
    "function_call": "auto",
    "moderation": {"model": "any"},
    "verbosity": "low",
    "web_search_options": {},
    "best_of": 2,
    "suffix": "the end",
    "background": True,
    "background_options": {"completion_window": "2h"},
    "context_management": [{"type": "compaction"}],
    "conversation": "conv_1",
    "previous_response_id": "resp_1",
    "prompt": {RESPONSES: {"id": "pmpt_1"}},
    "truncation": "auto",
    "container": "container_1",
    "model": {EMBEDDINGS: "pirate"},
}


def fields_of(params):
    assert typing.is_typeddict(params) or issubclass(params, dict)
    return list(inspect.get_annotations(params))


def sample(table, path, field):
    value = table.get(field)
    is_by_path = isinstance(value, dict) and any(key in BODIES for key in value)
    return value.get(path) if is_by_path else value


def effect(server, engine, path, fields):
    """All that does not change from one request to the next."""
    engine.reset()
    reply = server.post(path, **fields)
    assert reply.status == 200, reply.text
    if path in (COUNT, EMBEDDINGS):
        return reply.text
    return engine.last, engine.submitted.qsize(), reply.text.count("data: "), "Hi" in reply.text


@pytest.mark.parametrize(
    ("path", "field"),
    [(path, field) for path, params in SPECIFIED.items() for field in fields_of(params)],
)
def test_a_field(server, engine, path, field):
    needs = {
        "tool_choice": {"tools": TOOLS.get(path)},
        "parallel_tool_calls": {"tools": TOOLS.get(path)},
        "top_logprobs": {"logprobs": True} if path == CHAT else {},
        "stream_options": {"stream": True},
    }.get(field, {})
    if (value := sample(REFUSED, path, field)) is not None:
        assert f"`{field}`" in server.post(path, **{field: value}).error()
    elif (path, field) == (COUNT, "model"):  # Adapters share the tokenizer.
        assert server.post(path, model="pirate").text == server.post(path).text
    else:
        honoured, ignored = (sample(table, path, field) for table in (HONOURED, BOOKKEEPING))
        assert (honoured is None) != (ignored is None), "it should be in one of the tables"
        without = effect(server, engine, path, needs)
        given = effect(server, engine, path, needs | {field: ignored or honoured})
        assert (given == without) == (ignored is not None)
    if field not in BODIES[path]:
        assert server.post(path, **{field: None}).status == 200


def test_the_manual_names_every_field():
    spans = set(code_spans(page("docs/server.md").tree))
    assert {field for params in SPECIFIED.values() for field in fields_of(params)} - spans == set()


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"modalities": ["text"], "verbosity": "medium", "stop": [], "tools": []}),
        (TEXT, {"suffix": "", "best_of": 1}),
        (RESPONSES, {"background": False, "truncation": "disabled"}),
        (RESPONSES, {"include": ["reasoning.encrypted_content"], "store": False}),
        (MESSAGES, {"context_management": {"edits": []}, "temperature": 1, "top_k": 0}),
    ],
)
def test_a_value_that_asks_for_nothing_is_accepted(server, engine, path, fields):
    assert effect(server, engine, path, fields) == effect(server, engine, path, {})


def user(*parts):
    return [{"role": "user", "content": [*parts]}]


# Nothing is fetched or opened: these are refused as they are parsed.
IMAGE = "data:image/png;base64,AAAA"


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, {"mirostat": 2}, "`mirostat` is not supported"),
        (CHAT, {"adapters": "folder"}, "`adapters` is not supported"),
        (CHAT, {"chat_template": "{{ 1 }}"}, "`chat_template` is not supported"),
        (CHAT, {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template"),
        (CHAT, {"messages": None}, "`messages` is required"),
        (CHAT, {"messages": []}, "`messages`"),
        (CHAT, {"messages": ["Hi"]}, "`messages[0]`"),
        (CHAT, {"messages": [{"role": "function"}]}, "`messages[0].role`"),
        (CHAT, {"messages": [{"role": "user", "audio": {}}]}, "`messages[0].audio`"),
        (CHAT, {"messages": user({"type": "image_url", "image_url": IMAGE})}, "'image_url' is not"),
        (CHAT, {"messages": user({"type": "file", "file": {}})}, "`messages[0].content[0].type`"),
        (CHAT, {"messages": user({"type": "text", "text": 1})}, "`messages[0].content[0].text`"),
        (CHAT, {"messages": user({"type": "text"})}, "`messages[0].content[0].text` is required"),
        (CHAT, {"tools": [{"type": "custom", "custom": {}}]}, "'custom' is not supported"),
        (CHAT, {"tools": [{"type": "function", "function": {}}]}, "`tools[0].function.name`"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"temperature": "1"}, "`temperature`"),
        (CHAT, {"temperature": 2.5}, "`temperature`"),
        (CHAT, {"max_tokens": 0}, "`max_tokens`"),
        (CHAT, {"max_tokens": 10**30}, "`max_tokens`"),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 2}, "disagree"),
        (CHAT, {"top_logprobs": 2}, "`top_logprobs` needs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "`top_logprobs`"),
        (CHAT, {"logit_bias": {"999": 1}}, "`logit_bias`"),
        (CHAT, {"logit_bias": {"a": 1}}, "`logit_bias.a`"),
        (CHAT, {"stop": [""]}, "`stop[0]`"),
        (CHAT, {"guided_regex": "a", "json_schema": {}}, "cannot both"),
        (CHAT, {"guided_regex": "("}, "`guided_regex`"),
        (CHAT, {"json_schema": {"$ref": "other.json"}}, "`json_schema`"),
        (TEXT, {"prompt": ""}, "`prompt`"),
        (TEXT, {"prompt": []}, "`prompt`"),
        (TEXT, {"prompt": [[1], []]}, "`prompt`"),
        (TEXT, {"prompt": [1, -1]}, "`prompt["),
        (TEXT, {"prompt": [513]}, "Token 513"),
        (RESPONSES, {"input": user({"type": "input_image", "image_url": IMAGE})}, "'input_image'"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "a"}]}, "'item_reference' is not"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "'web_search' is not supported"),
        (RESPONSES, {"text": {"verbosity": "low"}}, "`text.verbosity`"),
        (RESPONSES, {"prompt_cache_options": {"prewarm": True}}, "prewarm`"),
        (MESSAGES, {"max_tokens": None}, "`max_tokens` is required"),
        (MESSAGES, {"messages": user({"type": "image", "source": {}})}, "'image' is not supported"),
        (MESSAGES, {"messages": user({"type": "thinking", "thinking": ""})}, "a thinking block"),
        (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "'bash_20250124'"),
        (MESSAGES, {"mcp_servers": [{}]}, "`mcp_servers`"),
        (EMBEDDINGS, {"input": ["a", ""]}, "`input`"),
        (EMBEDDINGS, {"dimensions": 9}, "`dimensions`"),
    ],
)
def test_a_refusal_names_its_cause(server, engine, path, fields, named):
    assert named in server.post(path, **fields).error()
    assert engine.last is None

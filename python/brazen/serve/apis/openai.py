"""What OpenAI's endpoints have in common."""

# Each of pydantic's instances gets a copy of a default.
# ruff: noqa: RUF012

import time
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import to_json

from brazen.lm.chat import Tool, Turn
from brazen.lm.engine.requests import Request, TokenScore
from brazen.serve.apis.sampling import (
    ANY_OBJECT,
    Count,
    Generating,
    Schema,
    Stop,
    Stops,
)
from brazen.serve.bodies import Fields, Items
from brazen.serve.errors import ApiError
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer, Reply, new_id
from brazen.serve.settings import MAX_CHOICES

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Prompts = str | Items[str] | Items[Count] | Items[Items[Count]]
BOOKKEEPING = (
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "cache_control",
    "cache_prompt",
)
_LEAST_LOGPROB = -9999.0  # OpenAI's. JSON has no infinity.


def each_prompt(prompts: Prompts) -> list[str | list[int]]:
    is_one = isinstance(prompts, str) or not prompts or isinstance(prompts[0], int)
    return [prompts] if is_one else list(prompts)  # type: ignore[list-item,arg-type]


def finite(logprob: float) -> float:
    return max(logprob, _LEAST_LOGPROB)


def token_logprobs(model: ServedModel, reply: Reply, scores: list[TokenScore]) -> list[dict]:
    """As chat completions and responses give them, with none for the token that ends a reply."""

    def entry(token: int, logprob: float) -> dict[str, Any]:
        data = list(model.token_bytes(token))
        return {"token": model.token_text(token), "logprob": finite(logprob), "bytes": data}

    return [
        entry(score.token, score.logprob) | {"top_logprobs": [entry(*top) for top in score.top]}
        for score in scores
        if reply.request.ignore_eos or score.token not in model.tokenizer.eos_token_ids
    ]


def reasoning_options(effort: Effort | None) -> dict[str, Any]:
    if effort is None:
        return {}
    return (
        {"thinking": False} if effort == "none" else {"thinking": True, "reasoning_effort": effort}
    )


class Function(Fields):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Schema = {"type": "object", "properties": {}}
    strict: bool = False

    def tool(self) -> Tool:
        return Tool(
            name=self.name,
            description=self.description,
            parameters=self.parameters,
            strict=self.strict,
        )


def allowed_tools(tools: list[Tool], names: list[str]) -> list[Tool]:
    if unknown := set(names) - {tool.name for tool in tools}:
        message = f"`tool_choice` allows {min(unknown)!r}, which is not among `tools`."
        raise ApiError(400, message, "tool_choice")
    return [tool for tool in tools if tool.name in names]


class PlainFormat(Fields):
    type: Literal["text", "json_object"]

    def enforced(self) -> Schema | None:
        return ANY_OBJECT if self.type == "json_object" else None


class NamedSchema(Fields):
    """The schema is enforced whether or not it is called strict."""

    name: str = "answer"
    description: str | None = None
    schema_: Schema = Field({}, alias="schema")
    strict: bool | None = None


class SchemaFormat(Fields):
    type: Literal["json_schema"]
    json_schema: NamedSchema

    def enforced(self) -> Schema:
        return self.json_schema.schema_


class StreamOptions(Fields):
    IGNORED = ("include_obfuscation",)
    include_usage: bool = False
    #: vLLM's: the usage so far, in every chunk.
    continuous_usage_stats: bool = False


class Choosing(Generating):
    """A request whose answer is a list of choices."""

    n: int = Field(1, ge=1, le=MAX_CHOICES)
    stop: Stop | Stops = []
    stream_options: StreamOptions = StreamOptions()
    response_format: Annotated[PlainFormat | SchemaFormat, Field(discriminator="type")] = (
        PlainFormat(type="text")
    )

    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def choices_grammar(self) -> str | None:
        return self.constraint("response_format", self.response_format.enforced())


class Choices(Answer):
    """The envelope of completions and of chat completions."""

    PREFIX: str
    OBJECT: str
    CHUNK_OBJECT: str

    def __init__(
        self, model: ServedModel, body: Choosing, requests: Sequence[Request], turn: Turn | None
    ) -> None:
        super().__init__(requests, turn, body.stream)
        self.model, self._n = model, body.n
        self._has_usage = body.stream_options.include_usage
        self._has_running_usage = body.stream_options.continuous_usage_stats
        self._head = {
            "id": new_id(self.PREFIX),
            "object": self.CHUNK_OBJECT if body.stream else self.OBJECT,
            "created": int(time.time()),
            "model": model.name_for(body.model),
        }
        head = self._head | ({"usage": None} if self._has_usage else {})
        self._chunk_start = b"data: " + to_json(head)[:-1] + b',"choices":['

    def chunk(self, choice: dict[str, Any]) -> bytes:
        if self._has_running_usage:
            return b"data: %b\n\n" % to_json(self.envelope([choice]))
        return b"%b%b]}\n\n" % (self._chunk_start, to_json(choice))

    def envelope(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        # A prompt counts once, however many choices it has.
        firsts = self.replies[:: self._n]
        prompt = sum(len(reply.request.prompt) for reply in firsts)
        completion = sum(reply.token_count for reply in self.replies)
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {
                "cached_tokens": sum(reply.last_part.cached_tokens for reply in firsts)
            },
            "completion_tokens_details": {
                "reasoning_tokens": sum(reply.reasoning_tokens for reply in self.replies)
            },
        }
        return self._head | {"choices": choices, "usage": usage}

    def end(self) -> bytes:
        usage = b"data: %b\n\n" % to_json(self.envelope([])) if self._has_usage else b""
        return usage + b"data: [DONE]\n\n"

    def fail(self, error: ApiError) -> bytes:
        return b"data: %b\n\n" % to_json(error.for_openai())

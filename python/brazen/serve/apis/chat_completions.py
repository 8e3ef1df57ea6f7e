"""OpenAI's /v1/chat/completions."""

# Each of pydantic's instances gets a copy of a default.
# ruff: noqa: RUF012

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from brazen.lm.chat import ChatOptions, Turn
from brazen.lm.engine.requests import Request, Result
from brazen.serve.apis import conversation
from brazen.serve.apis.openai import (
    BOOKKEEPING,
    Choices,
    Choosing,
    Effort,
    Function,
    allowed_tools,
    reasoning_options,
    token_logprobs,
)
from brazen.serve.apis.sampling import Positive, TopLogprobs
from brazen.serve.bodies import Fields, Items
from brazen.serve.errors import ApiError
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer, Block, News, Reply, new_id
from brazen.serve.settings import MAX_MESSAGES, MAX_TOOLS


class TextPart(Fields):
    IGNORED = ("cache_control", "prompt_cache_breakpoint")
    type: Literal["text"]
    text: str


class RefusalPart(Fields):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class CalledFunction(Fields):
    IGNORED = ("parsed_arguments",)
    name: str
    arguments: str = "{}"


class ChatToolCall(Fields):
    IGNORED = ("index",)
    type: Literal["function"] = "function"
    id: str = ""
    function: CalledFunction


class ChatMessage(Fields):
    # Clients send back what they were given, with what their libraries added.
    IGNORED = ("annotations", "parsed", "cache_control", "provider_specific_fields")
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Items[Annotated[TextPart | RefusalPart, Field(discriminator="type")]] = ""
    refusal: str = ""
    name: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: Items[ChatToolCall] = []
    tool_call_id: str | None = None

    def for_template(self) -> conversation.Message:
        more = {
            "name": self.name,
            "reasoning_content": self.reasoning_content or self.reasoning,
            "tool_call_id": self.tool_call_id,
            "tool_calls": [call.model_dump() for call in self.tool_calls],
        }
        message = {"role": self.role, "content": conversation.text_of(self.content) or self.refusal}
        return message | {key: value for key, value in more.items() if value}


class ChatTool(Fields):
    IGNORED = ("cache_control",)
    type: Literal["function"]
    function: Function


class FunctionName(Fields):
    name: str


class NamedTool(Fields):
    type: Literal["function"]
    function: FunctionName


class ToolSubset(Fields):
    mode: Literal["auto", "required"]
    tools: Items[NamedTool]


class AllowedTools(Fields):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class ChatCompletionRequest(Choosing):
    # A prediction only makes an answer faster.
    IGNORED = (*BOOKKEEPING, "prompt_cache_options", "prediction")
    ONLY = {"modalities": (["text"],), "verbosity": ("medium",), "add_generation_prompt": (True,)}

    messages: Items[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    tools: Items[Annotated[ChatTool, Field(discriminator="type")]] = Field([], max_length=MAX_TOOLS)
    tool_choice: (
        Literal["auto", "none", "required"]
        | Annotated[NamedTool | AllowedTools, Field(discriminator="type")]
    ) = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Effort | None = None
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool = False

    def _tool_options(self) -> dict[str, Any]:
        tools, choice = [each.function.tool() for each in self.tools], self.tool_choice
        if isinstance(choice, NamedTool):
            return {"tools": tools, "forced_tool": choice.function.name}
        if isinstance(choice, AllowedTools):
            names = [each.function.name for each in choice.allowed_tools.tools]
            return {"tools": allowed_tools(tools, names), "tool_choice": choice.allowed_tools.mode}
        return {"tools": tools, "tool_choice": choice}

    def translate(self, model: ServedModel) -> Answer:
        if self.top_logprobs and not self.logprobs:
            raise ApiError(400, "`top_logprobs` needs `logprobs` to be true.", "top_logprobs")
        options = ChatOptions(
            parallel_tool_calls=self.parallel_tool_calls,
            grammar=self.choices_grammar(),
            template_options=self.chat_template_kwargs,
            continue_final_message=self.continue_final_message,
            **self._tool_options(),
            **reasoning_options(self.reasoning_effort),
        )
        turn = model.turn([message.for_template() for message in self.messages], options)
        requests = self.requests(
            model,
            [turn.tokens],
            self.n,
            max_tokens=self.one_of("max_completion_tokens", "max_tokens"),
            stop=self.stops(),
            logprobs=self.top_logprobs if self.logprobs else None,
            grammar=turn.grammar,
        )
        return ChatCompletion(model, self, requests, turn)


def _call(block: Block) -> dict[str, Any]:
    return conversation.tool_call(new_id("call_"), block.name, block.text)


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.is_cut_short else "tool_calls" if reply.calls else "stop"


class ChatCompletion(Choices):
    PREFIX, OBJECT, CHUNK_OBJECT = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(
        self, model: ServedModel, body: Choosing, requests: Sequence[Request], turn: Turn
    ) -> None:
        super().__init__(model, body, requests, turn)
        self._logprobs: list[list[dict]] = [[] for _ in requests]
        self._call_counts = [0] * len(requests)

    def _delta(
        self, reply: Reply, delta: dict[str, Any], logprobs: Any = None, finish: str | None = None
    ) -> bytes:
        choice = {"index": reply.index, "delta": delta, "logprobs": logprobs}
        return self.chunk({**choice, "finish_reason": finish})

    def write(self, reply: Reply, part: Result, news: News) -> bytes:
        delta: dict[str, Any] = {}
        for block, text in news:
            if block.kind == "call":
                index = self._call_counts[reply.index]
                self._call_counts[reply.index] += 1
                delta.setdefault("tool_calls", []).append({"index": index, **_call(block)})
            else:
                key = "content" if block.kind == "text" else "reasoning_content"
                delta[key] = delta.get(key, "") + text
        logprobs = None
        if part.scores and (entries := token_logprobs(self.model, reply, part.scores)):
            logprobs = {"content": entries, "refusal": None}
        # The role goes with the first token, so that a client can time that by the first chunk.
        events = b""
        if reply.part_count == 1:
            events += self._delta(reply, {"role": "assistant", "content": ""})
        if delta or logprobs:
            events += self._delta(reply, delta, logprobs)
        if part.finish_reason:
            events += self._delta(reply, {}, finish=_finish_reason(reply))
        return events

    def keep(self, reply: Reply, part: Result, news: News) -> None:
        if part.scores:
            self._logprobs[reply.index] += token_logprobs(self.model, reply, part.scores)

    def _choice(self, reply: Reply) -> dict[str, Any]:
        calls = [_call(block) for block in reply.calls]
        content = reply.text() or (None if calls else "")
        message: dict[str, Any] = {"role": "assistant", "content": content, "refusal": None}
        if reasoning := reply.text("reasoning"):
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = calls
        logprobs = {"content": self._logprobs[reply.index], "refusal": None}
        return {
            "index": reply.index,
            "message": message,
            "logprobs": None if reply.request.logprobs is None else logprobs,
            "finish_reason": _finish_reason(reply),
        }

    def whole(self) -> dict[str, Any]:
        return self.envelope([self._choice(reply) for reply in self.replies])

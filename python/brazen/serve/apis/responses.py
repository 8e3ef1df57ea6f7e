"""The request of OpenAI's /v1/responses. Nothing is stored, so it has the whole conversation."""

# Each of pydantic's instances gets a copy of a default.
# ruff: noqa: RUF012

from typing import Annotated, Any, Literal

from pydantic import Field

from brazen.lm.chat import ChatOptions
from brazen.serve.apis import conversation
from brazen.serve.apis.conversation import Message, add_to_reply, text_of
from brazen.serve.apis.openai import (
    BOOKKEEPING,
    Effort,
    Function,
    NamedSchema,
    PlainFormat,
    allowed_tools,
    reasoning_options,
)
from brazen.serve.apis.response_events import Response
from brazen.serve.apis.sampling import Generating, Positive, Schema, TopLogprobs
from brazen.serve.bodies import Fields, Items, typed_by_default
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer
from brazen.serve.settings import MAX_MESSAGES, MAX_TOOLS


class ItemText(Fields):
    IGNORED = ("annotations", "logprobs", "parsed", "prompt_cache_breakpoint")
    type: Literal["input_text", "output_text", "reasoning_text", "summary_text"]
    text: str


class ItemRefusal(Fields):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


Parts = Items[Annotated[ItemText | ItemRefusal, Field(discriminator="type")]]


class MessageItem(Fields):
    IGNORED = ("id", "status", "phase")
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Parts

    def add_to(self, messages: list[Message]) -> None:
        if self.role == "assistant":
            add_to_reply(messages, text=text_of(self.content))
        else:
            messages.append({"role": self.role, "content": text_of(self.content)})


class ReasoningItem(Fields):
    IGNORED = ("id", "status", "encrypted_content")
    type: Literal["reasoning"]
    content: Parts = []
    summary: Parts = []

    def add_to(self, messages: list[Message]) -> None:
        add_to_reply(messages, reasoning=text_of(self.content or self.summary))


class CallItem(Fields):
    IGNORED = ("id", "status", "caller", "parsed_arguments")
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str

    def add_to(self, messages: list[Message]) -> None:
        add_to_reply(messages, call=conversation.tool_call(self.call_id, self.name, self.arguments))


class CallOutputItem(Fields):
    IGNORED = ("id", "status", "caller", "name")
    type: Literal["function_call_output"]
    call_id: str
    output: str | Parts

    def add_to(self, messages: list[Message]) -> None:
        content = text_of(self.output)
        messages.append({"role": "tool", "tool_call_id": self.call_id, "content": content})


Item = Annotated[
    MessageItem | ReasoningItem | CallItem | CallOutputItem,
    Field(discriminator="type"),
    typed_by_default("message"),
]


class FunctionTool(Function):
    ONLY = {"defer_loading": (False,), "async": (False,), "allowed_callers": (["direct"],)}
    type: Literal["function"]


class FunctionChoice(Fields):
    type: Literal["function"]
    name: str


class AllowedChoice(Fields):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Items[FunctionChoice]


class TextSchema(NamedSchema):
    type: Literal["json_schema"]

    def enforced(self) -> Schema:
        return self.schema_


class TextOptions(Fields):
    ONLY = {"verbosity": ("medium",)}
    format: Annotated[PlainFormat | TextSchema, Field(discriminator="type")] = PlainFormat(
        type="text"
    )


class ReasoningOptions(Fields):
    # The reasoning is given whole, so there is no summary.
    IGNORED = ("summary", "generate_summary")
    ONLY = {"context": ("auto",), "mode": ("standard",)}
    effort: Effort | None = None


class CacheOptions(Fields):
    IGNORED = ("mode", "ttl", "comparison_response_id")
    ONLY = {"prewarm": (False,)}


class ResponseRequest(Generating):
    IGNORED = (
        *BOOKKEEPING,
        "stream_options",
        "client_metadata",
        "storage_routing",
        "access_programs",
        # These are about images and OpenAI's own tools, which are refused.
        "image",
        "max_tool_calls",
    )
    ONLY = {"background": (False,), "truncation": ("disabled",), "context_management": ([],)}

    input: str | Annotated[Items[Item], Field(min_length=1, max_length=MAX_MESSAGES)]
    instructions: str | None = None
    max_output_tokens: Positive | None = None
    include: Items[str] = []
    top_logprobs: TopLogprobs = 0
    tools: Items[Annotated[FunctionTool, Field(discriminator="type")]] = Field(
        [], max_length=MAX_TOOLS
    )
    tool_choice: (
        Literal["auto", "none", "required"]
        | Annotated[FunctionChoice | AllowedChoice, Field(discriminator="type")]
    ) = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    prompt_cache_options: CacheOptions = CacheOptions()
    chat_template_kwargs: dict[str, Any] = {}

    def _messages(self) -> list[Message]:
        messages = [{"role": "system", "content": self.instructions}] if self.instructions else []
        if isinstance(self.input, str):
            return [*messages, {"role": "user", "content": self.input}]
        for item in self.input:
            item.add_to(messages)
        return messages

    def _tool_options(self) -> dict[str, Any]:
        tools, choice = [each.tool() for each in self.tools], self.tool_choice
        if isinstance(choice, FunctionChoice):
            return {"tools": tools, "forced_tool": choice.name}
        if isinstance(choice, AllowedChoice):
            names = [each.name for each in choice.tools]
            return {"tools": allowed_tools(tools, names), "tool_choice": choice.mode}
        return {"tools": tools, "tool_choice": choice}

    def translate(self, model: ServedModel) -> Answer:
        options = ChatOptions(
            parallel_tool_calls=self.parallel_tool_calls,
            grammar=self.constraint("text.format", self.text.format.enforced()),
            template_options=self.chat_template_kwargs,
            **self._tool_options(),
            **reasoning_options(self.reasoning.effort),
        )
        turn = model.turn(self._messages(), options)
        has_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        (request,) = self.requests(
            model,
            [turn.tokens],
            max_tokens=self.max_output_tokens,
            logprobs=self.top_logprobs if has_logprobs else None,
            grammar=turn.grammar,
        )
        repeated = self.model_dump(include=_REPEATED, by_alias=True)
        repeated["model"] = model.name_for(self.model)
        return Response(model, request, turn, self.stream, repeated)


# The fields that a response gives back.
_REPEATED = {
    "instructions",
    "max_output_tokens",
    "parallel_tool_calls",
    "reasoning",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_logprobs",
    "top_p",
}

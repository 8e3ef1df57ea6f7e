"""The requests of Anthropic's /v1/messages and /v1/messages/count_tokens."""

# Each of pydantic's instances gets a copy of a default.
# ruff: noqa: RUF012

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from brazen.lm.chat import ChatOptions, Tool, Turn
from brazen.lm.chat.formats import HEADER_END, ReplyFormat
from brazen.lm.engine.requests import ReasoningBudget
from brazen.serve.apis.conversation import Message, add_to_reply, text_of, tool_call
from brazen.serve.apis.message_events import AnthropicMessage
from brazen.serve.apis.sampling import Count, Generating, Schema, Stops
from brazen.serve.bodies import Fields, Items, typed_by_default
from brazen.serve.errors import ApiError
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer
from brazen.serve.settings import MAX_MESSAGES, MAX_TOOLS


class TextBlock(Fields):
    IGNORED = ("cache_control", "citations", "parsed_output")
    type: Literal["text"]
    text: str


Texts = str | Items[Annotated[TextBlock, Field(discriminator="type")]]


class ThinkingBlock(Fields):
    IGNORED = ("signature", "cache_control")
    type: Literal["thinking"]
    thinking: str


class RedactedBlock(Fields):
    """Another model's reasoning, which only that model can read."""

    IGNORED = ("data", "cache_control")
    type: Literal["redacted_thinking"]


class ToolUseBlock(Fields):
    IGNORED = ("cache_control", "caller")
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(Fields):
    IGNORED = ("cache_control",)
    ONLY = {"status": ("completed",)}
    type: Literal["tool_result"]
    tool_use_id: str
    content: Texts = ""
    is_error: bool = False


_AnyBlock = TextBlock | ThinkingBlock | RedactedBlock | ToolUseBlock | ToolResultBlock


class InputMessage(Fields):
    role: Literal["user", "assistant", "system"]
    content: str | Items[Annotated[_AnyBlock, Field(discriminator="type")]]

    def add_to(self, messages: list[Message]) -> None:
        """Neighbours of one role make one turn."""
        content = self.content or ""
        for block in (
            [TextBlock(type="text", text=content)] if isinstance(content, str) else content
        ):
            match self.role, block:
                case "assistant", TextBlock():
                    add_to_reply(messages, text=block.text)
                case "assistant", ThinkingBlock():
                    add_to_reply(messages, reasoning=block.thinking)
                case "assistant", RedactedBlock():
                    add_to_reply(messages)
                case "assistant", ToolUseBlock():
                    arguments = json.dumps(block.input, ensure_ascii=False)
                    add_to_reply(messages, call=tool_call(block.id, block.name, arguments))
                case "user", ToolResultBlock():
                    # Templates have no other way to say so.
                    text = "Error: " * block.is_error + text_of(block.content)
                    result = {"role": "tool", "tool_call_id": block.tool_use_id, "content": text}
                    messages.append(result)
                case role, TextBlock() if messages and messages[-1]["role"] == role:
                    messages[-1]["content"] += "\n" + block.text
                case role, TextBlock():
                    messages.append({"role": role, "content": block.text})
                case role, _:
                    message = f"In `messages`, the {role} cannot have a {block.type} block."
                    raise ApiError(400, message, "messages")


class CustomTool(Fields):
    IGNORED = ("cache_control", "eager_input_streaming")
    ONLY = {"defer_loading": (False,), "allowed_callers": (["direct"],)}
    type: Literal["custom"] = "custom"
    name: str = Field(min_length=1)
    description: str = ""
    input_schema: Schema
    input_examples: Items[dict[str, Any]] = []
    strict: bool = False

    def tool(self) -> Tool:
        examples = {"examples": self.input_examples} if self.input_examples else {}
        return Tool(self.name, self.description, self.input_schema | examples, self.strict)


class ToolMode(Fields):
    type: Literal["auto", "any", "none"]
    disable_parallel_tool_use: bool = False


class ForcedTool(Fields):
    type: Literal["tool"]
    name: str
    disable_parallel_tool_use: bool = False


class Thinking(Fields):
    type: Literal["enabled", "adaptive", "disabled"]
    #: The reasoning is ended there. A template that takes `thinking_budget` gets it too.
    budget_tokens: Count | None = None
    display: Literal["summarized", "omitted"] = "summarized"

    def budget(self, form: ReplyFormat) -> ReasoningBudget | None:
        if not self.budget_tokens or self.type == "disabled" or form.in_answer:
            return None
        if channels := form.channels:
            start, end = channels.reasoning + HEADER_END, channels.ends[0]
        elif thinking := form.thinking:
            start, end = "" if form.in_reasoning else thinking.start, thinking.end
        else:
            return None
        return ReasoningBudget(self.budget_tokens, start, end)


class OutputFormat(Fields):
    type: Literal["json_schema"]
    schema_: Schema = Field(alias="schema")


class OutputConfig(Fields):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: OutputFormat | None = None


class CountTokensRequest(Generating):
    IGNORED = (
        "metadata",
        "cache_control",
        "service_tier",
        "speed",
        "inference_geo",
        "diagnostics",
        "user_profile_id",
        "workspace_id",
    )
    ONLY = {
        "context_management": (
            {"edits": []},
            {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        )
    }

    messages: Items[InputMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    system: Texts = ""
    tools: Items[Annotated[CustomTool, Field(discriminator="type"), typed_by_default("custom")]] = (
        Field([], max_length=MAX_TOOLS)
    )
    tool_choice: Annotated[ToolMode | ForcedTool, Field(discriminator="type")] = ToolMode(
        type="auto"
    )
    thinking: Thinking = Thinking(type="disabled")
    output_config: OutputConfig = OutputConfig()
    chat_template_kwargs: dict[str, Any] = {}

    def turn(self, model: ServedModel) -> Turn:
        system = text_of(self.system)
        messages: list[Message] = [{"role": "system", "content": system}] if system else []
        for message in self.messages:
            message.add_to(messages)
        choice, form = self.tool_choice, self.output_config.format
        variables = dict(self.chat_template_kwargs)
        leaves_thinking = "enable_thinking" in variables and "thinking" not in self.model_fields_set
        if budget := self.thinking.budget_tokens:
            variables["thinking_budget"] = budget
        options = ChatOptions(
            tools=[each.tool() for each in self.tools],
            tool_choice=_TOOL_CHOICES[choice.type],
            forced_tool=choice.name if isinstance(choice, ForcedTool) else None,
            parallel_tool_calls=not choice.disable_parallel_tool_use,
            grammar=self.constraint("output_config.format", form.schema_ if form else None),
            thinking=None if leaves_thinking else self.thinking.type != "disabled",
            reasoning_effort=self.output_config.effort,
            template_options=variables,
            continue_final_message=messages[-1]["role"] == "assistant",
        )
        return model.turn(messages, options)


_TOOL_CHOICES: dict[str, Literal["auto", "none", "required"]] = {
    "auto": "auto",
    "tool": "auto",
    "any": "required",
    "none": "none",
}


class MessageRequest(CountTokensRequest):
    max_tokens: Count
    stop_sequences: Stops = []

    def translate(self, model: ServedModel) -> Answer:
        turn = self.turn(model)
        (request,) = self.requests(
            model,
            [turn.tokens],
            max_tokens=self.max_tokens,
            stop=self.stop_sequences,
            grammar=turn.grammar,
            reasoning_budget=self.thinking.budget(turn.form),
        )
        shows_thinking = self.thinking.display != "omitted"
        name = model.name_for(self.model)
        return AnthropicMessage(name, request, turn, self.stream, shows_thinking)

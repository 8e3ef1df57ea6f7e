"""Render a chat with the model's template, after finding out what the template can show."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import render_jinja_template

from brazen.lm.chat import messages as rewriting
from brazen.lm.chat.calls import HERMES, MISTRAL, CallFormat, own_format
from brazen.lm.chat.formats import HARMONY, channels_of, thinking_of
from brazen.lm.chat.messages import Message
from brazen.lm.chat.options import ChatOptions, Tool
from brazen.lm.chat_templates import by_name
from brazen.lm.control_tokens import TextEncoder
from brazen.lm.errors import explaining

PROBE = "zebra_quartz"
USER, ANSWER = {"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}
SYSTEM = {"role": "system", "content": PROBE}


@functools.cache
def _reserved_names() -> frozenset[str]:
    """The renderer's own parameters, and the functions that it gives to every template."""
    functions = (PreTrainedTokenizerBase.apply_chat_template, render_jinja_template)
    parameters = (name for each in functions for name in inspect.signature(each).parameters)
    given = ("messages", "raise_exception", "strftime_now", "namespace", "range", "dict")
    return frozenset((*parameters, *given, *PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES))


def _variables(options: ChatOptions) -> dict[str, Any]:
    for name in options.template_options:
        if name in _reserved_names() or not name.isidentifier():
            raise ValueError(f"{name!r:.60} cannot be set as a variable of the chat template.")
    chosen = {"enable_thinking": options.thinking, "reasoning_effort": options.reasoning_effort}
    return {**options.template_options, **{k: v for k, v in chosen.items() if v is not None}}


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.encoder = TextEncoder(tokenizer)
        self._text = "\n".join(by_name(tokenizer.chat_template).values())
        self.channels = channels_of(tokenizer, self._text)
        self.thinking = None if self.channels else thinking_of(tokenizer, self._text)

    def _apply(self, messages: list[Message], **variables: Any) -> str:
        variables.setdefault("add_generation_prompt", True)
        return self._tokenizer.apply_chat_template(messages, tokenize=False, **variables)

    def _shows(self, *messages: Message, **variables: Any) -> bool:
        try:
            return PROBE in self._apply(list(messages), **variables)
        except Exception:  # A template refuses what it cannot show in any way that it likes.
            return False

    @functools.cached_property
    def _shows_first_system(self) -> bool:
        return self._shows(SYSTEM, USER)

    @functools.cached_property
    def _keeps_system_after_user(self) -> bool:
        """Mistral NeMo's shows it only if the last message is the user's."""
        return self._shows(SYSTEM, USER, ANSWER, add_generation_prompt=False)

    @functools.cached_property
    def _shows_later_system(self) -> bool:
        return self._shows(SYSTEM | {"content": "c"}, USER, ANSWER, SYSTEM, USER)

    @functools.cached_property
    def _own_calls(self) -> CallFormat | None:
        return own_format(self._tokenizer, self._text)

    @functools.cached_property
    def _knows_tools(self) -> bool:
        """Whether it lists tools and shows calls, in a format that can be read."""
        if self.channels is not HARMONY and self._own_calls is None:
            return False
        return self._shows(USER, tools=[Tool(PROBE).as_function()]) and self._shows_calls(PROBE)

    def _shows_calls(self, *names: str) -> bool:
        calls = [{"id": "a" * 9, "function": {"name": name}} for name in names]
        chat = rewriting.normalized([USER, {"role": "assistant", "tool_calls": calls}])
        return self._shows(*chat, tools=[Tool("other").as_function()], add_generation_prompt=False)

    @functools.cached_property
    def _shows_second_call(self) -> bool:
        return self._shows_calls("first", PROBE)

    @property
    def calls(self) -> CallFormat | None:
        """The format of calls within an answer. Harmony's are messages of their own."""
        if self.channels is HARMONY:
            return None
        return self._own_calls if self._knows_tools else HERMES

    def _fitted(self, messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
        if tools or any(m["role"] == "tool" or "tool_calls" in m for m in messages):
            if not self._knows_tools:
                messages = rewriting.with_tools_as_text(messages, tools)
            elif MISTRAL.start in self._text:
                messages = rewriting.with_short_ids(messages)
            elif not self._shows_second_call:
                messages = rewriting.with_single_calls(messages)
        systems = [at for at, message in enumerate(messages) if message["role"] == "system"]
        if systems:
            is_answered = messages[-1]["role"] in ("assistant", "tool")
            first = self._shows_first_system and (not is_answered or self._keeps_system_after_user)
            if not (self._shows_later_system if systems[-1] else first):
                messages = rewriting.with_system_as_user(messages, keep_first=first)
        return messages

    def _protected(self, message: Message) -> Message:
        protected = self.encoder.protect(message)
        if message["role"] == "assistant" and self.thinking:
            # Some clients send reasoning back within the content, where templates look for it.
            markers = (self.thinking.start, self.thinking.end)
            protected["content"] = self.encoder.protect(message["content"], markers)
        if self.channels is HARMONY and "tool_calls" in message and "reasoning_content" in message:
            # Its template takes only one of the two before a call, and shows either as reasoning.
            parts = (protected.pop("reasoning_content"), protected["content"])
            protected["content"] = "\n\n".join(filter(None, parts))
        return protected

    def render(self, messages: list[Message], options: ChatOptions) -> str:
        """The prompt, for `encoder`: only the template's own text gives control tokens."""
        variables = _variables(options)
        tools = () if options.tool_choice == "none" and not options.must_call else options.tools
        if tools and self._knows_tools:
            variables["tools"] = [tool.as_function() for tool in tools]
        if options.continue_final_message:
            variables |= {"continue_final_message": True, "add_generation_prompt": False}
        protected = [self._protected(message) for message in self._fitted(messages, tools)]
        try:
            with explaining("The model's chat template fails on these messages"):
                return self._apply(protected, **self.encoder.protect(variables))
        except ValueError as error:
            raise ValueError(self.encoder.unmarked(str(error))) from error

"""Prepare one turn of a chat: its prompt, its grammar and the parser of its reply."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from brazen.lm.chat.formats import ReplyFormat
from brazen.lm.chat.messages import Message, normalized
from brazen.lm.chat.options import ChatOptions
from brazen.lm.chat.replies import ReplyParser
from brazen.lm.chat.templates import Template

DEFAULTS = ChatOptions()


@dataclass(frozen=True)
class Turn:
    tokens: list[int]
    #: For the request, if the options constrain the reply.
    grammar: str | None
    form: ReplyFormat

    def parser(self) -> ReplyParser:
        """A new parser, for one reply."""
        return ReplyParser(self.form)


class Chat:
    """Prepares turns for one model, on any thread. It keeps no history."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = Template(tokenizer)
        self._marks_first_word = tokenizer.tokenize("a")[0].startswith("\u2581")

    def _form(self, prompt: str, last: Message, options: ChatOptions) -> ReplyFormat:
        template, tools = self._template, options.callable_tools
        in_reasoning, in_answer = False, options.continue_final_message
        if thinking := template.thinking:
            if in_answer:
                begun = last["content"]
                in_reasoning = begun.rfind(thinking.start) > begun.rfind(thinking.end)
            else:
                in_reasoning = prompt.rstrip().endswith(thinking.start)
                in_answer = prompt.rstrip().endswith(thinking.end)
                # Without a grammar, a model may reason even though it was told not to.
                in_answer |= options.thinking is False and options.constrains_reply
        return ReplyFormat(
            channels=template.channels,
            thinking=thinking,
            in_reasoning=in_reasoning,
            in_answer=in_answer and not in_reasoning,
            calls=template.calls if tools else None,
            tools=tools,
            ignored=tuple(self._tokenizer.structural_markers),
            is_verbatim=options.grammar is not None,
            opens_with_space=self._marks_first_word
            and not (options.grammar or options.continue_final_message),
        )

    def _render(self, messages: Sequence[Message], options: ChatOptions) -> tuple[str, Message]:
        chat = normalized(messages)
        if options.continue_final_message and chat[-1]["role"] != "assistant":
            raise ValueError("Only a message of the assistant can be continued.")
        prompt = self._template.render(chat, options)
        try:
            prompt.encode()
        except UnicodeEncodeError as error:
            half = json.dumps(prompt[error.start])
            raise ValueError(f"The chat has {half}, which is half of a character.") from error
        return prompt, chat[-1]

    def prepare(self, messages: Sequence[Message], options: ChatOptions = DEFAULTS) -> Turn:
        """`messages` are in OpenAI's form. Raises a ValueError that names what is wrong."""
        if not self._tokenizer.has_chat_template:
            raise ValueError("This model has no chat template, so it can only continue plain text.")
        options.check()
        try:
            prompt, last = self._render(messages, options)
        except RecursionError as error:
            raise ValueError("A tool's schema or arguments are nested too deeply.") from error
        encoder, form = self._template.encoder, self._form(prompt, last, options)
        grammar = None
        if options.constrains_reply:
            # Importing llguidance would slow the start of chats that need none.
            from brazen.lm.chat.constraints import reply_grammar

            grammar = reply_grammar(form, options, encoder.tokens)
        return Turn(encoder.encode(prompt), grammar, form)

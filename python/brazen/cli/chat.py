"""`brazen chat`: a conversation at a terminal, or with a message on each line of the input."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from brazen.cli.answers import Answer, grammar_of, request_options
from brazen.cli.models import Models
from brazen.cli.terminal import Display, aside
from brazen.lm import Engine
from brazen.lm.chat import Chat, ChatOptions

GREETING = "/reset starts afresh, Ctrl-C stops an answer, and /exit or Ctrl-D leaves."
FULL = "The context of {} tokens is full. /reset starts afresh."


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):  # Some builds of Python lack it.
        import readline

        # So that pasted lines are one message.
        readline.parse_and_bind("set enable-bracketed-paste on")
    aside(GREETING)
    while True:
        try:
            if sys.stdout.isatty():
                yield input("> ")
            else:
                aside("> ", end="")
                yield input()
        except KeyboardInterrupt:
            aside("")
        except UnicodeDecodeError:
            aside("That line is not text in the terminal's encoding.")
        except EOFError:
            return aside("")


def _piped_lines() -> Iterator[str]:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            yield line.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError as error:
            raise ValueError(f"Line {number} of the input is not UTF-8 text.") from error


class Conversation:
    """Each prompt has all the turns so far, most of which the engine finds in its prefix cache."""

    def __init__(
        self, engine: Engine, system: str | None, grammar: str | None, request: dict[str, Any]
    ) -> None:
        self._engine, self._chat, self._request = engine, Chat(engine.tokenizer), request
        self._options = ChatOptions(grammar=grammar)
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self.reset()

    def reset(self) -> None:
        self._messages = list(self._opening)

    def ask(self, text: str) -> None:
        """Show the reply. As much of it as was shown stays in the conversation."""
        messages = [*self._messages, {"role": "user", "content": text}]
        turn, context = self._chat.prepare(messages, self._options), self._engine.context_length
        if (length := len(turn.tokens)) >= context:
            raise ValueError(
                f"With this message, the chat has {length} tokens. {FULL.format(context)}"
            )
        answer, parser, display = Answer(), turn.parser(), Display()
        pieces: Any = answer.stream(
            self._engine, turn.tokens, grammar=turn.grammar, **self._request
        )
        try:
            with contextlib.closing(pieces):
                for piece in pieces:
                    display.show(parser.feed(piece))
            display.show(parser.finish())
        finally:
            if display.content or display.reasoning or answer.result.finish_reason == "stop":
                reply = {"content": display.content, "reasoning_content": display.reasoning}
                self._messages = [*messages, {"role": "assistant", **reply}]
            display.end()
        count, cached = len(answer.result.tokens), answer.result.cached_tokens
        aside(
            f"[{count} tokens, {answer.rate:.1f} tok/s; prompt: {length} tokens, {cached} cached]"
        )
        if answer.result.finish_reason == "length":
            aside(FULL.format(context) if length + count >= context else "It reached --max-tokens.")


def _talk(conversation: Conversation) -> None:
    is_typed = sys.stdin.isatty()
    for line in _typed_lines() if is_typed else _piped_lines():
        if line.strip() == "/exit":
            return
        try:
            if line.strip() == "/reset":
                conversation.reset()
                aside("The chat starts afresh.")
            elif line.strip():
                conversation.ask(line)
        except (KeyboardInterrupt, ValueError) as error:
            # A person can try again, but a script's later lines would miss this one.
            if not is_typed:
                raise
            aside(str(error) or "Stopped.")


def chat(options: argparse.Namespace) -> None:
    """Load `options.model` and answer each line of standard input."""
    request, grammar = request_options(options), grammar_of(options)
    models = Models(options)
    if not models.tokenizer.has_chat_template:
        raise ValueError("This model has no chat template. `brazen generate` continues plain text.")
    if not models.leads:
        return models.follow(1)
    with models.engine(1) as engine:
        _talk(Conversation(engine, options.system, grammar, request))

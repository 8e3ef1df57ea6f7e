"""Show a model's words, which must never control the terminal."""

import os
import sys
from collections.abc import Iterable
from typing import TextIO

from brazen.lm.chat import Content, Event, Reasoning

# Unicode has a picture for each of ASCII's control characters, and none for Latin-1's.
_VISIBLE: dict[int, int | None] = {code: 0x2400 + code for code in range(32) if code not in b"\t\n"}
_VISIBLE |= {ord("\r"): None, 0x7F: 0x2421} | dict.fromkeys(range(0x80, 0xA0), 0xFFFD)


def harmless(text: str) -> str:
    return text.translate(_VISIBLE)


def _write(stream: TextIO, text: str) -> None:
    print(text, end="", file=stream, flush=True)


def aside(text: str, end: str = "\n") -> None:
    """Write to standard error, and faintly if that is a terminal."""
    is_styled = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    text = harmless(text)
    _write(sys.stderr, (f"\x1b[2m{text}\x1b[0m" if is_styled else text) + end)


class Display:
    """Writes one reply: its content to standard output, and its reasoning aside."""

    def __init__(self, is_exact: bool = False) -> None:
        """With `is_exact`, the content is for a program, and keeps its control characters."""
        self.content = self.reasoning = ""
        self._is_exact, self._is_reasoning = is_exact, False

    def _end_reasoning(self) -> None:
        if self._is_reasoning:
            _write(sys.stderr, "\n\n")
        self._is_reasoning = False

    def show(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Reasoning):
                aside(event.text if self._is_reasoning else f"Thinking: {event.text}", end="")
                self.reasoning, self._is_reasoning = self.reasoning + event.text, True
            elif isinstance(event, Content):
                self._end_reasoning()
                self.content += event.text
                _write(sys.stdout, event.text if self._is_exact else harmless(event.text))

    def end(self) -> None:
        self._end_reasoning()
        _write(sys.stdout, "\n")

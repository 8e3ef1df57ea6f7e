"""Answers as they grow, and what an API provides to write them out."""

import abc
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_json

from brazen.lm.chat import Content, Reasoning, ToolCall, Turn
from brazen.lm.engine.requests import Request, Result
from brazen.serve.errors import ApiError


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def named_event(kind: str, **fields: Any) -> bytes:
    """A server-sent event whose data repeats its name."""
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), to_json({"type": kind, **fields}))


@dataclass(eq=False)
class Block:
    """A run of one kind of output. The text of a call is its arguments."""

    kind: Literal["reasoning", "text", "call"]
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


#: Pieces of text, each with the block that it was added to.
News = list[tuple[Block, str]]


class Reply:
    """The answer to one request of the engine's. With no `turn`, all of it is text."""

    def __init__(self, index: int, request: Request, turn: Turn | None) -> None:
        self.index, self.request = index, request
        self._parser = turn.parser() if turn else None
        self.blocks: list[Block] = []
        self.part_count = self.token_count = self.reasoning_tokens = 0
        self.last_part = Result()

    def add(self, part: Result) -> News:
        self.last_part = part
        self.part_count += 1
        self.token_count += len(part.tokens)
        if not self._parser:
            return [self._append(Content(part.text))] if part.text else []
        events = self._parser.feed(part.text) if part.text else []
        if part.finish_reason:
            events = [*events, *self._parser.finish()]
        return [self._append(event) for event in events]

    def _append(self, event: Reasoning | Content | ToolCall) -> tuple[Block, str]:
        if isinstance(event, ToolCall):
            self.blocks.append(Block("call", event.name, [event.arguments]))
            return self.blocks[-1], event.arguments
        kind: Literal["reasoning", "text"] = "text"
        if isinstance(event, Reasoning):
            kind, self.reasoning_tokens = "reasoning", self.token_count
        if not self.blocks or self.blocks[-1].kind != kind:
            self.blocks.append(Block(kind))
        self.blocks[-1].pieces.append(event.text)
        return self.blocks[-1], event.text

    def text(self, kind: str = "text") -> str:
        return "".join(block.text for block in self.blocks if block.kind == kind)

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.blocks if block.kind == "call"]

    @property
    def is_cut_short(self) -> bool:
        return self.last_part.finish_reason == "length"


class Answer(abc.ABC):
    """The engine's requests for one HTTP request, and how their replies are written.

    A stream is `begin`, `write` for each part, and `end` or `fail`. Otherwise it is `keep` for
    each part, and `whole`.
    """

    def __init__(self, requests: Sequence[Request], turn: Turn | None, stream: bool) -> None:
        self.replies = [Reply(index, request, turn) for index, request in enumerate(requests)]
        self.stream = stream

    def begin(self) -> bytes:
        return b""

    @abc.abstractmethod
    def write(self, reply: Reply, part: Result, news: News) -> bytes: ...

    @abc.abstractmethod
    def end(self) -> bytes: ...

    @abc.abstractmethod
    def fail(self, error: ApiError) -> bytes: ...

    @abc.abstractmethod
    def keep(self, reply: Reply, part: Result, news: News) -> None: ...

    @abc.abstractmethod
    def whole(self) -> dict[str, Any]: ...

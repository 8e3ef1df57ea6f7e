"""Split a reply, as it streams, into reasoning, content and calls of tools.

The parser is a generator that yields whenever the text so far does not decide what comes next. So
the way in which the text is cut changes only when an event comes, and never what it says.
"""

import json
import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from brazen.lm.chat.calls import Call, CallFormat, Reader, read_json
from brazen.lm.chat.formats import HARMONY, HEADER_END, Channels, ReplyFormat, Thinking
from brazen.lm.chat.options import TOOL_NAME
from brazen.lm.control_tokens import any_of


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Content:
    text: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    #: A JSON object, as text.
    arguments: str


Event = Reasoning | Content | ToolCall
T = TypeVar("T")
Waiting = Generator[None, None, T]

_RECIPIENT = re.compile(rf"\bto=(?:functions\.)?({TOOL_NAME})")
_ESCAPE = re.compile(r"\\.", re.DOTALL)


def _partial_length(text: str, markers: Sequence[str]) -> int:
    """The length of the longest end of `text` that more text could make a marker."""
    for length in range(min(len(text), max(map(len, markers), default=0)), 0, -1):
        end = text[-length:]
        if any(marker.startswith(end) and marker != end for marker in markers):
            return length
    return 0


class ReplyParser:
    """Every character comes out, except markers and the whitespace that is next to them."""

    def __init__(self, form: ReplyFormat) -> None:
        self._form = form
        self._text, self._is_whole = "", False
        self._events: list[Event] = []
        self._steps = self._messages(form.channels) if form.channels else self._reply()

    def feed(self, text: str) -> list[Event]:
        self._text += text
        next(self._steps, None)
        events, self._events = self._events, []
        return events

    def finish(self) -> list[Event]:
        """The events that were waiting for more text."""
        self._is_whole = True
        return self.feed("")

    def _emit(self, kind: type[Reasoning | Content], text: str) -> None:
        if text:
            self._events.append(kind(text))

    def _content(self, text: str) -> None:
        self._emit(Content, text)

    def _take(self, length: int) -> str:
        taken, self._text = self._text[:length], self._text[length:]
        return taken

    def _opens_with(self, markers: Sequence[str], after_space: bool = True) -> Waiting[str | None]:
        """The marker that comes next, if one does. Nothing is taken."""
        while True:
            text = self._text.lstrip() if after_space else self._text
            if found := next((marker for marker in markers if text.startswith(marker)), None):
                return found
            if self._is_whole or not any(marker.startswith(text) for marker in markers):
                return None
            yield

    def _space(self) -> Waiting[str]:
        while not self._is_whole and not self._text.strip():
            yield
        return self._take(len(self._text) - len(self._text.lstrip()))

    def _until(
        self, markers: Sequence[str], give: Callable[[str], None], trim: bool = False
    ) -> Waiting[tuple[str, str]]:
        """Pass text to `give` up to a marker, which is taken and returned, or "" at the end.

        With `trim`, the whitespace before the marker is returned before it, and not given.
        """
        pattern = re.compile(any_of(markers))
        while True:
            held = 0 if self._is_whole else _partial_length(self._text, markers)
            end = len(self._text) - held
            found = pattern.search(self._text)
            if found and found.start() < end:
                text = self._take(found.start())
                kept = text.rstrip() if trim else text
                give(kept)
                return text[len(kept) :], self._take(len(found[0]))
            if self._is_whole:
                give(self._take(end))
                return "", ""
            give(self._take(len(self._text[:end].rstrip()) if trim else end))
            yield

    def _collect(self, markers: Sequence[str], may_quote: bool = False) -> Waiting[tuple[str, str]]:
        """The text up to a marker, and the marker. With `may_quote`, a JSON string can hold one."""
        text, quotes = "", 0
        while True:
            parts: list[str] = []
            _, marker = yield from self._until(markers, parts.append)
            new = "".join(parts)
            text, quotes = text + new, quotes + _ESCAPE.sub("", new).count('"')
            if not (marker and may_quote and quotes % 2 and text.lstrip().startswith("{")):
                return text, marker
            text += marker

    def _reasoning(self, ends: Sequence[str]) -> Waiting[None]:
        yield from self._space()
        yield from self._until(ends, lambda text: self._emit(Reasoning, text), trim=True)

    def _reply(self) -> Waiting[None]:
        form = self._form
        if form.opens_with_space and (yield from self._opens_with([" "], after_space=False)):
            self._take(1)
        if form.thinking and not form.in_answer:
            yield from self._thought(form.thinking)
        yield from self._answer(())

    def _thought(self, thinking: Thinking) -> Waiting[None]:
        form = self._form
        # A model may write the marker again, after the template has.
        if (yield from self._opens_with([thinking.start], after_space=not form.is_verbatim)):
            yield from self._space()
            self._take(len(thinking.start))
        elif not form.in_reasoning:
            return
        yield from self._reasoning([thinking.end])
        if not form.is_verbatim:
            yield from self._space()
        elif (yield from self._opens_with([thinking.gap], after_space=False)):
            self._take(len(thinking.gap))

    def _messages(self, channels: Channels) -> Waiting[None]:
        # A grammar's content is the last message, and only a stop token ends it.
        ends = () if self._form.is_verbatim else channels.ends
        if self._form.in_answer:
            yield from self._answer(ends)
        while self._text or not self._is_whole:
            header, found = yield from self._collect([HEADER_END])
            recipient = _RECIPIENT.search(header)
            if not found:
                # A header that was cut short says nothing, but a model may also write none.
                bare = header.removeprefix(channels.next_message)
                opens = bare.lstrip().startswith(("<|", "to="))
                self._content("" if opens else bare)
            elif channels.reasoning in header and not (recipient and channels is HARMONY):
                yield from self._reasoning(channels.ends)
            elif recipient and channels is HARMONY:
                yield from self._call_message(recipient[1], channels)
            else:
                yield from self._answer(ends)

    def _call_message(self, name: str, channels: Channels) -> Waiting[None]:
        body, _ = yield from self._collect(channels.ends, may_quote=True)
        if self._read(body, lambda text, _: ([(name, json.loads(text))], "")) is None:
            self._content(body)

    def _answer(self, ends: Sequence[str]) -> Waiting[None]:
        form = self._form
        calls = form.calls if form.tools else None
        starts = [calls.start] if calls else []
        if calls and calls.is_bare and (yield from self._opens_with(["{"])):
            yield from self._calls(calls, "")
        if form.is_verbatim and not (yield from self._opens_with(starts, after_space=False)):
            yield from self._until((), self._content)
        markers = [*starts, *ends, *form.ignored]
        while True:
            space, marker = yield from self._until(markers, self._content, trim=bool(calls))
            if calls and marker == calls.start:
                yield from self._calls(calls, space + marker)
            elif marker in form.ignored:
                self._content(space)
            else:
                return

    def _calls(self, calls: CallFormat, opening: str) -> Waiting[None]:
        body, end = yield from self._collect([calls.end] if calls.end else [], may_quote=True)
        rest = self._read(body, read_json)
        if rest is None and calls.read is not read_json:
            rest = self._read(body, calls.read)
        if rest is None:
            self._content(opening + body + end)
        else:
            # The reply may have been cut short within the marker.
            self._content("" if not end and calls.end.startswith(rest.strip()) else rest.strip())
            yield from self._space()

    def _read(self, text: str, read: Reader) -> str | None:
        """Emit the calls in `text` and return what is left, or None if it has no valid ones."""
        try:
            calls, rest = read(text, self._form.tools)
            events = [self._event(call) for call in calls]
        except Exception:  # mlx-lm's parsers answer bad text with any type of exception.
            return None
        self._events += events
        return rest if events else None

    def _event(self, call: Call) -> ToolCall:
        name, arguments = call
        if not isinstance(arguments, dict) or all(tool.name != name for tool in self._form.tools):
            raise ValueError("This is no call of one of the tools.")
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
        # Half of a surrogate pair can be written only as an escape.
        return ToolCall(name, text.encode(errors="backslashreplace").decode())

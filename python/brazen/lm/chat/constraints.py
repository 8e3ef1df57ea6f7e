"""The grammar of a whole reply: any reasoning, and then content or calls of tools."""

import json
import re
from collections.abc import Mapping
from typing import Any

from brazen.lm import grammars
from brazen.lm.chat.calls import MISTRAL_LIST, CallFormat, read_json
from brazen.lm.chat.formats import HEADER_END, Channels, ReplyFormat
from brazen.lm.chat.options import ChatOptions, Tool
from brazen.lm.control_tokens import any_of
from brazen.lm.grammars.matching import named_parts

ANY_TEXT = "/(?s:.*)/"
ANY_OBJECT = {"type": "object"}
NO_ARGUMENTS = ANY_OBJECT | {"additionalProperties": False}
# What the parser would not take for a call that has no marker.
NOT_A_BARE_CALL = r'~/\s*\{(?s:.*)"(parameters|arguments)"(?s:.*)/'
MAX_SCHEMA_BYTES = 256 * 1024


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _arguments(tool: Tool, must_call: bool) -> str:
    """A forced call follows the tool's schema too, where a grammar can express that."""
    if tool.strict or must_call:
        try:
            if tool.parameters.get("type", "object") != "object":
                raise ValueError("Its type should be 'object'.")
            return grammars.json_schema((tool.parameters or NO_ARGUMENTS) | ANY_OBJECT)
        except ValueError as error:
            if tool.strict:
                raise ValueError(f"The parameters of the tool {tool.name!r}: {error}") from error
    return grammars.json_schema(ANY_OBJECT)


class _Writer:
    """Each method gives an expression in Lark, and keeps the rules that it needs."""

    def __init__(self, form: ReplyFormat, options: ChatOptions, tokens: Mapping[str, int]) -> None:
        self._form, self._options, self._tokens = form, options, tokens
        self._token = re.compile(f"({any_of(tokens)})")
        self._rules: list[str] = []
        self._parts: dict[str, str] = {}

    def _rule(self, name: str, body: str, attributes: str = "") -> str:
        name += str(len(self._rules))
        self._rules.append(f"{name}{attributes}: {body}")
        return name

    def _part(self, grammar: str) -> str:
        return "@" + self._parts.setdefault(grammar, f"part{len(self._parts)}")

    def _literal(self, text: str) -> str:
        pieces = filter(None, self._token.split(text))
        tokens = self._tokens
        return " ".join(f"<[{tokens[it]}]>" if it in tokens else _quoted(it) for it in pieces)

    def _text_without(self, marker: str, condition: str = ANY_TEXT) -> str:
        """The parser sees only text, so other tokens must not spell the marker either."""
        return self._rule("TEXT", f"{condition} & ~({ANY_TEXT} {_quoted(marker)} {ANY_TEXT})")

    def _through(self, marker: str) -> str:
        """Any text up to the first `marker`, and the marker."""
        if self._token.match(marker):
            return f"{self._text_without(marker)} {self._literal(marker)}"
        return self._rule("through", f"{ANY_TEXT} {_quoted(marker)}", "[lazy]")

    def _one_call(self, before: str, after: str) -> str:
        choices = [
            f"{self._literal(before.replace('NAME', tool.name))} "
            f"{self._part(_arguments(tool, self._options.must_call))} {self._literal(after)}"
            for tool in self._form.tools
        ]
        return self._rule("call", " | ".join(choices))

    def _calls(self, calls: CallFormat) -> str:
        """What follows the marker that starts the calls."""
        options = self._options
        is_free = not options.must_call and not any(tool.strict for tool in self._form.tools)
        # Only their number is limited, and these tags hold one, so the model keeps its own syntax.
        if is_free and calls.read is not read_json and calls.end == "</tool_call>":
            one = self._through(calls.end)
            again = f'("\\n" {self._literal(calls.start)} {one})*'
            return f"{one} {again}" if options.parallel_tool_calls else one
        one = body = self._one_call(calls.before, calls.after)
        if calls.between and options.parallel_tool_calls and options.forced_tool is None:
            body = f"{one} ({self._literal(calls.between)} {one})*"
        return f'"[" {body} "]"' if calls is MISTRAL_LIST else f"{body} {self._literal(calls.end)}"

    def _answer(self) -> str:
        form, options = self._form, self._options
        content = self._part(options.grammar) if options.grammar else ANY_TEXT
        if not form.tools or not form.calls:
            return content
        start, body = form.calls.start, self._calls(form.calls)
        opening = self._literal(start) + "?" * form.calls.is_bare
        if form.calls.is_bare and not self._token.match(start):
            opening = ""
        if options.must_call:
            return f"{opening} {body}"
        if options.grammar:
            return f"({content} | {opening} {body})"
        if form.calls.is_bare:
            text = self._text_without(start, f"{ANY_TEXT} & {NOT_A_BARE_CALL}")
            return f"({text} | {opening} {body})"
        return f"({self._text_without(start)} | {self._through(start)} {body})"

    def _reasoning(self) -> str:
        form = self._form
        if not form.thinking or form.in_answer:
            return ""
        rest = f"{self._through(form.thinking.end)} {self._literal(form.thinking.gap)}"
        return rest if form.in_reasoning else f"({self._literal(form.thinking.start)} {rest})?"

    def _messages(self, channels: Channels) -> str:
        form, options = self._form, self._options
        if form.in_answer and not options.must_call:
            return self._text_without(channels.ends[0])
        joint = f"{self._through(channels.ends[0])} {self._literal(channels.next_message)}"
        opening = f"({self._literal(channels.reasoning + HEADER_END)} {joint})?"
        choices = []
        if not options.must_call:
            text = self._part(options.grammar) if options.grammar else None
            text = text or self._text_without(channels.ends[0])
            choices.append(f"{self._literal(channels.answer + HEADER_END)} {text}")
        if form.tools:
            before, after = channels.call + HEADER_END, ""
            if calls := form.calls:
                before, after = before + calls.start + calls.before, calls.after + calls.end
            choices.append(self._one_call(before, after))
        return f"{joint if form.in_answer else ''} {opening} ({' | '.join(choices)})"

    def grammar(self) -> str:
        channels = self._form.channels
        start = self._messages(channels) if channels else f"{self._reasoning()} {self._answer()}"
        parts: list[Any] = [{"lark_grammar": "\n".join([f"start: {start}", *self._rules])}]
        for grammar, name in self._parts.items():
            parts += named_parts(grammar, name)
        return json.dumps({"grammars": parts})


def reply_grammar(form: ReplyFormat, options: ChatOptions, tokens: Mapping[str, int]) -> str:
    """`tokens` are the ids of the model's control tokens."""
    held = [tool.parameters for tool in form.tools if tool.strict or options.must_call]
    if (size := len(json.dumps(held))) > MAX_SCHEMA_BYTES:
        raise ValueError(f"The tools' schemas have {size} bytes. The limit is {MAX_SCHEMA_BYTES}.")
    return _Writer(form, options, tokens).grammar()

"""The tokens that give a chat its structure, and how to encode text that only spells one."""

import re
import secrets
from collections.abc import Collection
from typing import Any

from brazen.lm.chat_templates import by_name


def control_tokens(tokenizer: Any) -> dict[str, int]:
    """The special tokens, and the added ones that a template or a reply's format uses."""
    markers = [
        *by_name(tokenizer.chat_template).values(),
        *(tokenizer.think_start, tokenizer.think_end),
        *(tokenizer.tool_call_start, tokenizer.tool_call_end),
    ]
    used = "\n".join(filter(None, markers))
    found = {
        token.content: index
        for index, token in tokenizer.added_tokens_decoder.items()
        if token.special or (token.content[:1] in "<[" and token.content in used)
    }
    # Text can spell a single character in no other way.
    return {text: index for text, index in found.items() if len(text) > 1}


def any_of(texts: Collection[str]) -> str:
    """A regular expression for the longest of `texts` that matches."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


class TextEncoder:
    """Encodes a text of which only some parts may give control tokens.

    `protect` puts a random mark into each spelling of one. The mark is made of digits, which pass
    unchanged through a template's filters. `encode` then cuts the text at the marks.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.tokens = control_tokens(tokenizer)
        self._spelling = re.compile(f"(?=({any_of(self.tokens)})).", re.DOTALL)
        self._mark = str(10**30 + secrets.randbelow(10**30))
        self._newline = self._ids("\n")

    def _ids(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def protect(self, value: Any, spared: Collection[str] = ()) -> Any:
        """A copy of JSON-like data in which no text spells a control token, except `spared`."""
        if isinstance(value, str):
            return self._spelling.sub(lambda at: at[0] + self._mark * (at[1] not in spared), value)
        if isinstance(value, dict):
            return {self.protect(key): self.protect(each) for key, each in value.items()}
        return [self.protect(each) for each in value] if isinstance(value, list | tuple) else value

    def unmarked(self, text: str) -> str:
        return text.replace(self._mark, "")

    def _continuation(self, text: str) -> list[int]:
        """SentencePiece puts a space before a text, so this one is encoded as a second line."""
        ids, skipped = self._ids("\n" + text), len(self._newline)
        return ids[skipped:] if ids[:skipped] == self._newline else self._ids(text)

    def encode(self, text: str) -> list[int]:
        """With no marks in it, the tokenizer's own ids."""
        first, *others = text.split(self._mark)
        ids = self._ids(first)
        for piece in others:
            ids += self._continuation(piece)
        return ids

"""Turn token ids back into the text that they came from, whole or as a stream."""

import re
from collections.abc import Sequence
from typing import Any

from mlx_lm.tokenizer_utils import StreamingDetokenizer
from tokenizers import Tokenizer, pre_tokenizers

REPLACEMENT = "\ufffd"
# A character has at most this many tokens.
CONTEXT_TOKENS = 4
BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
# Byte-level BPE spells the first byte of a longer character as one of these letters.
_LEAD_BYTE = re.compile(r"[\xc2-\xf4]")
_BYTE_LEVEL = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


class Decoder:
    """A tokenizer's decoder, which gives added tokens as they are written.

    The library decodes them like any other token. So a byte-level decoder reads an accented letter
    as a lone byte, and a SentencePiece one turns its mark for a space into a space.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._added = tokenizer.get_added_tokens_decoder()

    def _decode(self, tokens: list[str]) -> str:
        decoder = self._tokenizer.decoder
        return decoder.decode(tokens) if decoder else " ".join(tokens)

    def _spelling(self, index: int, token: str) -> list[str]:
        """Tokens that the decoder turns into the text of an added token."""
        text = self._decode([token])
        if text == token or BYTE_TOKEN.fullmatch(token):
            return [token]
        # A token of the ordinary vocabulary may be listed as added too.
        again = self._tokenizer.encode(text, add_special_tokens=False).ids
        if index in again and REPLACEMENT not in text:
            return [token]
        spellings = (
            [piece for piece, _ in _BYTE_LEVEL.pre_tokenize_str(token)],
            [f"<0x{byte:02X}>" for byte in token.encode()],
        )
        return next((each for each in spellings if self._decode(each) == token), [token])

    def _is_byte(self, tokens: list[str], at: int) -> bool:
        """An added letter shares its id with the byte that is spelled so. Its neighbours decide."""
        before, after = tokens[max(at - 3, 0) : at], tokens[at + 1 : at + 4]
        as_byte, as_letter = (self._decode([*before, it, *after]) for it in (tokens[at], "a"))
        return REPLACEMENT in as_letter and as_byte.count(REPLACEMENT) <= as_letter.count(
            REPLACEMENT
        )

    def __call__(self, ids: list[int], skip_special_tokens: bool) -> str:
        """The text of `ids`. An id that has no token, such as a model's spare row, gives none."""
        added, token_of = self._added, self._tokenizer.id_to_token
        if added.keys().isdisjoint(ids):
            return self._tokenizer.decode(ids)
        if skip_special_tokens:
            ids = [index for index in ids if index not in added or not added[index].special]
        known = [(index, token) for index in ids if (token := token_of(index)) is not None]
        tokens = [token for _, token in known]
        spelled: list[str] = []
        for at, (index, token) in enumerate(known):
            is_added = index in added and not (len(token) == 1 and self._is_byte(tokens, at))
            spelled += self._spelling(index, token) if is_added else [token]
        return self._decode(spelled)


class Detokenizer(StreamingDetokenizer):
    """Streams the very text that `tokenizer.decode` gives, in constant time for each token.

    A decoder treats its first token apart, so new tokens are decoded after those last shown.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.reset()

    def reset(self) -> None:
        self.text, self.offset = "", 0
        self.tokens: list[int] = []
        # The tokens in [_context, _pending) were shown last. Alone, they give `_shown` characters.
        self._context = self._pending = self._shown = 0

    def follow(self, prompt: Sequence[int]) -> None:
        """Streams what comes after `prompt`, so that a first token keeps its leading space."""
        self.tokens = list(prompt[-CONTEXT_TOKENS:])
        if (text := self._decode()).endswith(REPLACEMENT):
            self.tokens, text = [], ""
        self._pending, self._shown = len(self.tokens), len(text)

    def _show(self, text: str) -> None:
        if len(text) > self._shown:
            self.text += text[self._shown :]
            self._context, self._pending = self._pending, len(self.tokens)
            self._shown = len(self._decode())

    def _decode(self) -> str:
        return self._tokenizer.decode(self.tokens[self._context :])

    def add_token(self, token: int) -> None:
        self.tokens.append(token)
        text = self._decode()
        last = text[-1:]
        may_be_byte = (
            _LEAD_BYTE.match(last) and self._tokenizer.convert_ids_to_tokens(token) == last
        )
        if last != REPLACEMENT and not may_be_byte:
            self._show(text)

    def finalize(self) -> None:
        self._show(self._decode())

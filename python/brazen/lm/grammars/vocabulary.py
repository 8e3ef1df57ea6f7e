"""A tokenizer as llguidance needs it: the bytes of each token, and a way to encode a text."""

from typing import Any

import llguidance
from transformers.convert_slow_tokenizer import bytes_to_unicode

from brazen.lm.control_tokens import TextEncoder
from brazen.lm.tokenizer_decoding import BYTE_TOKEN, REPLACEMENT

# No UTF-8 text has this byte, so llguidance puts it before the tokens that are not text.
NOT_TEXT = b"\xff"
SAMPLE = "a b, c"


def _token_bytes(tokenizer: Any, size: int) -> list[bytes]:
    """Byte-level BPE spells each byte as a letter. SentencePiece marks spaces and lone bytes."""
    tokens = [b""] * size
    anchor = tokenizer.encode("a", add_special_tokens=False)
    is_byte_level = tokenizer.convert_tokens_to_string(["a", "\u0120"]) == "a "
    as_bytes = {ord(letter): byte for byte, letter in bytes_to_unicode().items()}
    for token, index in tokenizer.get_vocab().items():
        if index >= size:
            continue
        if is_byte_level:
            spelled = token.translate(as_bytes)
            tokens[index] = spelled.encode(
                "latin-1" if max(spelled, default="") < "\u0100" else "utf-8"
            )
        elif BYTE_TOKEN.fullmatch(token):
            tokens[index] = bytes.fromhex(token[3:5])
        else:
            tokens[index] = token.replace("\u2581", " ").encode()
    start = len(tokenizer.decode(anchor))
    for index in tokenizer.added_tokens_decoder:
        if index < size and REPLACEMENT not in (text := tokenizer.decode([*anchor, index])):
            tokens[index] = text[start:].encode()
    return tokens


class _Vocabulary:
    """Has the members that `llguidance.TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, tokenizer: Any, size: int, stops: list[int]) -> None:
        self._encoder = TextEncoder(tokenizer)
        self.eos_token_id = stops[0]
        self.tokens = _token_bytes(tokenizer, size)
        for index in {*self._encoder.tokens.values(), *stops}:
            if index < size:
                self.tokens[index] = NOT_TEXT + self.tokens[index]
        self._lone = {token[0]: index for index, token in enumerate(self.tokens) if len(token) == 1}
        if self._spell(self._encoder.encode(SAMPLE, continues=True)) != SAMPLE.encode():
            raise ValueError("A grammar needs a byte-level or SentencePiece tokenizer.")

    def _spell(self, ids: list[int]) -> bytes:
        return b"".join(self.tokens[index] for index in ids if index < len(self.tokens))

    def __call__(self, text: bytes) -> list[int]:
        """The tokens of a text that the grammar leaves no choice in."""
        protected = self._encoder.protect(text.decode(errors="replace"))
        ids = self._encoder.encode(protected, continues=True)
        # A normalizer may have changed the text.
        if self._spell(ids) == text:
            return ids
        return [self._lone[byte] for byte in text if byte in self._lone]


def grammar_vocabulary(tokenizer: Any, size: int) -> llguidance.LLTokenizer:
    """For logits of width `size`. Ids that have no token are never allowed."""
    stops = sorted(index for index in tokenizer.eos_token_ids if 0 <= index < size)
    if not stops:
        raise ValueError("A grammar needs a token that ends the answer, and this model has none.")
    wrapper = llguidance.TokenizerWrapper(_Vocabulary(tokenizer, size, stops))
    return llguidance.LLTokenizer(wrapper, eos_token=stops)

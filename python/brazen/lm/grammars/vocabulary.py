"""A tokenizer as llguidance needs it: the bytes of each token."""

from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from brazen.lm.control_tokens import control_tokens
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


def vocabulary_of(tokenizer: Any, size: int) -> tuple[list[bytes], list[int]]:
    """The tokens and the stop tokens for logits of width `size`. Ids with no token are empty."""
    stops = sorted(index for index in tokenizer.eos_token_ids if 0 <= index < size)
    if not stops:
        raise ValueError("A grammar needs a token that ends the answer, and this model has none.")
    tokens = _token_bytes(tokenizer, size)
    sample = tokenizer.encode(SAMPLE, add_special_tokens=False)
    if b"".join(tokens[index] for index in sample if index < size).strip() != SAMPLE.encode():
        raise ValueError("A grammar needs a byte-level or SentencePiece tokenizer.")
    for index in {*control_tokens(tokenizer).values(), *stops}:
        if index < size:
            tokens[index] = NOT_TEXT + tokens[index]
    return tokens, stops

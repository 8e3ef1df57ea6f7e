"""The served model, as the APIs see it: its names, its prompts and its tokens' texts."""

import functools
import time
from collections.abc import Iterable, Sequence
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from brazen.lm import Engine
from brazen.lm.chat import Chat, ChatOptions, Turn
from brazen.lm.tokenizer_decoding import BYTE_TOKEN, REPLACEMENT
from brazen.serve.errors import ApiError

# Prose has about 4 characters to a token. A text with this many for each place in the context
# probably does not fit, and is tokenized a slice at a time, only until that is sure.
_SUSPECT_CHARACTERS = 8
_SLICE_CHARACTERS = 16_384
_TOKENS_LOST_IN_A_CUT = 16
_BYTE_OF_LETTER = {letter: byte for byte, letter in bytes_to_unicode().items()}


class ServedModel:
    def __init__(self, engine: Engine, name: str) -> None:
        if engine.tokenizer is None:
            raise ValueError("A server needs an engine that has a tokenizer.")
        self.engine, self.name, self.created = engine, name, int(time.time())
        self.tokenizer = engine.tokenizer
        self._chat = Chat(self.tokenizer)
        # If a tokenizer was saved with truncation, its first use turns that off. That is the
        # one change that must not meet another thread's use.
        self._letter = self.tokenizer.encode("a", add_special_tokens=False)
        self.token_bytes = functools.cache(self._token_bytes)

    def adapter(self, name: str) -> str | None:
        return name if name in self.engine.adapters else None

    def name_for(self, name: str) -> str:
        return self.adapter(name) or self.name

    def _too_long(self, count: str) -> ApiError:
        message = (
            f"The prompt is too long: it has {count} tokens, and the model's maximum context "
            f"length is {self.engine.context_length} tokens, with the answer."
        )
        return ApiError(400, message, code="context_length_exceeded")

    def _refuse_if_huge(self, text: str) -> None:
        context, count = self.engine.context_length, 0
        if len(text) > _SUSPECT_CHARACTERS * context:
            for start in range(0, len(text), _SLICE_CHARACTERS):
                tokens = self.tokenizer.encode(
                    text[start : start + _SLICE_CHARACTERS], verbose=False
                )
                count += len(tokens) - _TOKENS_LOST_IN_A_CUT
                if count > context:
                    raise self._too_long(f"over {count}")

    def check_room(self, prompt: Sequence[int], answer: int = 1) -> None:
        if len(prompt) + answer > self.engine.context_length:
            raise self._too_long(str(len(prompt)))

    def check_tokens(self, tokens: Iterable[int]) -> None:
        if (largest := max(tokens)) >= (size := self.engine.vocabulary_size):
            raise ValueError(f"Token {largest} is not in the vocabulary, which has {size}.")

    def tokens(self, prompt: str | list[int]) -> list[int]:
        if isinstance(prompt, str):
            self._refuse_if_huge(prompt)
            return self.tokens(self.tokenizer.encode(prompt, verbose=False) if prompt else [])
        if not prompt:
            raise ValueError("It is empty.")
        self.check_tokens(prompt)
        return prompt

    def turn(self, messages: list[dict[str, Any]], options: ChatOptions) -> Turn:
        # Earlier reasoning is not counted, since most templates leave it out.
        texts = [message["content"] or "" for message in messages]
        for message in messages:
            texts += [call["function"]["arguments"] for call in message.get("tool_calls", ())]
        self._refuse_if_huge("".join(texts))
        return self._chat.prepare(messages, options)

    def _token_bytes(self, token: int) -> bytes:
        """What a token adds to a text, which may be part of a character."""
        # After another token, since a decoder may drop the space that a text starts with.
        before = self.tokenizer.decode(self._letter)
        text = self.tokenizer.decode([*self._letter, token]).removeprefix(before)
        if REPLACEMENT in text:
            spelling = self.tokenizer.convert_ids_to_tokens(token)
            if BYTE_TOKEN.fullmatch(spelling):
                return bytes.fromhex(spelling[3:5])
            if all(letter in _BYTE_OF_LETTER for letter in spelling):
                return bytes(_BYTE_OF_LETTER[letter] for letter in spelling)
        return text.encode()

    def token_text(self, token: int) -> str:
        data = self.token_bytes(token)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)  # As OpenAI spells it.

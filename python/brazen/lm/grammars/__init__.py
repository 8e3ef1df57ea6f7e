"""Constrained output: grammars for llguidance, and the tokens that one allows at each step."""

import json
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import llguidance
import numpy as np
from llguidance import LLMatcher
from llguidance.gbnf_to_lark import any_to_lark

from brazen.lm.errors import explaining
from brazen.lm.grammars.limits import WORK, check_schema, check_text
from brazen.lm.grammars.vocabulary import grammar_vocabulary

# A model that may write any whitespace can write nothing else.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


def _brief(error: str) -> str:
    return f"{' '.join(error.split()):.400}"


def _checked(what: str, **grammar: Any) -> str:
    text = json.dumps({"grammars": [grammar]})
    is_error, messages = LLMatcher.validate_grammar_with_warnings(text, limits=WORK)
    # A warning says that a part, such as an unknown format, would be ignored.
    if is_error or messages:
        raise ValueError(f"The {what} cannot be used: {_brief(messages[0])}")
    return text


def json_schema(schema: dict[str, Any]) -> str:
    """JSON that is valid under `schema`, on one line and with its properties in their order."""
    check_schema(schema)
    return _checked("JSON schema", json_schema=schema | {"x-guidance": JSON_STYLE})


def regex(pattern: str) -> str:
    """A text that `pattern` matches whole."""
    check_text("regular expression", pattern)
    body = f"/{llguidance.regex_to_lark(pattern, 'dw')}/" if pattern else '""'
    return _checked("regular expression", lark_grammar=f"start: {body}")


def lark(text: str) -> str:
    """A grammar in llguidance's dialect of Lark, or in llama.cpp's GBNF."""
    check_text("grammar", text)
    with explaining("The grammar has no Lark rule `start`, and is not GBNF either"):
        text = any_to_lark(text)
    return _checked("grammar", lark_grammar=text)


def choice(texts: Iterable[str]) -> str:
    """One of `texts`."""
    listed = [] if isinstance(texts, str) else list(texts)
    if not listed or not all(isinstance(text, str) for text in listed):
        raise ValueError("A choice needs a list of one or more texts.")
    options = " | ".join(json.dumps(text, ensure_ascii=False) for text in listed)
    check_text("choice", options)
    return _checked("choice", lark_grammar=f"start: CHOICE\nCHOICE: {options}")


class Matcher:
    """Follows one answer through its grammar."""

    def __init__(self, vocabulary: llguidance.LLTokenizer, grammar: str) -> None:
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0, limits=WORK)
        self._words = -(-vocabulary.vocab_size // 32)
        # Some grammars fail only here, which is before the request runs.
        self.allowed(())

    def allowed(self, new_tokens: Sequence[int]) -> np.ndarray:
        """Take `new_tokens`, and give a bit for each token that may come next, in int32 words."""
        self._matcher.consume_tokens(list(new_tokens))
        mask = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise ValueError(f"The grammar cannot be followed: {_brief(self._matcher.get_error())}")
        return np.frombuffer(mask, np.int32, self._words)


class Grammars:
    """Makes matchers for one model, on any thread. `vocabulary_size` is the logits' width."""

    def __init__(self, tokenizer: Any, vocabulary_size: int) -> None:
        self._tokenizer, self._size = tokenizer, vocabulary_size
        self._vocabulary: llguidance.LLTokenizer | None = None
        self._lock = threading.Lock()

    def matcher(self, grammar: str) -> Matcher:
        with self._lock:
            if self._vocabulary is None:
                self._vocabulary = grammar_vocabulary(self._tokenizer, self._size)
        return Matcher(self._vocabulary, grammar)

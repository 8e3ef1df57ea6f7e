"""Follow an answer through its grammar, one token at a time."""

import json
import weakref
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from brazen.lm.errors import explaining
from brazen.lm.grammars.processes import Workers, ask
from brazen.lm.grammars.vocabulary import vocabulary_of

# Past this many, a request that waits gives up its process, and gets another when it runs.
MAX_KEPT = 128
FAILURE = "The grammar cannot be followed"
_kept: weakref.WeakSet[Connection] = weakref.WeakSet()


def named_parts(grammar: str, name: str) -> list[dict[str, Any]]:
    """The entries that let another grammar refer to this one as @name."""
    if not grammar.lstrip().startswith("{"):
        return [{"name": name, "lark_grammar": grammar}]
    with explaining("This is not a grammar such as brazen.lm.grammars makes"):
        first, *others = json.loads(grammar)["grammars"]
        return [first | {"name": name}, *others]


def mask_words(vocabulary_size: int) -> int:
    return -(-vocabulary_size // 32)


class Matcher:
    def __init__(self, workers: Workers, grammar: str, vocabulary_size: int) -> None:
        self._workers, self._parts = workers, named_parts(grammar, "whole")
        self._words = mask_words(vocabulary_size)
        self._open()
        self._is_waiting = len(_kept) > MAX_KEPT
        if self._is_waiting:
            _kept.discard(self._worker)
            self._worker.close()

    def _open(self) -> None:
        self._worker = self._workers.fork()
        _kept.add(self._worker)
        self._mask = ask(self._worker, self._parts, FAILURE)

    def allowed(self, new_tokens: Sequence[int]) -> np.ndarray:
        """Take `new_tokens`, and give a bit for each token that may come next, in int32 words."""
        if len(new_tokens):
            if self._is_waiting:
                self._is_waiting = False
                self._open()
            self._mask = ask(self._worker, [int(token) for token in new_tokens], FAILURE)
        return np.frombuffer(self._mask, np.int32, self._words).copy()


class Grammars:
    """Makes matchers for one model, on any thread. `vocabulary_size` is the logits' width."""

    def __init__(self, tokenizer: Any, vocabulary_size: int) -> None:
        self._size = vocabulary_size
        self._workers = Workers(lambda: vocabulary_of(tokenizer, vocabulary_size))

    def matcher(self, grammar: str) -> Matcher:
        return Matcher(self._workers, grammar, self._size)

"""Gives each request with a grammar its matcher."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import brazen.core as mx


class SharedMatcher:
    """Rank 0's matcher, for all ranks. A matcher has time limits, so several could disagree."""

    def __init__(self, matcher: Any, group: Any, vocabulary: int) -> None:
        from brazen.lm.grammars.matching import mask_words  # Few programs need llguidance.

        self._matcher, self._group, self._words = matcher, group, mask_words(vocabulary)

    def allowed(self, tokens: Sequence[int]) -> np.ndarray:
        mask, failure = np.zeros(self._words, np.int32), None
        try:
            if self._matcher is not None:
                mask = self._matcher.allowed(tokens)
        except Exception as error:
            failure = error
        mask = np.array(mx.distributed.all_sum(mx.array(mask), group=self._group))
        if not mask.any():
            raise failure or ValueError("The grammar allows no token.")
        return mask


class Matchers:
    def __init__(self, tokenizer: Any, vocabulary: int, group: Any) -> None:
        self._tokenizer, self._vocabulary, self._group = tokenizer, vocabulary, group

    @functools.cached_property
    def _grammars(self) -> Any:
        from brazen.lm.grammars import Grammars  # Few programs need llguidance.

        return Grammars(self._tokenizer, self._vocabulary)

    def for_grammar(self, grammar: str) -> Any:
        if self._group is None:
            return self._grammars.matcher(grammar)
        own = self._grammars.matcher(grammar) if self._group.rank() == 0 else None
        return SharedMatcher(own, self._group, self._vocabulary)

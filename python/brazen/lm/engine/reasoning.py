"""Ends an answer's reasoning once that has used its budget."""

from typing import Any

from brazen.lm.engine.requests import ReasoningBudget
from brazen.lm.tokenizer_decoding import REPLACEMENT

# The tokens past the budget in which to find one that ends between characters.
MOST_WAITED = 16


class ReasoningLimit:
    """It goes by tokens alone, so every rank and every way of drafting cuts at the same place."""

    def __init__(self, tokenizer: Any, budget: ReasoningBudget, max_tokens: int) -> None:
        self._tokenizer, (self._budget, self._start, self._end) = tokenizer, budget
        self._ending: list[int] = tokenizer.encode(self._end, add_special_tokens=False)
        # The answer must have room for a token after the ending.
        self._last = max_tokens - len(self._ending) - 1

    def cut(self, earlier: list[int], new: list[int]) -> list[int] | None:
        """What is to stand in for the `new` tokens, if the reasoning must end among them."""
        first = max(self._budget, len(earlier) + 1)
        for count in range(first, min(len(earlier) + len(new), self._last) + 1):
            kept = new[: count - len(earlier)]
            text, start = self._tokenizer.decode(earlier + kept).lstrip(), self._start.lstrip()
            is_split = text.endswith(REPLACEMENT) and count < self._budget + MOST_WAITED
            if is_split or (len(text) < len(start) and start.startswith(text)):
                continue
            self._last = 0
            return kept + self._ending if text.startswith(start) and self._end not in text else None
        return None

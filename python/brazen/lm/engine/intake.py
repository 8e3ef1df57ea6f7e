"""Checks a request against the model, on the caller's thread, so that none can fail the others."""

import operator
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from brazen.lm.engine.answer import Answer, StreamedText
from brazen.lm.engine.matchers import Matchers
from brazen.lm.engine.reasoning import ReasoningLimit
from brazen.lm.engine.requests import Request, Result


class Intake:
    def __init__(
        self,
        tokenizer: Any,
        vocabulary: int,
        context_length: int,
        adapters: Sequence[str],
        group: Any,
    ) -> None:
        self._tokenizer, self._adapters = tokenizer, adapters
        self._vocabulary, self._context_length = vocabulary, context_length
        self._matchers = Matchers(tokenizer, vocabulary, group)

    def _ids(self, tokens: Iterable[int], owner: str) -> list[int]:
        ids = list(map(operator.index, tokens))
        for token in (min(ids), max(ids)) if ids else ():
            if not 0 <= token < self._vocabulary:
                raise ValueError(
                    f"{owner} has the token {token}, but the model's are from 0 to "
                    f"{self._vocabulary - 1}."
                )
        return ids

    def tokens(self, prompt: str | Iterable[int], room: int = 0) -> list[int]:
        """The ids of a prompt, which must leave that much room in the context."""
        if isinstance(prompt, str):
            if self._tokenizer is None:
                raise ValueError("A prompt of text needs a tokenizer. Give one, or a list of ids.")
            prompt = self._tokenizer.encode(prompt)
        ids = self._ids(prompt.tolist() if hasattr(prompt, "tolist") else prompt, "The prompt")
        if not ids:
            raise ValueError("The prompt is empty, and the model needs at least one token.")
        if len(ids) + room > self._context_length:
            raise ValueError(
                f"The prompt has {len(ids)} tokens, and the context holds {self._context_length}"
                f"{' with the answer' if room else ''}."
            )
        return ids

    def answer(
        self, request: Request, on_part: Callable[[Result], None] = lambda _: None
    ) -> Answer:
        tokenizer, sampling, budget = self._tokenizer, request.sampling, request.reasoning_budget
        prompt = self.tokens(request.prompt, room=0 if request.max_tokens == 0 else 1)
        room = self._context_length - len(prompt)
        if tokenizer is None and (request.stop or request.grammar is not None or budget):
            raise ValueError("Stop texts, grammars and reasoning budgets need a tokenizer.")
        if request.adapter is not None and request.adapter not in self._adapters:
            raise ValueError(f"There is no adapter {request.adapter!r} among {self._adapters}.")
        biases = zip(self._ids(sampling.logit_bias, "logit_bias"), sampling.logit_bias.values())  # noqa: B905
        seed = secrets.randbits(64) if sampling.seed is None else sampling.seed % 2**64
        request = replace(
            request,
            prompt=prompt,
            max_tokens=room if request.max_tokens is None else min(request.max_tokens, room),
            sampling=replace(sampling, seed=int(seed), logit_bias=dict(biases)),
        )
        # A grammar can end in no other way.
        stops = tokenizer is not None and (request.grammar is not None or not request.ignore_eos)
        return Answer(
            request,
            on_part,
            text=None if tokenizer is None else StreamedText(tokenizer, prompt, request.stop),
            stop_tokens=list(tokenizer.eos_token_ids) if stops else [],
            adapter=0 if request.adapter is None else 1 + self._adapters.index(request.adapter),
            limit=ReasoningLimit(tokenizer, budget, request.max_tokens or 0) if budget else None,
            matcher=None
            if request.grammar is None
            else self._matchers.for_grammar(request.grammar),
        )

"""One request on its way through the core: turns the core's outputs into parts of a result."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from brazen.core import _engine
from brazen.lm.engine.reasoning import ReasoningLimit
from brazen.lm.engine.requests import FinishReason, Request, Result, Sampling, TokenScore
from brazen.lm.errors import NotFiniteError
from brazen.lm.tokenizer_decoding import Detokenizer


class StreamedText:
    """An answer's text, less what may yet turn out to be the start of a stop text."""

    def __init__(self, tokenizer: Any, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._detokenizer, self._stops = Detokenizer(tokenizer), stops
        self._detokenizer.follow(prompt)
        self._held = ""
        self.stop: str | None = None

    def add(self, token: int | None) -> str:
        """The text that is now certain. None is the end."""
        self._detokenizer.finalize() if token is None else self._detokenizer.add_token(token)
        text = self._held + self._detokenizer.last_segment
        # The one that is complete first wins, however the text was cut into tokens.
        found = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            _, end, self.stop = min(found)
            return text[:end]
        end = len(text)
        for stop in self._stops if token is not None else ():
            at = text.find(stop[0], max(len(text) - len(stop) + 1, 0), end)
            while at >= 0 and not stop.startswith(text[at:]):
                at = text.find(stop[0], at + 1, end)
            end = end if at < 0 else at
        self._held = text[end:]
        return text[:end]


def _scores(scores: list[_engine.Score]) -> list[TokenScore]:
    return [TokenScore(each.token, each.logprob, tuple(each.top)) for each in scores]


class Answer:
    """`request` has its seed and its number of tokens filled in."""

    def __init__(
        self,
        request: Request,
        on_part: Callable[[Result], None],
        *,
        text: StreamedText | None,
        stop_tokens: list[int],
        adapter: int,
        matcher: Any,
        limit: ReasoningLimit | None,
    ) -> None:
        self.request, self._on_part, self._text = request, on_part, text
        self._stop_tokens, self._adapter, self._matcher = stop_tokens, adapter, matcher
        self._limit = limit
        #: Whether it has tokens that the core did not give, and so must be added again.
        self.has_left_core = False
        self._tokens: list[int] = []
        self._scored = self._matched = self._cached = 0
        self._failure: Exception | None = None

    def add_to(self, core: _engine.Engine, key: int) -> None:
        """Also resumes it in a new core."""
        request, history, self.has_left_core = self.request, list(self._tokens), False
        settings = {each.name: getattr(request.sampling, each.name) for each in fields(Sampling)}

        def allowed(tokens: Sequence[int]) -> np.ndarray:
            history.extend(tokens)
            unseen, self._matched = history[self._matched :], len(history)
            try:
                return self._matcher.allowed(unseen)
            except Exception as error:
                self._failure = error
                return np.zeros(0, np.int32)

        core.add(
            key,
            prompt=request.prompt,
            answer=self._tokens,
            max_tokens=request.max_tokens or 0,
            sampling=_engine.Sampling(**settings),
            stop_tokens=self._stop_tokens,
            logprobs=-1 if request.logprobs is None else request.logprobs,
            first_scored=1 + self._scored if request.score_prompt else 0,
            adapter=self._adapter,
            constraint=allowed if self._matcher else None,
        )

    def take(self, output: _engine.Output, may_resume: bool = False) -> bool:
        """Passes an output on, and says whether the answer has ended."""
        finish, tokens = output.finish, output.tokens
        if not self._tokens:  # Once it is resumed, it finds its own pages.
            self._cached = max(self._cached, output.cached_tokens)
        going_on = tokens if finish is _engine.Finish.none else tokens[:-1]
        if self._limit and (cut := self._limit.cut(self._tokens, going_on)):
            finish, tokens, self.has_left_core = _engine.Finish.none, cut, True
        part = Result(tokens)
        if self.request.logprobs is not None:
            part.scores, part.prompt_scores = _scores(output.scores), _scores(output.prompt_scores)
            self._scored += len(part.prompt_scores)
        self._tokens += tokens
        if text := self._text:
            shown = tokens[:-1] if finish is _engine.Finish.stop else tokens
            for count, token in enumerate(shown, 1):
                part.text += text.add(token)
                if text.stop is not None:
                    del part.tokens[count:], part.scores[count:]
                    return self.end("stop", part=part)
        if finish is _engine.Finish.none or (may_resume and finish is _engine.Finish.not_finite):
            return not self._send(part)
        if finish in (_engine.Finish.stop, _engine.Finish.length):
            return self.end("stop" if finish is _engine.Finish.stop else "length", part=part)
        errors = {
            _engine.Finish.not_finite: NotFiniteError(),
            _engine.Finish.refused: self._failure,
            _engine.Finish.out_of_memory: MemoryError("Memory cannot hold this request's cache."),
        }
        return self.end("error", errors[finish], part)

    def end(
        self, reason: FinishReason, error: Exception | None = None, part: Result | None = None
    ) -> bool:
        part = part or Result()
        if text := self._text:
            part.text += text.add(None) if text.stop is None else ""
            part.stop_text = text.stop
        is_stopped = part.stop_text is not None and reason == "length"
        part.finish_reason, part.error = "stop" if is_stopped else reason, error
        self._send(part)
        return True

    def _send(self, part: Result) -> bool:
        part.cached_tokens = self._cached
        try:
            self._on_part(part)
        except Exception:
            logging.getLogger("brazen").exception(
                "A request is dropped, since its callback failed."
            )
            return False
        return True

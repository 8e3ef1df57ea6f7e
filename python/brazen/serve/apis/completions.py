"""OpenAI's /v1/completions."""

# Each of pydantic's instances gets a copy of a default.
# ruff: noqa: RUF012

import codecs
from collections.abc import Sequence
from typing import Any

from brazen.lm.engine.requests import Request, Result, TokenScore
from brazen.serve.apis.openai import BOOKKEEPING, Choices, Choosing, Prompts, each_prompt, finite
from brazen.serve.apis.sampling import Count, Positive, TopLogprobs, blaming
from brazen.serve.errors import ApiError
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer, News, Reply
from brazen.serve.settings import MAX_CHOICES


class CompletionRequest(Choosing):
    IGNORED = BOOKKEEPING
    ONLY = {"suffix": ("",)}

    prompt: Prompts
    max_tokens: Count = 16
    best_of: Positive | None = None
    echo: bool = False
    logprobs: TopLogprobs | None = None

    def translate(self, model: ServedModel) -> Answer:
        if self.best_of not in (None, 1, self.n):
            raise ApiError(400, "`best_of` is not supported, unless it equals `n`.", "best_of")
        given = each_prompt(self.prompt)
        if len(given) * self.n > MAX_CHOICES:
            message = f"`n` times the number of prompts is over the limit of {MAX_CHOICES}."
            raise ApiError(400, message, "prompt")
        with blaming("prompt"):
            prompts = [model.tokens(prompt) for prompt in given]
        requests = self.requests(
            model,
            prompts,
            self.n,
            max_tokens=self.max_tokens,
            stop=self.stops(),
            logprobs=self.logprobs,
            score_prompt=self.echo and self.logprobs is not None,
            grammar=self.choices_grammar(),
        )
        texts = [""] * len(given)
        if self.echo or self.logprobs is not None:
            texts = [it if isinstance(it, str) else model.tokenizer.decode(it) for it in given]
        return Completion(model, self, requests, [text for text in texts for _ in range(self.n)])


class _Logprobs:
    """The columns of one choice's log-probabilities. Offsets count from the prompt's start."""

    def __init__(self, model: ServedModel, prompt_text: str) -> None:
        self._model, self._offset = model, len(prompt_text)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._columns = self._empty()

    @staticmethod
    def _empty() -> dict[str, list[Any]]:
        return {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}

    def _length(self, token: int) -> int:
        return len(self._decoder.decode(self._model.token_bytes(token)))

    def add_first(self, prompt: Sequence[int]) -> None:
        """Go back to the prompt's first token, which has no probability."""
        # From the end, since a tokenizer may put a token or a space before the text.
        self._offset -= sum(map(self._length, prompt))
        self._decoder.reset()
        self._add(prompt[0], None, None)

    def add(self, scores: list[TokenScore]) -> None:
        for score in scores:
            top: dict[str, float] = {}
            for token, logprob in (*score.top, (score.token, score.logprob)):
                top.setdefault(self._model.token_text(token), finite(logprob))
            self._add(score.token, finite(score.logprob), top)

    def _add(self, token: int, logprob: float | None, top: dict[str, float] | None) -> None:
        row = (self._model.token_text(token), logprob, top, max(self._offset, 0))
        for column, value in zip(self._columns.values(), row, strict=True):
            column.append(value)
        self._offset += self._length(token)

    def take(self) -> dict[str, list[Any]]:
        columns, self._columns = self._columns, self._empty()
        return columns


class Completion(Choices):
    PREFIX, OBJECT, CHUNK_OBJECT = "cmpl-", "text_completion", "text_completion"

    def __init__(
        self,
        model: ServedModel,
        body: CompletionRequest,
        requests: Sequence[Request],
        prompt_texts: list[str],
    ) -> None:
        super().__init__(model, body, requests, None)
        self._echoes = prompt_texts if body.echo else [""] * len(requests)
        self._logprobs: list[_Logprobs] = []
        if body.logprobs is not None:
            self._logprobs = [_Logprobs(model, text) for text in prompt_texts]
            for logprobs, request in zip(self._logprobs, requests, strict=True):
                if body.echo:
                    logprobs.add_first(request.prompt)

    def _choice(self, reply: Reply, text: str) -> dict[str, Any]:
        echo, self._echoes[reply.index] = self._echoes[reply.index], ""
        return {
            "index": reply.index,
            "text": echo + text,
            "logprobs": self._logprobs[reply.index].take() if self._logprobs else None,
            "finish_reason": reply.last_part.finish_reason,
        }

    def write(self, reply: Reply, part: Result, news: News) -> bytes:
        self.keep(reply, part, news)
        has_news = part.text or part.scores or part.finish_reason
        return self.chunk(self._choice(reply, part.text)) if has_news else b""

    def keep(self, reply: Reply, part: Result, news: News) -> None:
        if self._logprobs:
            self._logprobs[reply.index].add(part.prompt_scores + part.scores)

    def whole(self) -> dict[str, Any]:
        return self.envelope([self._choice(reply, reply.text()) for reply in self.replies])

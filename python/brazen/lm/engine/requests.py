"""What the engine is asked for, and what it answers."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

FinishReason = Literal["stop", "length", "cancelled", "error"]
MAX_TOP_LOGPROBS = 20


def _require(name: str, value: float, least: float, most: float = math.inf) -> None:
    if not (least <= value <= most and value != math.inf):
        allowed = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} should be {allowed}, but is {value}.")


def require_count(name: str, value: int, least: int, most: float = math.inf) -> None:
    if not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} should be a whole number, but is {value!r}.")
    _require(name, value, least, most)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a token is chosen: penalties and biases, then the temperature, then the filters."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    #: These two count the answer's tokens, as OpenAI's do.
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    #: This one counts the prompt's too, as transformers' does.
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require("temperature", self.temperature, 0, 1e6)
        require_count("seed", self.seed or 0, -(2**63), 2**64 - 1)
        require_count("top_k", self.top_k, 0, 2**31 - 1)
        _require("top_p", self.top_p, 0, 1)
        _require("min_p", self.min_p, 0, 1)
        _require("presence_penalty", self.presence_penalty, -2, 2)
        _require("frequency_penalty", self.frequency_penalty, -2, 2)
        _require("repetition_penalty", self.repetition_penalty, 0.01, 100)
        for bias in self.logit_bias.values():
            _require("logit_bias", bias, -100, 100)


class ReasoningBudget(NamedTuple):
    """An answer that is still reasoning after this many tokens has `end` put in, and goes on."""

    tokens: int
    #: What an answer that reasons starts with, which is "" if its prompt ends with that.
    start: str
    end: str


@dataclass(frozen=True)
class Request:
    prompt: Sequence[int]
    #: With None, the answer may fill the context.
    max_tokens: int | None = 256
    sampling: Sampling = field(default_factory=Sampling)
    #: Texts that end the answer. They are left out of it.
    stop: Sequence[str] = ()
    ignore_eos: bool = False
    #: With a number, each token comes with its log-probability and that many of the likeliest.
    logprobs: int | None = None
    #: The same for the prompt's tokens after the first. It needs `logprobs`.
    score_prompt: bool = False
    #: One of llguidance's, such as `brazen.lm.grammars` makes.
    grammar: str | None = None
    adapter: str | None = None
    reasoning_budget: ReasoningBudget | None = None

    def __post_init__(self) -> None:
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens, 0)
        if self.logprobs is not None:
            require_count("logprobs", self.logprobs, 0, MAX_TOP_LOGPROBS)
        elif self.score_prompt:
            raise ValueError("score_prompt needs logprobs.")
        if self.reasoning_budget is not None:
            tokens, _, end = self.reasoning_budget
            require_count("reasoning_budget", tokens, 1)
            if not end or self.logprobs is not None:
                raise ValueError("reasoning_budget needs an end, and cannot go with logprobs.")
        if isinstance(self.stop, str) or "" in self.stop:
            raise ValueError("stop should be a list of texts, none of them empty.")


@dataclass(frozen=True)
class TokenScore:
    """Log-probabilities under the model itself, before any setting of `Sampling`."""

    token: int
    logprob: float
    #: Tokens with their log-probabilities, the likeliest first.
    top: tuple[tuple[int, float], ...] = ()


@dataclass
class Result:
    """An answer, or while it streams, the part that is new."""

    #: An end-of-sequence token is the last of these, but is not in `text`.
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    #: One for each of `tokens`, if they were asked for.
    scores: list[TokenScore] = field(default_factory=list)
    prompt_scores: list[TokenScore] = field(default_factory=list)
    #: How many of the prompt's tokens came from the prefix cache.
    cached_tokens: int = 0
    #: None in all parts but the last.
    finish_reason: FinishReason | None = None
    #: The one of the request's `stop` that ended it.
    stop_text: str | None = None
    #: What went wrong, if the reason is "error".
    error: Exception | None = None

    def extend(self, part: "Result") -> None:
        self.tokens += part.tokens
        self.text += part.text
        self.scores += part.scores
        self.prompt_scores += part.prompt_scores
        self.cached_tokens, self.finish_reason = part.cached_tokens, part.finish_reason
        self.stop_text, self.error = part.stop_text, part.error


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """The engine's load at present, and its totals."""

    running: int = 0
    waiting: int = 0
    #: The most pages that the pool may have, those that requests hold, and those that only the
    #: prefix cache does.
    page_limit: int = 0
    pages_in_use: int = 0
    pages_cached: int = 0
    steps: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    preemptions: int = 0

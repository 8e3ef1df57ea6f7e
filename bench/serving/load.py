"""The requests of many clients, and what is measured of their answers."""

import itertools
from typing import NamedTuple

import numpy as np

TOKEN_IDS = 8192  # No model here has fewer.
REQUESTS_A_CLIENT = 3
PROMPT_TOKENS, ANSWER_TOKENS = (128, 896), (64, 448)
LONG_TOKENS = 1000


class Work(NamedTuple):
    prompt: list[int]
    tokens: int


class Timing(NamedTuple):
    """The clock when a request was sent, and when each piece of its answer came."""

    sent: float
    arrivals: list[float]


def work_of(clients: int, seed: int, scale: float = 1, is_long: bool = False) -> list[Work]:
    """The lengths are the same for every seed, and the prompts differ, so that none is cached."""
    sizes, tokens = np.random.default_rng(0), np.random.default_rng([seed, clients])
    ranges = [(LONG_TOKENS, LONG_TOKENS)] * 2 if is_long else [PROMPT_TOKENS, ANSWER_TOKENS]
    requests = clients if is_long else REQUESTS_A_CLIENT * clients
    prompts, answers = (
        np.ceil(scale * sizes.integers(least, most + 1, requests)).astype(int)
        for least, most in ranges
    )
    return [
        Work(tokens.integers(0, TOKEN_IDS, length).tolist(), int(count))
        for length, count in zip(prompts, answers, strict=True)
    ]


def rate(work: list[Work], timings: list[Timing]) -> float:
    """Output tokens a second, from the first request to the last token."""
    start, end = min(each.sent for each in timings), max(each.arrivals[-1] for each in timings)
    return sum(each.tokens for each in work) / (end - start)


def latencies(timings: list[Timing]) -> dict[str, list[float]]:
    """The median and the 99th percentile, in milliseconds."""
    first = [each.arrivals[0] - each.sent for each in timings]
    between = [b - a for each in timings for a, b in itertools.pairwise(each.arrivals)]
    seconds = {"first_ms": first, "between_ms": between}
    return {name: (1e3 * np.percentile(each, [50, 99])).tolist() for name, each in seconds.items()}

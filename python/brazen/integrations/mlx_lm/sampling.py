"""Sampling without a sort, and in float32, whatever the type of the log-probabilities."""

from collections.abc import Callable
from typing import Any

import brazen.core as mx

# Below this, dividing by the temperature could overflow float32, and the draw is greedy anyway.
LEAST_TEMPERATURE = 1e-30


def _filtered(
    logprobs: mx.array,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float = 0.0,
    min_keep: int = 1,
) -> mx.array:
    size = logprobs.shape[-1]
    if top_k is not None and not (isinstance(top_k, int) and 0 < top_k < size):
        raise ValueError(f"top_k should be an integer from 1 to {size - 1}, but is {top_k}.")
    if not 0 <= min_p <= 1:
        raise ValueError(f"min_p should be from 0 to 1, but is {min_p}.")
    if min_p > 0 and not (isinstance(min_keep, int) and min_keep > 0):
        raise ValueError(f"min_tokens_to_keep should be a positive integer, but is {min_keep}.")
    return mx.fast.filter_logits(
        logprobs, top_k=top_k, top_p=top_p, min_p=min_p, min_keep=min_keep if min_p > 0 else None
    )


def apply_top_k(_: Callable[..., Any], logprobs: mx.array, top_k: int) -> mx.array:
    return _filtered(logprobs, top_k=top_k)


def apply_top_p(_: Callable[..., Any], logprobs: mx.array, top_p: float) -> mx.array:
    return _filtered(logprobs, top_p=top_p)


def apply_min_p(
    _: Callable[..., Any], logprobs: mx.array, min_p: float, min_tokens_to_keep: int = 1
) -> mx.array:
    return _filtered(logprobs, min_p=min_p, min_keep=min_tokens_to_keep)


def make_sampler(
    original: Callable[..., Any],
    temp: float = 0.0,
    top_p: float = 0.0,
    min_p: float = 0.0,
    min_tokens_to_keep: int = 1,
    top_k: int = 0,
    xtc_probability: float = 0.0,
    *args: Any,
    **kwargs: Any,
) -> Callable[[mx.array], mx.array]:
    if not temp >= 0:
        raise ValueError(f"The temperature should be 0 or more, but is {temp}.")
    chain: Callable[[mx.array], mx.array] = original(
        temp, top_p, min_p, min_tokens_to_keep, top_k, xtc_probability, *args, **kwargs
    )
    if temp == 0:
        return chain
    k, p = top_k if top_k > 0 else None, top_p if 0 < top_p < 1 else None
    # Each filter keeps a run of the likeliest tokens, so one op does them all. But XTC, which comes
    # between two of them, removes the likeliest.
    if xtc_probability > 0 or not (k or p or min_p):
        return lambda logprobs: chain(logprobs.astype(mx.float32))
    draw = original(temp)
    return lambda x: draw(_filtered(x.astype(mx.float32), k, p, min_p, min_tokens_to_keep))


def categorical_sampling(original: Callable[..., Any], logits: mx.array, temp: float) -> mx.array:
    is_tiny = isinstance(temp, int | float) and 0 <= temp < LEAST_TEMPERATURE
    return original(logits.astype(mx.float32), LEAST_TEMPERATURE if is_tiny else temp)

"""Sampling in float32, whatever the type of the log-probabilities."""

from collections.abc import Callable
from typing import Any

import brazen.core as mx

# Below this, dividing by the temperature could overflow float32, and the draw is greedy anyway.
LEAST_TEMPERATURE = 1e-30


def make_sampler(
    original: Callable[..., Any], temp: float = 0.0, *args: Any, **kwargs: Any
) -> Callable[[mx.array], mx.array]:
    if not temp >= 0:
        raise ValueError(f"The temperature should be 0 or more, but is {temp}.")
    sampler = original(temp, *args, **kwargs)
    return sampler if temp == 0 else lambda logprobs: sampler(logprobs.astype(mx.float32))


def categorical_sampling(original: Callable[..., Any], logits: mx.array, temp: float) -> mx.array:
    is_tiny = isinstance(temp, int | float) and 0 <= temp < LEAST_TEMPERATURE
    return original(logits.astype(mx.float32), LEAST_TEMPERATURE if is_tiny else temp)

"""Generation with float32 log-probabilities, which never goes on from ones that are not finite.

A step's largest log-probability is NaN if any logit is NaN or +inf, or if all are -inf. It is
computed with the step's token and read when the token is, so nothing more is waited for. When it
is NaN, a float16 model moves to bfloat16 and takes the sequence again. Otherwise it is an error.
"""

import copy
import inspect
import math
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from mlx_lm.models.cache import KVCache, QuantizedKVCache, RotatingKVCache, make_prompt_cache
from mlx_lm.sample_utils import greedy_sampler

import brazen.core as mx
from brazen.lm.errors import NotFiniteError
from brazen.lm.models import has_float16, widen

Steps = Generator[tuple[Any, ...], None, None]
MODELS = {"model", "draft_model"}


class Float32Logits:
    """A model whose logits are widened. In bfloat16, normalising them can err by 13%."""

    def __init__(self, model: Any) -> None:
        self.__wrapped__ = model
        vars(self)["__call__"] = model.__call__  # mlx-lm reads its signature.

    def __call__(self, *args: Any, **kwargs: Any) -> mx.array:
        return self.__wrapped__(*args, **kwargs).astype(mx.float32)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


def _bookmark(caches: list[Any]) -> Callable[[], None]:
    """A function that puts `caches` back as they are now."""
    # These grow without bound, and sharing their arrays with a copy would double them.
    grows = [type(cache) in (KVCache, QuantizedKVCache) and not cache.empty() for cache in caches]
    saved = [
        (cache, cache.offset) if is_growing else (copy.deepcopy(cache), None)
        for cache, is_growing in zip(caches, grows, strict=True)
    ]

    def restore() -> None:
        for index, (cache, offset) in enumerate(saved):
            if offset is not None:
                cache.trim(cache.offset - offset)
            caches[index] = cache

    return restore


def _unroll(caches: list[Any]) -> list[Any]:
    """Give sliding layers caches that keep every token, and leave the window to their masks.

    A rotating cache that is full cannot take back a rejected draft, and would keep it unnoticed.
    """
    for index, cache in enumerate(caches):
        if type(cache) is RotatingKVCache and cache.keep == 0 and cache.is_trimmable():
            caches[index] = KVCache()
            if length := cache.offset:
                keys, values = cache.keys[..., :length, :], cache.values[..., :length, :]
                caches[index].update_and_fetch(keys, values)
    return caches


def quantize_caches(
    original: Callable[..., None], prompt_cache: list[Any], *args: Any, **kwargs: Any
) -> None:
    """A window does not grow, so it stays as it is. If all are windows, the original refuses."""
    growing = {i: c for i, c in enumerate(prompt_cache) if not isinstance(c, RotatingKVCache)}
    caches = list(growing.values())
    original(caches or prompt_cache, *args, **kwargs)
    for index, cache in zip(growing, caches, strict=True):
        prompt_cache[index] = cache


def _checked(original: Callable[..., Steps], options: dict[str, Any]) -> Steps:
    sampler = options["sampler"] or greedy_sampler
    peaks: deque[mx.array] = deque()

    def sample(logprobs: mx.array) -> mx.array:
        peaks.append(logprobs.max())
        return mx.depends(sampler(logprobs), peaks[-1])

    def check(count: int) -> None:
        if not all(math.isfinite(peaks.popleft().item()) for _ in range(count)):
            raise NotFiniteError

    models = {name: Float32Logits(options[name]) for name in options.keys() & MODELS}
    if is_speculative := "draft_model" in options:
        _unroll(options["prompt_cache"] or [])
        for model in models.values():
            vars(model)["make_cache"] = _unroll(make_prompt_cache(model)).copy
    with closing(original(**options | models | {"sampler": sample})) as steps:
        for step in steps:
            # Without a draft model, the next step is under way and must not be waited for.
            check(len(peaks) if is_speculative else 1)
            yield step
    if options["max_tokens"] == 0:  # The prompt has been read, for its cache.
        check(len(peaks))


def generate_step(original: Callable[..., Steps], *args: Any, **kwargs: Any) -> Steps:
    """For both the plain loop and the speculative one."""
    call = inspect.signature(original).bind(*args, **kwargs)
    call.apply_defaults()
    options = call.arguments
    models, cache = [options.get(name) for name in MODELS], options["prompt_cache"]
    restore_cache = _bookmark(cache if cache and any(map(has_float16, models)) else [])
    tokens = []
    try:
        with closing(_checked(original, options)) as steps:
            for step in steps:
                tokens.append(step[0])
                yield step
        return
    except NotFiniteError:
        restore_cache()
        can_repeat = options.get("input_embeddings") is None or not tokens
        if not (can_repeat and widen(*models)):
            raise
    if (embeddings := options.get("input_embeddings")) is not None:
        options["input_embeddings"] = embeddings.astype(mx.bfloat16)
    prompt = options["prompt"]
    options["prompt"] = mx.concatenate([prompt, mx.array(tokens, prompt.dtype)])
    options["max_tokens"] -= len(tokens)
    yield from _checked(original, options)

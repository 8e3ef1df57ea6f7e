"""Attention on the engine's paged cache. With any other cache, the originals run."""

from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen.lm.engine.paged_cache import Expanded, PagedCache, PagedKeys


def attend(
    original: Callable[..., mx.array],
    queries: mx.array,
    keys: Any,
    values: Any,
    cache: Any,
    scale: float,
    mask: Any,
    sinks: mx.array | None = None,
) -> mx.array:
    if isinstance(keys, PagedKeys | Expanded):
        return keys.attend(queries, values, scale, mask, sinks)
    return original(queries, keys, values, cache, scale, mask, sinks)


def expand_latent(
    original: Callable[..., mx.array], layer: Any, x: Any, transpose: bool = True
) -> Any:
    return Expanded(x, layer, transpose) if type(x) is PagedKeys else original(layer, x, transpose)


def attend_with_soft_cap(
    original: Callable[..., mx.array], layer: Any, x: mx.array, mask: Any = None, cache: Any = None
) -> mx.array:
    """Gemma 2 spells its attention out, since MLX's has no soft cap."""
    if type(cache) is not PagedCache:
        return original(layer, x, mask, cache)
    q, k, v = (
        mx.unflatten(project(x), -1, (-1, layer.head_dim)).swapaxes(1, 2)
        for project in (layer.q_proj, layer.k_proj, layer.v_proj)
    )
    q, k = (layer.rope(each, offset=cache.offset) for each in (q, k))
    keys, values = cache.update_and_fetch(k, v)
    out = keys.attend(q, values, layer.scale, mask, softcap=layer.attn_logit_softcapping)
    return layer.o_proj(out.swapaxes(1, 2).flatten(2))

"""An mlx-lm model as a function of one step, which the engine's core traces and replays.

Each token is a row of the batch, with its own offset, just as when mlx-lm decodes a batch. That is
why model classes need no change. Only a prompt of a model with recurrent states or latent attention
is a single row.
"""

import contextlib
from types import SimpleNamespace
from typing import Any

from mlx_lm.models.cache import ArraysCache, CacheList, KVCache, RotatingKVCache, make_prompt_cache

import brazen.core as mx
from brazen.core import _engine
from brazen.lm.engine.adapters import Adapted
from brazen.lm.engine.paged_cache import PagedCache, Pools
from brazen.lm.engine.sizing import Footprint

# No axis of a model is likely to have this length, so a wrong broadcast shows.
PROBE_TOKENS = 7
# What a model raises if it does more with its caches than the paged ones allow.
UNTRACEABLE = (TypeError, ValueError, AttributeError, IndexError, RuntimeError)


def _specs(arrays: list[mx.array]) -> list[tuple[tuple[int, ...], mx.Dtype]]:
    return [(array.shape[1:], array.dtype) for array in arrays]


class PagedModel:
    """It raises an error if the model cannot be traced."""

    def __init__(self, adapted: Adapted, page_size: int, kv_bits: int | None) -> None:
        self._adapted, self._page_size, self._kv_bits = adapted, page_size, kv_bits
        # Which entries of the recurrent caches hold arrays.
        self._is_used: list[bool] = []
        # For each pool, the window that it is read through, or 0.
        self._windows: list[int] = []
        self._has_latents = False
        self.vocabulary, pools, states = self._probe(0, (PROBE_TOKENS, 1), None, None)
        self.pools = [mx.zeros((1, *shape), dtype) for shape, dtype in pools]
        self.states = [mx.zeros((1, *shape), dtype) for shape, dtype in states]
        shapes = [(PROBE_TOKENS, 1), (1, PROBE_TOKENS)] if states else []
        trials = [(0, shape) for shape in shapes]
        trials += [(adapter, (PROBE_TOKENS, 1)) for adapter in range(1, len(adapted.models))]
        for adapter, shape in trials:
            if self._probe(adapter, shape, self.pools, self.states)[1:] != (pools, states):
                raise TypeError("its caches change their shapes or types")
        self._expands = False
        if self._has_latents:  # Some models can take their latents only a token at a time.
            with contextlib.suppress(*UNTRACEABLE):
                line = self._probe(0, (1, PROBE_TOKENS), self.pools, self.states)
                self._expands = line[1:] == (pools, states)
        sizes = list(zip(self.pools, self._windows, strict=True))
        self.footprint = Footprint(
            page=sum(pool.nbytes for pool, window in sizes if not window),
            window_page=sum(pool.nbytes for pool, window in sizes if window),
            state=sum(state.nbytes for state in self.states),
            window=max(self._windows, default=0),
        )

    def for_core(self, vocabulary: int) -> _engine.PagedModel:
        """A draft model's vocabulary may be padded otherwise than the model's."""

        def step(step: _engine.Step) -> list[mx.array]:
            spare = vocabulary - self.vocabulary
            ids = mx.minimum(step.ids, self.vocabulary - 1) if spare > 0 else step.ids
            logits, pools, states = self._run(step, ids, step.pools, step.states or None)
            if spare > 0:
                logits = mx.pad(logits, [(0, 0), (0, 0), (0, spare)], constant_values=-mx.inf)
            return [logits[..., :vocabulary] if spare < 0 else logits, *pools, *states]

        is_windowed = list(map(bool, self._windows))
        return _engine.PagedModel(step, self.pools, is_windowed, self.states, self._expands)

    def _stand_in(self, cache: Any, pools: Pools, recurrent: list[ArraysCache]) -> Any:
        kind = type(cache)
        if kind is KVCache:
            return PagedCache(pools, None)
        if kind is RotatingKVCache and cache.keep == 0:
            return PagedCache(pools, cache.max_size)
        if kind is CacheList:
            return CacheList(*(self._stand_in(each, pools, recurrent) for each in cache.caches))
        if kind is ArraysCache:
            recurrent.append(cache)
        elif cache is not None:
            raise TypeError(f"it has a {kind.__name__}")
        return cache

    def _run(
        self, step: Any, ids: mx.array, given: list[mx.array] | None, states: list[mx.array] | None
    ) -> tuple[mx.array, list[mx.array], list[mx.array]]:
        model = self._adapted.for_step(step)
        pools = Pools(step, self._page_size, self._kv_bits, given)
        recurrent: list[ArraysCache] = []
        caches = [self._stand_in(each, pools, recurrent) for each in make_prompt_cache(model)]
        places = [(cache, index) for cache in recurrent for index in range(len(cache.cache))]
        if states is not None:
            used = (place for place, is_used in zip(places, self._is_used, strict=True) if is_used)
            for (cache, index), state in zip(used, states, strict=True):
                cache[index] = state
        logits = model(ids, cache=caches)
        after = [cache[index] for cache, index in places]
        self._is_used, self._windows = [state is not None for state in after], pools.windows
        self._has_latents = pools.has_latents
        return logits, pools.written, [state for state in after if state is not None]

    def _probe(
        self,
        adapter: int,
        shape: tuple[int, int],
        pools: list[mx.array] | None,
        states: list[mx.array] | None,
    ) -> tuple[int, Any, Any]:
        """Builds a step's graph, which is never run, for the shapes of what it gives."""
        rows, tokens = shape[0], shape[0] * shape[1]
        tables: dict[str, Any] = {"ids": shape, "offsets": rows, "sequences": (rows, 4)}
        tables |= dict.fromkeys(
            ("adapters", "slots", "window_slots", "pages", "window_pages"), tokens
        )

        @mx.compile  # So that reading a value is an error, as it will be in a trace.
        def run(tables: dict[str, mx.array], states: list[mx.array] | None) -> Any:
            step = SimpleNamespace(adapter=adapter, expanded_pages=int(rows == 1), **tables)
            return self._run(step, tables["ids"], pools, states)

        logits, written, after = run(
            {name: mx.zeros(size, mx.int32) for name, size in tables.items()},
            states and [mx.zeros((rows, *state.shape[1:]), state.dtype) for state in states],
        )
        if logits.shape[:-1] != shape or any(state.shape[0] != rows for state in after):
            raise TypeError("it does not keep the rows of a batch apart")
        return logits.shape[-1], _specs(written), _specs(after)

"""A model that cannot be traced runs one sequence at a time, on mlx-lm's own caches."""

from collections.abc import Sequence
from typing import Any

from mlx_lm.models.cache import make_prompt_cache

import brazen.core as mx
from brazen.core import _engine
from brazen.lm.engine.sizing import Footprint

# mlx-lm's caches grow by this many tokens at a time.
PROBE_TOKENS = 256


class EagerModel:
    def __init__(self, models: Sequence[Any], page_size: int) -> None:
        self._models = models
        # Pages are then only a count, which keeps these caches within the same bound.
        cache = make_prompt_cache(models[0])
        logits = self._run(0, [0] * PROBE_TOKENS, cache)
        self._run(0, [0], cache)
        self.vocabulary: int = logits.shape[-1]
        total = sum(each.nbytes for each in cache if each is not None)
        self.footprint = Footprint(page=total * page_size // (2 * PROBE_TOKENS))

    def _run(self, adapter: int, tokens: Sequence[int], cache: list[Any]) -> mx.array:
        return self._models[adapter](mx.array([list(tokens)]), cache=cache)[0]

    def for_core(self, _: int) -> _engine.EagerModel:
        caches: dict[int, list[Any]] = {}

        def extend(key: int, adapter: int, tokens: Sequence[int], rows: int) -> mx.array:
            if key not in caches:
                caches[key] = make_prompt_cache(self._models[adapter])
            cache, unwanted = caches[key], len(tokens) - rows
            if unwanted:  # Their logits are never computed.
                self._run(adapter, tokens[:unwanted], cache)
                mx.eval([each.state for each in cache if each is not None])
            return self._run(adapter, tokens[unwanted:], cache) if rows else mx.zeros(0)

        def forget(key: int) -> None:
            caches.pop(key, None)

        return _engine.EagerModel(extend, forget)

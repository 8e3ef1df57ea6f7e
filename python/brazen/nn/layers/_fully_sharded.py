"""Fully sharded data parallelism: each rank stores a slice of every parameter."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import brazen.core as mx
from brazen.nn.layers._sharding import group_or_world, in_name_order, mean_over_ranks, share_of
from brazen.nn.layers.base import Module
from brazen.utils import tree_flatten, tree_map_with_path


def _gatherer(
    group: mx.distributed.Group, compute_dtype: mx.Dtype | None
) -> Callable[[mx.array], mx.array]:
    @mx.custom_function
    def gather_floats(shard: mx.array) -> mx.array:
        cast = shard if compute_dtype is None else shard.astype(compute_dtype)
        return mx.distributed.all_gather(cast, group=group)

    @gather_floats.vjp
    def mean_cotangent(shard: mx.array, cotangent: mx.array, output: mx.array) -> mx.array:
        total = partial(mx.distributed.sum_scatter, group=group)
        return mean_over_ranks(total, cotangent, group.size()).astype(shard.dtype)

    def gather(shard: mx.array) -> mx.array:
        if mx.issubdtype(shard.dtype, mx.inexact):
            return gather_floats(shard)
        return mx.distributed.all_gather(shard, group=group)

    return gather


class FullyShardedModule(Module):
    """Keeps this rank's rows of each of `module`'s parameters, and gathers the rest for a call.

    Gradients come back sliced the same way and averaged over the ranks. Floating parameters are
    cast to `compute_dtype` before they travel. A nested FullyShardedModule looks after its own.
    """

    def __init__(
        self,
        module: Module,
        group: mx.distributed.Group | None = None,
        compute_dtype: mx.Dtype | None = None,
    ) -> None:
        super().__init__()
        group = group_or_world(group)
        ranks, rank = group.size(), group.rank()

        def own_rows(path: str, value: mx.array) -> mx.array:
            if value.ndim == 0:
                raise ValueError(f"[FullyShardedModule] Cannot divide the scalar '{path}'.")
            rows = share_of("FullyShardedModule", f"rows of '{path}'", value.shape[0], ranks)
            return mx.contiguous(value[rank * rows : (rank + 1) * rows])

        self.module = module
        self._gather = _gatherer(group, compute_dtype)
        module.update(tree_map_with_path(own_rows, self._shards()))

    def _shards(self) -> dict[str, Any]:
        def is_ours(owner: Module, key: str, value: Any) -> bool:
            is_nested = isinstance(value, FullyShardedModule)
            return not is_nested and self.valid_parameter_filter(owner, key, value)

        return self.module.filter_and_map(is_ours)

    def _extra_repr(self) -> str:
        return f"num_sharded_params={len(tree_flatten(self._shards()))}"

    def _gathered_call(self, method: Callable, /, *args: Any, **kwargs: Any) -> Any:
        shards = self._shards()
        self.module.update(in_name_order(lambda arrays: [*map(self._gather, arrays)], shards))
        try:
            return method(*args, **kwargs)
        finally:
            self.module.update(shards)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._gathered_call(self.module, *args, **kwargs)

    def as_linear(self, *args: Any, **kwargs: Any) -> Any:
        """Call a wrapped embedding's `as_linear`."""
        return self._gathered_call(self.module.as_linear, *args, **kwargs)


def fully_shard(
    module: Module,
    *,
    group: mx.distributed.Group | None = None,
    compute_dtype: mx.Dtype | None = None,
) -> Module:
    """Wrap `module` in a FullyShardedModule, unless it is one or the group has one rank."""
    group = group_or_world(group)
    if group.size() == 1 or isinstance(module, FullyShardedModule):
        return module
    return FullyShardedModule(module, group, compute_dtype)

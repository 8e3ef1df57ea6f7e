"""Gradients of modules: taking them, checkpointing them, and combining them across ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps
from itertools import accumulate
from typing import Any

import brazen.core as mx
from brazen.nn.layers._common import widened
from brazen.nn.layers._sharding import group_or_world
from brazen.nn.layers.base import Module
from brazen.utils import tree_flatten, tree_map


def _over_parameters(module: Module, fn: Callable, transform: Callable) -> Callable:
    """Apply a function transform to `fn` with the module's trainable parameters as argument 0."""

    def with_parameters(parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
        module.update(parameters)
        return fn(*args, **kwargs)

    transformed = transform(with_parameters)

    # Nothing is copied from fn's __dict__, which for a module is its settings.
    @wraps(fn, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return transformed(module.trainable_parameters(), *args, **kwargs)

    return call


def value_and_grad(model: Module, fn: Callable) -> Callable:
    """Make `fn` also return its gradient with respect to the model's trainable parameters."""
    return _over_parameters(model, fn, mx.value_and_grad)


def checkpoint(module: Module, fn: Callable | None = None) -> Callable:
    """Make `fn`, by default the module itself, recompute its intermediates for the gradient."""
    return _over_parameters(module, module if fn is None else fn, mx.checkpoint)


def _batches(arrays: list[mx.array], batch_bytes: int) -> Iterator[list[int]]:
    """Indices of arrays of one dtype, closing each batch once it holds `batch_bytes`."""
    filling: dict[mx.Dtype, tuple[list[int], int]] = {}
    for index, array in enumerate(arrays):
        members, size = filling.pop(array.dtype, ([], 0))
        members.append(index)
        if size + array.nbytes >= batch_bytes:
            yield members
        else:
            filling[array.dtype] = members, size + array.nbytes
    for members, _ in filling.values():
        yield members


def average_gradients(
    gradients: Any,
    group: mx.distributed.Group | None = None,
    all_reduce_size: int = 32 * 1024**2,
    communication_stream: mx.Stream | None = None,
) -> Any:
    """The mean of a tree of gradients over the ranks.

    Small arrays travel together in messages of about `all_reduce_size` bytes; 0 sends each alone.
    """
    group = group_or_world(group)
    if group.size() == 1:
        return gradients

    arrays = [array for _, array in tree_flatten(gradients)]
    for batch in _batches(list(arrays), all_reduce_size):
        message = mx.concatenate([arrays[index].flatten() for index in batch])
        total = mx.distributed.all_sum(message, group=group, stream=communication_stream)
        ends = list(accumulate(arrays[index].size for index in batch))
        for index, mean in zip(batch, mx.split(total / group.size(), ends[:-1]), strict=True):
            arrays[index] = mean.reshape(arrays[index].shape)
    means = iter(arrays)
    return tree_map(lambda _: next(means), gradients)


def _clip_by_norm(
    gradients: Any, max_norm: float, combine: Callable[[mx.array], mx.array]
) -> tuple[Any, mx.array]:
    """Clip by the root of `combine(sum of squares)`, and also return that norm."""
    if max_norm < 0:
        raise ValueError(f"[clip_grad_norm] max_norm cannot be negative, but is {max_norm}.")
    squares = (mx.square(widened(array)).sum() for _, array in tree_flatten(gradients))
    norm = mx.sqrt(combine(sum(squares, mx.array(0.0))))
    factor = mx.minimum(max_norm / (norm + 1e-6), 1.0)  # The 1e-6 guards a zero norm.
    return tree_map(lambda array: (array * factor).astype(array.dtype), gradients), norm


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: mx.distributed.Group | None = None
) -> tuple[Any, mx.array]:
    """`optimizers.clip_grad_norm` for gradients of which each rank holds a different slice."""
    return _clip_by_norm(
        gradients, max_norm, lambda local: mx.distributed.all_sum(local, group=group)
    )

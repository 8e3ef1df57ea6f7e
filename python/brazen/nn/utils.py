"""Gradients of modules: taking them, checkpointing them, and combining them across ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, wraps
from itertools import accumulate
from typing import Any

import brazen.core as mx
from brazen.nn.layers._sharding import group_or_world, in_name_order, mean_over_ranks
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


def _inexact(x: mx.array) -> mx.array:
    return x if mx.issubdtype(x.dtype, mx.inexact) else x.astype(mx.float32)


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
    """The mean of a tree of gradients over the ranks, whose arrays are matched by path.

    Small arrays travel together in messages of about `all_reduce_size` bytes; 0 sends each alone.
    """
    group = group_or_world(group)
    if group.size() == 1:
        return gradients
    total = partial(mx.distributed.all_sum, group=group, stream=communication_stream)

    def average(arrays: list[mx.array]) -> list[mx.array]:
        means, mean = list(arrays), None
        for batch in _batches(arrays, all_reduce_size):
            message = _inexact(mx.concatenate([arrays[index].flatten() for index in batch]))
            if mean is not None:  # Ranks may also ask for the results in different orders.
                message = mx.depends(message, mean)
            mean = mean_over_ranks(total, message, group.size()).astype(message.dtype)
            ends = list(accumulate(arrays[index].size for index in batch))
            for index, part in zip(batch, mx.split(mean, ends[:-1]), strict=True):
                means[index] = part.reshape(arrays[index].shape)
        return means

    return in_name_order(average, gradients)


def _clip_by_norm(
    gradients: Any,
    max_norm: float,
    all_max: Callable[[mx.array], mx.array] = lambda x: x,
    all_sum: Callable[[mx.array], mx.array] = lambda x: x,
) -> tuple[Any, mx.array]:
    """Clip to a joint norm, and also return the old one. The two functions combine the ranks'."""
    if max_norm < 0:
        raise ValueError(f"[clip_grad_norm] max_norm cannot be negative, but is {max_norm}.")
    gradients = tree_map(_inexact, gradients)
    # Sorted, so that replicas round their sums alike and stay equal.
    leaves = sorted(tree_flatten(gradients), key=lambda leaf: leaf[0])
    arrays = [array for _, array in leaves if array.size]
    # In units of the largest element, no square overflows and not all underflow.
    largest = all_max(mx.stack([mx.array(0.0), *(mx.abs(array).max() for array in arrays)]).max())
    limits = mx.finfo(largest.dtype)
    unit = mx.stop_gradient(mx.clip(largest, limits.smallest_normal, limits.max))
    squares = (mx.square(mx.abs(array / unit)).sum() for array in arrays)
    length = mx.sqrt(all_sum(sum(squares, mx.zeros_like(unit))))
    norm = length * unit
    fits = norm <= max_norm
    divisor, factor = mx.where(fits, 1, unit), mx.where(fits, 1, max_norm / length)
    return tree_map(lambda x: (x / divisor * factor).astype(x.dtype), gradients), norm


def clip_grad_norm_sharded(
    gradients: Any, max_norm: float, group: mx.distributed.Group | None = None
) -> tuple[Any, mx.array]:
    """`optimizers.clip_grad_norm` for gradients of which each rank holds a different slice."""
    all_max = partial(mx.distributed.all_max, group=group)
    return _clip_by_norm(gradients, max_norm, all_max, partial(mx.distributed.all_sum, group=group))

"""What ranks do with a tree of arrays: cut it into shares, and combine it in one order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import brazen.core as mx
from brazen.nn.layers.base import Module
from brazen.utils import tree_flatten, tree_map, tree_map_with_path

ALL_TO_SHARDED = "all-to-sharded"
SHARDED_TO_ALL = "sharded-to-all"

# A count of equal parts, or the boundaries between parts, as indices or as fractions of the axis.
Segments = int | Sequence[int] | Sequence[float]


def group_or_world(group: mx.distributed.Group | None) -> mx.distributed.Group:
    """The given group, or that of all ranks."""
    return mx.distributed.init() if group is None else group


def in_name_order(transform: Callable[[list[mx.array]], list[mx.array]], tree: Any) -> Any:
    """Transform a tree's leaves as one list, which is sorted by path.

    Collectives are matched by their order, and ranks may have filled their dicts in any.
    """
    leaves = tree_flatten(tree)
    order = sorted(range(len(leaves)), key=lambda index: leaves[index][0])
    results = dict(zip(order, transform([leaves[index][1] for index in order]), strict=True))
    in_tree_order = (results[index] for index in range(len(leaves)))
    return tree_map(lambda _: next(in_tree_order), tree)


def mean_over_ranks(total: Callable[[mx.array], mx.array], x: mx.array, ranks: int) -> mx.array:
    """`total(x) / ranks` for a collective sum, without overflow. float16 gives float32."""
    # A power of two divides exactly, though float16 has no room below for its small values.
    headroom = 1 << (ranks - 1).bit_length()
    share = (x.astype(mx.float32) if x.dtype == mx.float16 else x) / headroom
    return total(share) / (ranks / headroom)


def check_sharding(sharding: str) -> None:
    """Raise a ValueError unless `sharding` names a way to divide a linear layer."""
    if sharding not in (ALL_TO_SHARDED, SHARDED_TO_ALL):
        raise ValueError(
            f"[shard] sharding must be '{ALL_TO_SHARDED}' or '{SHARDED_TO_ALL}', not {sharding!r}."
        )


def share_of(op: str, what: str, size: int, ranks: int) -> int:
    """size / ranks, or a ValueError if that is not whole."""
    if size % ranks:
        raise ValueError(f"[{op}] Cannot divide {size} {what} evenly among {ranks} ranks.")
    return size // ranks


def _linear_axis(sharding: str, path: str, value: mx.array) -> int | None:
    is_bias = path.endswith("bias")
    if value.ndim == 0 or (is_bias and sharding == SHARDED_TO_ALL):
        return None
    return -1 if is_bias or sharding == SHARDED_TO_ALL else max(value.ndim - 2, 0)


def _boundaries(path: str, segments: Segments, size: int, features: int) -> int | list[int]:
    """Where to split an axis of `size` entries that stand for `features` features."""
    if isinstance(segments, int):
        return segments
    if not all(isinstance(boundary, int) for boundary in segments):
        return [int(boundary * size) for boundary in segments]
    scaled = [Fraction(int(boundary) * size, features or 1) for boundary in segments]
    if any(boundary.denominator != 1 for boundary in scaled):
        raise ValueError(f"[shard] The segments {segments} cut a quantization group of '{path}'.")
    return [int(boundary) for boundary in scaled]


def local_parameters(
    module: Module,
    sharding: str | Callable[[str, mx.array], Any],
    segments: Segments,
    group: mx.distributed.Group,
) -> Any:
    """This rank's share of each of the module's parameters. See `shard_inplace`."""
    if not callable(sharding):
        check_sharding(sharding)
    for layer in module.modules():
        if hasattr(layer, "require_shardable"):
            layer.require_shardable()
    ranks, rank = group.size(), group.rank()
    # Index boundaries count features, but a packed layer's last axes count words or groups.
    input_features = {
        f"{path}.{name}".lstrip("."): layer.scales.shape[-1] * layer.group_size
        for path, layer in module.named_modules()
        if "scales" in layer and hasattr(layer, "group_size")
        for name in ("weight", "scales", "biases", "remainders")
    }

    def cut(path: str, value: mx.array) -> mx.array:
        plan = sharding(path, value) if callable(sharding) else _linear_axis(sharding, path, value)
        if plan is None:
            return value
        if not isinstance(plan, int | tuple):
            raise ValueError(
                f"[shard] The rule for '{path}' must give an axis, (axis, segments) or None, "
                f"but gave {plan!r}."
            )
        axis, parts = (
            plan if isinstance(plan, tuple) else (plan, 1 if callable(sharding) else segments)
        )
        size = value.shape[axis]
        features = input_features.get(path, size) if axis in (-1, value.ndim - 1) else size
        if size == 0:
            return value
        shares = []
        for part in mx.split(value, _boundaries(path, parts, size, features), axis=axis):
            share_of("shard", f"entries of '{path}'", part.shape[axis], ranks)
            shares.append(mx.split(part, ranks, axis=axis)[rank])
        # A copy, so that the whole parameter can be freed.
        return mx.contiguous(mx.concatenate(shares, axis=axis))

    return tree_map_with_path(cut, module.parameters())

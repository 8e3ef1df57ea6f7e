"""Layers whose parameters are divided among the ranks of a group.

"all-to-sharded" layers take the whole input and give this rank's share of the output features.
"sharded-to-all" layers take this rank's share of the input features and give the whole output.
One of each, in that order, needs a single `all_sum`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import brazen.core as mx
from brazen.nn.layers._common import fan_in_uniform
from brazen.nn.layers._fully_sharded import FullyShardedModule, fully_shard
from brazen.nn.layers._packing import PackedLayer, dense_shape
from brazen.nn.layers._sharding import (
    ALL_TO_SHARDED,
    SHARDED_TO_ALL,
    Segments,
    check_sharding,
    group_or_world,
    local_parameters,
    share_of,
)
from brazen.nn.layers.base import Module

__all__ = [
    "AllToShardedLinear",
    "FullyShardedModule",
    "QuantizedAllToShardedLinear",
    "QuantizedShardedToAllLinear",
    "ShardedToAllLinear",
    "fully_shard",
    "shard_inplace",
    "shard_linear",
    "sum_gradients",
]


@lru_cache
def sum_gradients(group: mx.distributed.Group) -> Callable[[mx.array], mx.array]:
    """A function that returns its argument, and sums that argument's gradient over the group."""
    if group.size() == 1:
        return lambda x: x

    @mx.custom_function
    def shared(x: mx.array) -> mx.array:
        return x

    @shared.vjp
    def summed_cotangent(x: mx.array, cotangent: mx.array, output: mx.array) -> mx.array:
        return mx.distributed.all_sum(cotangent, group=group)

    return shared


def shard_inplace(
    module: Module,
    sharding: str | Callable[[str, mx.array], Any],
    *,
    segments: Segments = 1,
    group: mx.distributed.Group | None = None,
) -> None:
    """Cut the module's parameters down to this rank's share. It adds no communication.

    `sharding` is "all-to-sharded", "sharded-to-all", or a function of a parameter's path and
    value that gives the axis to divide, (axis, segments), or None to keep it whole. `segments`
    describes a fused weight whose parts are each divided: a count of equal parts, or the
    boundaries as indices or fractions.
    """
    module.update(local_parameters(module, sharding, segments, group_or_world(group)))


def shard_linear(
    module: Module,
    sharding: str,
    *,
    segments: Segments = 1,
    group: mx.distributed.Group | None = None,
) -> Module:
    """The sharded layer, communication included, for a Linear or a QuantizedLinear."""
    check_sharding(sharding)
    if hasattr(module, "to_sharded"):
        return module.to_sharded(sharding, segments, group_or_world(group))
    splits_output = sharding == ALL_TO_SHARDED
    if "scales" in module:
        packed = QuantizedAllToShardedLinear if splits_output else QuantizedShardedToAllLinear
        return packed.from_quantized_linear(module, segments=segments, group=group)
    dense = AllToShardedLinear if splits_output else ShardedToAllLinear
    return dense.from_linear(module, segments=segments, group=group)


class _Sharded(Module):
    """The shapes and the communication that dense and quantized sharded layers share."""

    _sharding: str

    def _local_shape(self, input_dims: int, output_dims: int) -> tuple[int, int]:
        name, ranks = type(self).__name__, self.group.size()
        if self._sharding == ALL_TO_SHARDED:
            return share_of(name, "output features", output_dims, ranks), input_dims
        return output_dims, share_of(name, "input features", input_dims, ranks)

    def _shape_repr(self, output_dims: int, input_dims: int) -> str:
        if self._sharding == ALL_TO_SHARDED:
            output_dims *= self.group.size()
        else:
            input_dims *= self.group.size()
        return f"input_dims={input_dims}, output_dims={output_dims}, bias={'bias' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        if self._sharding == ALL_TO_SHARDED:
            y = self._project(sum_gradients(self.group)(x))
        else:
            y = mx.distributed.all_sum(self._project(x), group=self.group)
        return y + self["bias"] if "bias" in self else y


class _DenseSharded(_Sharded):
    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group: mx.distributed.Group | None = None,
    ) -> None:
        super().__init__()
        self.group = group_or_world(group)
        rows, columns = self._local_shape(input_dims, output_dims)
        self.weight = fan_in_uniform(input_dims, rows, columns)
        if bias:
            # A bias that every rank holds must start out the same on each.
            is_local = self._sharding == ALL_TO_SHARDED
            self.bias = fan_in_uniform(input_dims, rows) if is_local else mx.zeros((rows,))

    def _extra_repr(self) -> str:
        return self._shape_repr(*self.weight.shape)

    def _project(self, x: mx.array) -> mx.array:
        return x @ self["weight"].T

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        *,
        segments: Segments = 1,
        group: mx.distributed.Group | None = None,
    ) -> Self:
        """This rank's share of a Linear."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, "bias" in linear_layer, group)
        return layer.update(local_parameters(linear_layer, cls._sharding, segments, layer.group))


class _PackedSharded(_Sharded, PackedLayer):
    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int = 64,
        bits: int = 4,
        mode: str = "affine",
        group: mx.distributed.Group | None = None,
    ) -> None:
        super().__init__(group_size, bits, mode)
        self.group = group_or_world(group)
        if self._sharding == SHARDED_TO_ALL and input_dims % self.group_size == 0:
            groups = f"quantization groups of {self.group_size} inputs"
            share_of(type(self).__name__, groups, input_dims // self.group_size, self.group.size())
        rows, columns = self._local_shape(input_dims, output_dims)
        self._pack(fan_in_uniform(input_dims, rows, columns))
        if bias:
            self.bias = mx.zeros((rows,))
        self.freeze()

    def unfreeze(self, *args: Any, **kwargs: Any) -> Self:
        """As `Module.unfreeze`, but the layer's own parameters stay frozen."""
        return super().unfreeze(*args, **kwargs).freeze(recurse=False)

    def _extra_repr(self) -> str:
        return f"{self._shape_repr(*dense_shape(self))}, {self._format_repr()}"

    @classmethod
    def from_quantized_linear(
        cls,
        quantized_linear_layer: Module,
        *,
        segments: Segments = 1,
        group: mx.distributed.Group | None = None,
    ) -> Self:
        """This rank's share of a QuantizedLinear, without requantizing."""
        whole = quantized_linear_layer
        input_dims = whole.scales.shape[-1] * whole.group_size
        settings = ("bias" in whole, whole.group_size, whole.bits, whole.mode, group)
        layer = cls(input_dims, whole.weight.shape[0], *settings)
        return layer.update(local_parameters(whole, cls._sharding, segments, layer.group))


class AllToShardedLinear(_DenseSharded):
    """A Linear of which each rank computes a share of the output features."""

    _sharding = ALL_TO_SHARDED


class ShardedToAllLinear(_DenseSharded):
    """A Linear of which each rank reads a share of the input features; all get the sum."""

    _sharding = SHARDED_TO_ALL


class QuantizedAllToShardedLinear(_PackedSharded):
    """AllToShardedLinear with a packed, frozen weight."""

    _sharding = ALL_TO_SHARDED


class QuantizedShardedToAllLinear(_PackedSharded):
    """ShardedToAllLinear with a packed, frozen weight."""

    _sharding = SHARDED_TO_ALL

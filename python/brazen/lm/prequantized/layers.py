"""Layers whose weights no change of dtype can round, and whose results have the input's dtype."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Self

from mlx_lm.models.switch_layers import QuantizedSwitchLinear

import brazen.core as mx
from brazen import nn
from brazen.nn.layers._sharding import local_parameters
from brazen.nn.layers.distributed import _Sharded

# The floats of a weight are held as integers with the same bits, since every way of changing a
# model's dtype casts each float parameter that it finds.
HELD_AS = {mx.float16: mx.uint16, mx.bfloat16: mx.int16, mx.float32: mx.uint32}
_FLOAT_OF = {held: dtype for dtype, held in HELD_AS.items()}
FLOAT_PARTS = ("scales", "biases", "remainders", "factors")
PARTS = ("weight", *FLOAT_PARTS, "input_order")
# Bounds the copies of the input that one product makes for its blocks of rows, in elements.
MOST_COPIED = 1 << 25


def _narrowed(parts: dict[str, mx.array], dtype: mx.Dtype) -> dict[str, mx.array]:
    """`parts` with scales and biases in `dtype`, if that loses nothing but what `remainders` hold.

    float32 scales would make the product's input float32 too, at a quarter of the speed. The
    remainders cost only a product with the sum of each group of inputs.
    """
    if "biases" not in parts or parts["scales"].dtype != mx.float32 or dtype == mx.float32:
        return parts
    scales, biases = parts["scales"].astype(dtype), parts["biases"].astype(dtype)
    remainders = parts["biases"] - biases
    if not ((scales == parts["scales"]) & (remainders.astype(dtype) == remainders)).all():
        return parts
    parts = parts | {"scales": scales, "biases": biases}
    return parts | {"remainders": remainders.astype(dtype)} if remainders.any() else parts


class ExactLayer(nn.Module):
    """The parts of a `Matrix` as parameters. `dtype` is the model's, for a dense form of it."""

    def __init__(self, parts: dict[str, mx.array], form: dict[str, Any], dtype: mx.Dtype) -> None:
        nn.Module.__init__(self)
        self.group_size, self.bits, self.mode = form["group_size"], form["bits"], form["mode"]
        self.dtype = dtype
        for key, value in _narrowed(parts, dtype).items():
            is_held = key in FLOAT_PARTS and value.dtype in HELD_AS
            self[key] = value.view(HELD_AS[value.dtype]) if is_held else value
        self.freeze()

    def float_parts(self) -> dict[str, mx.array]:
        """The weight's floats as files have them: in their true dtypes, and with whole biases."""
        parts = {key: self._floats(key) for key in self.keys() & FLOAT_PARTS}
        if "remainders" in parts:
            parts["scales"] = parts["scales"].astype(mx.float32)
            parts["biases"] = parts["biases"].astype(mx.float32) + parts.pop("remainders")
        return parts

    def _floats(self, key: str) -> Any:
        held = self.get(key)
        if held is None or held.dtype not in _FLOAT_OF:
            return held
        return held.view(_FLOAT_OF[held.dtype])

    @property
    def scales(self) -> Any:
        return self._floats("scales")

    @property
    def biases(self) -> Any:
        return self._floats("biases")

    @property
    def _form(self) -> dict[str, Any]:
        return {"group_size": self.group_size, "bits": self.bits, "mode": self.mode}

    def dequantized(self, rows: slice = slice(None)) -> mx.array:
        """A slice of the first axis of the matrix that this stands for, in float32."""
        parts = self.float_parts()
        scales, biases = parts["scales"][rows], parts.get("biases")
        if biases is not None:
            scales, biases = scales.astype(mx.float32), biases[rows].astype(mx.float32)
        values = mx.dequantize(self.weight[rows], scales, biases, dtype=mx.float32, **self._form)
        if (factors := parts.get("factors")) is not None:
            factors = mx.repeat(factors, self.weight.shape[-2] // factors.shape[-2], axis=-2)[rows]
            values = _scaled_blocks(values, factors)
        if (order := self.get("input_order")) is not None:
            places = mx.argsort(order[rows] if order.ndim > 1 else order, axis=-1)
            values = mx.take_along_axis(values, places[..., None, :], axis=-1)
        return values

    def require_shardable(self) -> None:
        for key, what in (("input_order", "activation order"), ("factors", "FP8 or NVFP4 scales")):
            if key in self:
                raise ValueError(f"[shard] A layer with {what} cannot be divided among ranks.")

    def _widened(self, x: mx.array) -> mx.array:
        """Before its factor, an nvfp4 weight reaches 2688, and sums of those overflow float16."""
        return x.astype(mx.float32) if self.mode == "nvfp4" and x.dtype == mx.float16 else x

    def _group_sums(self, x: mx.array) -> mx.array:
        return mx.unflatten(x, -1, (x.shape[-1] // self.group_size, self.group_size)).sum(-1)

    def _by_blocks(self, x: mx.array, experts: mx.array, factors: mx.array) -> mx.array:
        """Each row of `x` times its expert. Every block of rows gets `x` times its own factors."""
        down, height = factors.shape[-2], self.weight.shape[-2] // factors.shape[-2]
        weight, scales = (
            part.reshape(-1, height, part.shape[-1]) for part in (self.weight, self.scales)
        )

        def product(x: mx.array, experts: mx.array) -> mx.array:
            if factors.ndim == 2:
                copies = _scaled_blocks(x, factors[:, None])
                return mx.quantized_matmul(copies, weight, scales, **self._form).swapaxes(0, 1)
            copies = _scaled_blocks(x[:, None], factors[experts])[..., None, :]
            blocks = experts[:, None].astype(mx.int32) * down + mx.arange(down)
            return mx.gather_qmm(copies, weight, scales, rhs_indices=blocks, **self._form)

        step = max(1, MOST_COPIED // (down * x.shape[-1]))
        if len(x) <= step:
            return product(x, experts)
        starts = range(0, len(x), step)
        return mx.concatenate(
            [product(x[at : at + step], experts[at : at + step]) for at in starts]
        )


def _scaled_blocks(values: mx.array, factors: mx.array) -> mx.array:
    """Multiply equal runs along the last axis, each by its own factor."""
    runs = mx.unflatten(values, -1, (factors.shape[-1], values.shape[-1] // factors.shape[-1]))
    return (runs * factors[..., None]).astype(values.dtype).flatten(-2)


def _scaled_outputs(y: mx.array, factors: mx.array) -> mx.array:
    if factors.shape[-1] in (1, y.shape[-1]):
        return y * factors
    return y * mx.repeat(factors, y.shape[-1] // factors.shape[-1], axis=-1)


class ExactLinear(ExactLayer, nn.QuantizedLinear):  # type: ignore[override]
    def _project(self, x: mx.array) -> mx.array:
        factors = self._floats("factors")
        if factors is not None and factors.shape[-1] > 1:
            rows = x.reshape(-1, x.shape[-1])
            y = self._by_blocks(rows, mx.zeros(len(rows), mx.int32), factors)
            return y.reshape(*x.shape[:-1], len(self.weight))
        rows = mx.take(x, self["input_order"], axis=-1) if "input_order" in self else x
        y = mx.quantized_matmul(
            self._widened(rows), self.weight, self.scales, self.biases, **self._form
        )
        if "remainders" in self:
            y = y + self._group_sums(rows) @ self._floats("remainders").T
        return (y if factors is None else _scaled_outputs(y, factors.squeeze(-1))).astype(x.dtype)

    def __call__(self, x: mx.array) -> mx.array:
        return super().__call__(x).astype(x.dtype)

    def to_sharded(self, sharding: str, segments: Any, group: mx.distributed.Group) -> nn.Module:
        parts = local_parameters(self, sharding, segments, group)
        return ExactShardedLinear(parts, self._form, self.dtype).among(group, sharding)


class ExactShardedLinear(_Sharded, ExactLayer):
    _project = ExactLinear._project

    def among(self, group: mx.distributed.Group, sharding: str) -> Self:
        self.group, self._sharding = group, sharding
        return self

    def __call__(self, x: mx.array) -> mx.array:
        return super().__call__(x).astype(x.dtype)


class ExactSwitchLinear(ExactLayer, QuantizedSwitchLinear):
    def __call__(self, x: mx.array, indices: mx.array, sorted_indices: bool = False) -> mx.array:
        factors = self._floats("factors")
        if factors is not None and factors.shape[-1] > 1:
            shape = mx.broadcast_shapes(x.shape[:-1], (*indices.shape, 1))
            rows = mx.broadcast_to(x, (*shape, x.shape[-1])).reshape(math.prod(shape), x.shape[-1])
            experts = mx.broadcast_to(indices[..., None], shape).flatten()
            y = self._by_blocks(rows, experts, factors).reshape(*shape, self.output_dims)
        else:
            rows = x
            if "input_order" in self:
                order = self["input_order"][indices][..., None, :]
                rows, order = mx.broadcast_arrays(x, order)
                rows = mx.take_along_axis(rows, order, axis=-1)
            weights = (self.weight, self.scales, self.biases)
            y = mx.gather_qmm(self._widened(rows), *weights, rhs_indices=indices, **self._form)
            if "remainders" in self:
                remainders = self._floats("remainders").swapaxes(-1, -2)
                y = y + mx.gather_mm(self._group_sums(rows), remainders, rhs_indices=indices)
            if factors is not None:
                y = _scaled_outputs(y, mx.expand_dims(factors.squeeze(-1)[indices], -2))
        if "bias" in self:
            y = y + mx.expand_dims(self["bias"][indices], -2)
        return y.astype(x.dtype)


def main_dtype(weights: dict[str, mx.array]) -> mx.Dtype:
    """The dtype of a model's activations, which is that of its largest float weight."""
    floats = [
        tensor
        for name, tensor in weights.items()
        if name.endswith(".weight") and mx.issubdtype(tensor.dtype, mx.floating)
    ]
    return max(floats, key=lambda tensor: tensor.size).dtype if floats else mx.bfloat16


@contextlib.contextmanager
def true_dtypes(model: nn.Module) -> Iterator[None]:
    """Meanwhile the model's parameters are as files should have them."""
    layers = [layer for layer in model.modules() if isinstance(layer, ExactLayer)]
    held = [{key: layer[key] for key in layer.keys() & FLOAT_PARTS} for layer in layers]
    for layer in layers:
        dict.update(layer, layer.float_parts())
        layer.pop("remainders", None)
    try:
        yield
    finally:
        for layer, parts in zip(layers, held, strict=True):
            dict.update(layer, parts)

"""Adding an adapter into its layer without rounding it away.

The layer's weights sit exactly on the levels of their format, and most of an adapter's changes are
smaller than half a level, even of bfloat16. Rounding to the nearest level would undo them. So the
sum is made in float32 and rounded stochastically, which keeps changes of any size on average.
"""

import copy
from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen import nn
from brazen.integrations.mlx_lm.packed_layers import base_name, with_weight
from brazen.lm.checks import dequantized
from brazen.lm.folders import plainly_named
from brazen.lm.prequantized.layers import ExactLayer, main_dtype, true_dtypes
from brazen.nn.layers._common import widened
from brazen.utils import tree_flatten

# With fewer bits, the noise of rounding costs a short run much of what it gained.
FUSED_BITS = 8
_TOP_CODE = 2**FUSED_BITS - 1
_FLOAT32_EXPONENT = 0x7F800000


def fuse(original: Callable[..., Any], self: nn.Module, dequantize: bool = False) -> nn.Module:
    """The adapted layer as a plain one: in 8 bits if it was quantized, or else in its dtype."""
    base = self[base_name(self)]
    weight, dtype = _unpacked(base)
    dense = with_weight(weight)
    if "bias" in base:
        dense.bias = base.bias
    adapter = copy.copy(self)
    adapter[base_name(self)] = dense
    adapter.apply(widened, lambda owner, key, value: key in ("lora_a", "lora_b", "m"))
    fused = original(adapter, dequantize=True)

    if "scales" in base and not dequantize and weight.shape[-1] % 32 == 0:
        group_size = base.group_size if base.mode == "affine" else 32
        packed = fused.to_quantized(group_size=group_size, bits=FUSED_BITS)
        packed.weight, packed.scales, packed.biases = _encoded(
            fused.weight, base, group_size, dtype
        )
        return packed
    if fused.weight.dtype != dtype:
        fused.weight = _narrowed(fused.weight, dtype, _round_stochastically)
    return fused


def dora_weight(original: Callable[..., mx.array], self: nn.Module) -> mx.array:
    """The weight of the layer that a DoRA adapter holds."""
    if isinstance(self.linear, ExactLayer):
        return self.linear.dequantized().astype(self.linear.dtype)
    return original(self)


def dequantize_model(original: Callable[..., Any], model: nn.Module) -> nn.Module:
    """Apply the global scales, factors and input orders, which the original leaves out."""
    modules = dict(model.named_modules())
    scaled = {path: layer for path, layer in modules.items() if "global_scale" in layer}
    exact = {path: layer for path, layer in modules.items() if isinstance(layer, ExactLayer)}
    model_dtype = main_dtype(dict(tree_flatten(model.parameters())))
    model = original(model)
    for path, layer in model.named_modules():
        if path in scaled and "scales" not in layer:
            weight, dtype = _unpacked(scaled[path])
            layer.weight = weight.astype(dtype)
        elif path in exact:
            layer.weight = exact[path].dequantized().astype(model_dtype)
    return model


def save(
    original: Callable[..., None],
    dst_path: Any,
    src_path_or_repo: Any,
    model: nn.Module,
    tokenizer: Any,
    config: dict[str, Any],
    donate_model: bool = True,
) -> None:
    """Write a folder whose configuration is true of its layers."""
    _record_formats(model, config)
    with plainly_named(src_path_or_repo) as source, true_dtypes(model):
        original(dst_path, source, model, tokenizer, config, donate_model)


def _record_formats(model: nn.Module, config: dict[str, Any]) -> None:
    """Correct what `config` says of the layers that `fuse` has made."""
    if not (formats := config.get("quantization")):
        return
    for path, layer in model.named_modules():
        if hasattr(layer, "to_quantized") and formats.get(path):
            del formats[path]
        elif (getattr(layer, "mode", None), getattr(layer, "bits", None)) == ("affine", FUSED_BITS):
            actual = {"group_size": layer.group_size, "bits": FUSED_BITS, "mode": "affine"}
            stated = formats[path] if isinstance(formats.get(path), dict) else formats
            if any(stated.get(key, value) != value for key, value in actual.items()):
                formats[path] = actual


def _unpacked(layer: nn.Module) -> tuple[mx.array, mx.Dtype]:
    """The layer's weight in at least float32, and the dtype in which the layer gives it."""
    if "scales" not in layer:
        return widened(layer.weight), layer.weight.dtype
    if isinstance(layer, ExactLayer):
        return layer.dequantized(), layer.dtype
    form = {"group_size": layer.group_size, "bits": layer.bits, "mode": layer.mode}
    dtype = mx.dequantize(layer.weight, layer.scales, layer.get("biases"), **form).dtype
    if "global_scale" not in layer:
        return dequantized(layer), dtype
    experts = [
        mx.dequantize(weight, scales, global_scale=own, dtype=mx.float32, **form)
        for weight, scales, own in zip(layer.weight, layer.scales, layer.global_scale, strict=True)
    ]
    return mx.stack(experts), dtype


def _round_stochastically(x: mx.array) -> mx.array:
    """One of the two nearest integers, such that the mean is `x`. Each run draws the same."""
    below = mx.floor(x)
    return below + (mx.random.uniform(shape=x.shape, key=mx.random.key(0)) < x - below)


def _narrowed(x: mx.array, dtype: mx.Dtype, to_integer: Callable[[mx.array], mx.array]) -> mx.array:
    """Convert float32 to `dtype`, rounding between its levels as `to_integer` does."""
    limits = mx.finfo(dtype)
    power_of_two = (x.view(mx.uint32) & _FLOAT32_EXPONENT).view(mx.float32)
    spacing = mx.maximum(power_of_two, limits.smallest_normal) * limits.eps
    return (to_integer(x / spacing) * spacing).astype(dtype)


def _encoded(
    weight: mx.array, base: nn.Module, group_size: int, dtype: mx.Dtype
) -> tuple[mx.array, mx.array, mx.array]:
    """As `mx.quantize` in the affine mode, but unbiased. `base` is the layer before its change."""
    groups = mx.unflatten(weight.astype(mx.float32), -1, (-1, group_size))
    ends = mx.stack([groups.min(-1), groups.max(-1)])
    # The scale and the bias are rounded first, and outwards, so that the codes span the group.
    biases = _narrowed(ends[0], dtype, mx.floor)
    scales = _narrowed((ends[1] - biases) / _TOP_CODE, dtype, mx.ceil)
    if base.mode == "affine" and base.scales.dtype == dtype and "input_order" not in base:
        # While a group stays within half a level of its old range, the old levels are subdivided.
        # A weight that has hardly changed then lies close to one, and gets hardly any noise.
        finer = base.scales / 2 ** (FUSED_BITS - base.bits)
        fits = (mx.abs((ends - base.biases) / finer - _TOP_CODE / 2) < _TOP_CODE / 2 + 0.5).all(0)
        scales, biases = mx.where(fits, finer, scales), mx.where(fits, base.biases, biases)
    levels = (groups - biases[..., None]) / mx.where(scales == 0, 1, scales)[..., None]
    codes = mx.clip(_round_stochastically(levels), 0, _TOP_CODE)
    return codes.astype(mx.uint8).flatten(-2).view(mx.uint32), scales, biases

"""A GGUF file's NVFP4 matrices, which may each have a float32 scale in a tensor beside them."""

import math
from collections.abc import Container
from typing import Any

from mlx_lm.models.switch_layers import QuantizedSwitchLinear

import brazen.core as mx
from brazen import nn
from brazen.lm.architectures.keys import Tensors
from brazen.lm.prequantized.layers import ExactLinear, ExactSwitchLinear
from brazen.utils import tree_unflatten

# For rounding activations and the KV cache, which stay in the model's dtype.
UNUSED = ("input_scale", "k_scale", "v_scale")
# The groups of 16 weights in a block.
GROUPS = 4
# A file's scales have no sign. `load` gives their second code for zero as a negative zero.
OTHER_ZERO, NEGATIVE_ZERO = 0x7F, 0x80
SCALED_LAYERS = {nn.QuantizedLinear: ExactLinear, QuantizedSwitchLinear: ExactSwitchLinear}


def take_scales(tensors: Tensors, types: dict[str, str], placed: Container[str]) -> Tensors:
    """Remove the scales that are not `placed` in the model, and give them by weight."""
    scales = {}
    for name in [name for name in tensors if name not in placed]:
        layer, _, part = name.rpartition(".")
        weight = f"{layer}.weight"
        if part in UNUSED and weight in tensors:
            del tensors[name]
        elif part == "scale" and types.get(weight) == "nvfp4":
            scale, stack = tensors.pop(name), tensors[weight].shape[:-2]
            if scale.dtype != mx.float32 or scale.size != math.prod(stack):
                raise ValueError(f"The GGUF tensor '{name}' should have a float32 for each matrix.")
            scales[weight] = scale.reshape(*stack, 1, 1)
    return scales


def apply_scales(model: Any, scales: Tensors, dtype: mx.Dtype) -> None:
    """Replace the layer at each path in `scales` by one that multiplies its output by those."""
    modules, layers = dict(model.named_modules()), []
    for path, factors in scales.items():
        module = modules[path]
        if (kind := SCALED_LAYERS.get(type(module))) is None:
            raise ValueError(f"'{path}' is a {type(module).__name__}, which cannot take a scale.")
        form = {"group_size": module.group_size, "bits": module.bits, "mode": module.mode}
        layers.append((path, kind(module.parameters() | {"factors": factors}, form, dtype)))
    if layers:
        model.update_modules(tree_unflatten(layers))


def as_stored(module: Any) -> Tensors | None:
    """An nvfp4 layer's lazy `weight` in blocks and any `scale`, if a file can hold them."""
    parts = module.float_parts() if hasattr(module, "float_parts") else module
    factors, (*rows, groups) = parts.get("factors"), module.scales.shape
    if groups % GROUPS or (factors is not None and factors.shape[-2:] != (1, 1)):
        return None
    # A group's bytes hold its codes in order. In a file they hold codes i and i + 8.
    halves = module.weight.view(mx.uint8).reshape(*rows, groups, 2, 4)
    codes = mx.stack([halves & 15, halves >> 4], axis=-1)
    packed = codes[..., 0, :, :] | codes[..., 1, :, :] << 4
    scales = mx.where(module.scales == NEGATIVE_ZERO, OTHER_ZERO, module.scales)
    pieces = [each.reshape(*rows, groups // GROUPS, -1) for each in (scales, packed)]
    stored = {"weight": mx.concatenate(pieces, axis=-1).flatten(-2)}
    return stored if factors is None else stored | {"scale": factors.astype(mx.float32).flatten()}

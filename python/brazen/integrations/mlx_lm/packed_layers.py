"""The width of a quantized layer, which mlx-lm works out from `bits` as if it held 32-bit words."""

import math
from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen import nn
from brazen.nn.layers._packing import dense_shape


def with_weight(weight: mx.array) -> nn.Module:
    """What mlx-lm's adapters take for a layer that is not quantized."""
    layer = nn.Module()
    layer.weight = weight
    return layer


def base_name(adapter: nn.Module) -> str:
    """The member in which one of mlx-lm's adapters holds its layer."""
    return "linear" if "linear" in adapter else "embedding"


def from_base(original: Callable[..., Any], *args: Any, **options: Any) -> nn.Module:
    """Size an adapter for the unpacked weight."""
    layer = args[0] if args else options.pop("linear" if "linear" in options else "embedding")
    if "scales" not in layer:
        return original(layer, *args[1:], **options)
    adapter = original(with_weight(mx.zeros(dense_shape(layer))), *args[1:], **options)
    if hasattr(adapter, "set_linear"):  # DoRA also measures the layer's rows.
        adapter.set_linear(layer)
    else:
        setattr(adapter, base_name(adapter), layer)
    return adapter


def get_total_parameters(original: Callable[..., int], model: nn.Module) -> int:
    """Count a layer of GGUF blocks by the values that they hold."""
    total = original(model)
    for layer in model.modules():
        if layer is not model and hasattr(layer, "bits") and _holds_blocks(layer.get("scales")):
            total += math.prod(dense_shape(layer)) - layer.weight.size * 32 // layer.bits
    return total


def infer_quant_config(
    original: Callable[..., Any], path: str, module: nn.Module, weights: dict[str, mx.array]
) -> Any:
    """Give a layer of GGUF blocks the model's own format, since several modes share a shape."""
    return _holds_blocks(weights[f"{path}.scales"]) or original(path, module, weights)


def _holds_blocks(scales: mx.array | None) -> bool:
    return scales is not None and scales.size == 0

"""What the quantized layers share: their format and their packed weight."""

from __future__ import annotations

from typing import Any

import brazen.core as mx
from brazen.nn.layers.base import Module


def __getattr__(name: str) -> Any:
    """Pickles of format 1 rebuild a GGUF layer's `bits` by calling this name."""
    if name == "BlockBits":
        return lambda bits, group_size, block_bytes: bits
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def resolve_format(mode: str, group_size: int | None, bits: int | None) -> tuple[int, int]:
    """The group size and bit width that a layer of this mode holds, with defaults filled in."""
    row = mx.quantization_format(mode, group_size, bits)
    return row["group_size"], row["bits"]


def dense_shape(layer: Module) -> tuple[int, ...]:
    """The shape that a quantized layer's weight has when it is unpacked.

    `bits` does not give the width in a GGUF mode, whose rows also hold their scales.
    """
    *outer, packed_width = layer.weight.shape
    row = mx.quantization_format(layer.mode, layer.group_size, layer.bits)
    return *outer, packed_width * layer.weight.itemsize // row["block_bytes"] * layer.group_size


class PackedLayer(Module):
    """A layer with `weight`, `scales` and `biases` as `quantize` returns them."""

    def __init__(self, group_size: int | None, bits: int | None, mode: str) -> None:
        super().__init__()
        self.group_size, self.bits = resolve_format(mode, group_size, bits)
        self.mode = mode

    def _pack(self, weight: mx.array) -> None:
        self.weight, self.scales, *biases = mx.quantize(
            weight, self.group_size, self.bits, mode=self.mode
        )
        self.biases = biases[0] if biases else None

    def _format_repr(self) -> str:
        return f"group_size={self.group_size}, bits={self.bits}, mode={self.mode}"

    def _project(self, x: mx.array) -> mx.array:
        """x @ weight.T"""
        return mx.quantized_matmul(
            x,
            self["weight"],
            self.get("scales"),
            self.get("biases"),
            True,
            self.group_size,
            self.bits,
            self.mode,
        )

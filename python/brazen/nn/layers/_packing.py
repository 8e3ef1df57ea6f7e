"""What the quantized layers share: their format and their packed weight."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import brazen.core as mx
from brazen.nn.layers.base import Module

# MLX packs codes into 32-bit words, and its clients count on that.
_WORD_BITS = 32


class _ValuesPerByte(Fraction):
    """A ratio whose product with a whole row's length is a plain int, fit for a shape."""

    def __mul__(self, other: Any) -> Any:
        product = Fraction(self.numerator, self.denominator) * other
        return int(product) if isinstance(other, int) and product.denominator == 1 else product

    __rmul__ = __mul__


class BlockBits(int):
    """The nominal bit width of a GGUF mode, which also answers for the true row width.

    Code written for MLX finds a layer's input width as `weight.shape[-1] * 32 // bits`, or as
    `weight.shape[-1] * (32 // bits)`. A GGUF weight is bytes of whole blocks, scales included,
    so no plain integer makes those right. Here `n // bits` counts the values in n / 32 bytes.
    """

    group_size: int
    block_bytes: int

    def __new__(cls, bits: int, group_size: int, block_bytes: int) -> BlockBits:
        self = super().__new__(cls, bits)
        self.group_size = group_size
        self.block_bytes = block_bytes
        return self

    def __reduce__(self) -> tuple[type, tuple[int, int, int]]:
        return BlockBits, (int(self), self.group_size, self.block_bytes)

    def __rfloordiv__(self, other: int) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        values = _ValuesPerByte(other * self.group_size, _WORD_BITS * self.block_bytes)
        return int(values) if values.denominator == 1 else values


def resolve_format(mode: str, group_size: int | None, bits: int | None) -> tuple[int, int]:
    """The group size and bit width that a layer of this mode holds, with defaults filled in."""
    row = mx.quantization_format(mode, group_size, bits)
    if row["raw_blocks"]:
        return row["group_size"], BlockBits(row["bits"], row["group_size"], row["block_bytes"])
    return row["group_size"], row["bits"]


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

    def _dense_shape(self) -> tuple[int, int]:
        rows, packed_width = self.weight.shape
        return rows, packed_width * _WORD_BITS // self.bits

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

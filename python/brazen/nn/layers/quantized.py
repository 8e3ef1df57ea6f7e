"""Layers that keep their weight packed, and `quantize`, which swaps them into a model.

Besides MLX's modes they take GGUF's, such as "q4_k". There `weight` is the raw blocks as uint8,
and `scales` is an empty array that records the input width and the layer's float dtype.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import brazen.core as mx
from brazen.nn.layers._common import fan_in_uniform
from brazen.nn.layers._packing import PackedLayer, dense_shape, resolve_format
from brazen.nn.layers.base import Module
from brazen.utils import tree_map_with_path


def quantize(
    model: Module,
    group_size: int | None = None,
    bits: int | None = None,
    *,
    mode: str = "affine",
    quantize_input: bool = False,
    class_predicate: Callable[[str, Module], bool | dict[str, Any]] | None = None,
) -> None:
    """Replace, in place, the model's leaf modules with the result of their `to_quantized`.

    `class_predicate(path, module)` picks them; by default, all that have that method. It may
    return a dict of arguments for `to_quantized`, which then stand in for the ones given here.
    """
    shared = {
        "group_size": group_size,
        "bits": bits,
        "mode": mode,
        "quantize_input": quantize_input,
    }

    def convert(path: str, module: Module) -> Module:
        can_convert = hasattr(module, "to_quantized")
        choice = class_predicate(path, module) if class_predicate else can_convert
        if not choice:
            return module
        if not can_convert:
            raise ValueError(
                f"[quantize] '{path}' is a {type(module).__name__}, which has no to_quantized."
            )
        if not isinstance(choice, bool | dict):
            raise ValueError(
                f"[quantize] class_predicate must return a bool or a dict, but gave {choice!r}."
            )
        options = dict(choice if isinstance(choice, dict) else shared)
        # Layers from other packages may not know this argument.
        if not options.get("quantize_input"):
            options.pop("quantize_input", None)
        return module.to_quantized(**_with_block_format(options))

    model.update_modules(
        tree_map_with_path(convert, model.leaf_modules(), is_leaf=Module.is_module)
    )


def _with_block_format(options: dict[str, Any]) -> dict[str, Any]:
    """Spell out a GGUF mode's group size and bits, for layers that only know MLX's defaults."""
    mode = options.get("mode", "affine")
    try:
        is_gguf = mx.quantization_format(mode)["raw_blocks"]
    except ValueError:  # The layer may have modes of its own, and is the one to judge.
        return options
    if not is_gguf:
        return options
    group_size, bits = resolve_format(mode, options.get("group_size"), options.get("bits"))
    return {**options, "group_size": group_size, "bits": bits}


class QuantizedEmbedding(PackedLayer):
    """An Embedding with a packed, frozen weight. An id outside the table is an IndexError."""

    def __init__(
        self,
        num_embeddings: int,
        dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self.num_embeddings = num_embeddings
        self.dims = dims
        self._pack(mx.random.normal(shape=(num_embeddings, dims), scale=math.sqrt(1 / dims)))
        self.freeze()

    def _extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.dims}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.quantized_embedding(
            x if isinstance(x, mx.array) else mx.array(x),
            self["weight"],
            self.get("scales"),
            self.get("biases"),
            self.group_size,
            self.bits,
            self.mode,
        )

    def as_linear(self, x: mx.array) -> mx.array:
        """Score `x` against every row, for a model whose output layer shares this weight."""
        return self._project(x)

    @classmethod
    def from_embedding(
        cls,
        embedding_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """Quantize an Embedding."""
        num_embeddings, dims = embedding_layer.weight.shape
        layer = cls(num_embeddings, dims, group_size, bits, mode=mode)
        layer._pack(embedding_layer.weight)
        return layer


class QuantizedLinear(PackedLayer):
    """A Linear with a packed, frozen weight. Gradients still flow to its input."""

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> None:
        super().__init__(group_size, bits, mode)
        self._pack(fan_in_uniform(input_dims, output_dims, input_dims))
        if bias:
            self.bias = mx.zeros((output_dims,))
        self.freeze()

    def _extra_repr(self) -> str:
        output_dims, input_dims = dense_shape(self)
        return (
            f"input_dims={input_dims}, output_dims={output_dims}, bias={'bias' in self}, "
            f"{self._format_repr()}"
        )

    def __call__(self, x: mx.array) -> mx.array:
        y = self._project(x)
        return y + self["bias"] if "bias" in self else y

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
    ) -> Self:
        """Quantize a Linear. Its bias is kept as it is, and stays trainable."""
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, False, group_size, bits, mode=mode)
        layer._pack(linear_layer.weight)
        if "bias" in linear_layer:
            layer.bias = linear_layer.bias
        return layer


class QQLinear(Module):
    """A linear layer without bias that quantizes both its input and its weight.

    In training mode it holds a float weight, so that it can learn; `eval()` packs the weight.
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> None:
        super().__init__()
        self.group_size, self.bits = resolve_format(mode, group_size, bits)
        self.mode = mode
        self.weight = fan_in_uniform(input_dims, output_dims, input_dims)
        self._quantized = False

    def _extra_repr(self) -> str:
        output_dims, input_dims = dense_shape(self) if self._quantized else self.weight.shape
        return (
            f"input_dims={input_dims}, output_dims={output_dims}, "
            f"group_size={self.group_size}, bits={self.bits}, mode={self.mode}"
        )

    def quantize(self) -> None:
        """Pack the weight, if it is not packed."""
        if not self._quantized:
            self.weight, self.scales = mx.quantize(
                self.weight, self.group_size, self.bits, mode=self.mode
            )
            self._quantized = True

    def dequantize(self) -> None:
        """Unpack the weight, if it is packed."""
        if self._quantized:
            self.weight = mx.dequantize(
                self.weight, self.scales, None, self.group_size, self.bits, self.mode
            )
            del self.scales
            self._quantized = False

    def _set_training_mode(self, mode: bool) -> None:
        super()._set_training_mode(mode)
        if mode:
            self.dequantize()
        else:
            self.quantize()

    def __call__(self, x: mx.array) -> mx.array:
        return mx.qqmm(x, self["weight"], self.get("scales"), self.group_size, self.bits, self.mode)

    @classmethod
    def from_linear(
        cls,
        linear_layer: Module,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "nvfp4",
    ) -> Self:
        """Convert a Linear that has no bias, keeping its training mode."""
        if "bias" in linear_layer:
            raise NotImplementedError("[QQLinear] Cannot convert a layer that has a bias.")
        output_dims, input_dims = linear_layer.weight.shape
        layer = cls(input_dims, output_dims, group_size, bits, mode=mode)
        layer.weight = linear_layer.weight
        return layer.train(linear_layer.training)

"""Dense layers."""

from typing import Any

import brazen.core as mx
from brazen.nn.layers._common import affine, fan_in_uniform
from brazen.nn.layers.base import Module
from brazen.nn.layers.quantized import QQLinear, QuantizedLinear


class Identity(Module):
    """Returns its input. It accepts any arguments, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, x: mx.array) -> mx.array:
        return x


class Linear(Module):
    """x @ weight.T + bias, with a weight of shape (output_dims, input_dims)."""

    def __init__(self, input_dims: int, output_dims: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = fan_in_uniform(input_dims, output_dims, input_dims)
        if bias:
            self.bias = fan_in_uniform(input_dims, output_dims)

    def _extra_repr(self) -> str:
        output_dims, input_dims = self.weight.shape
        return f"input_dims={input_dims}, output_dims={output_dims}, bias={'bias' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        return affine(x, self["weight"], self.get("bias"))

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> QuantizedLinear | QQLinear:
        """A quantized copy of the layer. With `quantize_input` it also quantizes its input."""
        if not quantize_input:
            return QuantizedLinear.from_linear(self, group_size, bits, mode)
        if mode not in ("nvfp4", "mxfp8"):
            raise ValueError(f"[Linear] quantize_input needs mode nvfp4 or mxfp8, not '{mode}'.")
        return QQLinear.from_linear(self, group_size, bits, mode)


class Bilinear(Module):
    """Output i is x2 @ weight[i] @ x1 + bias[i]."""

    def __init__(
        self, input1_dims: int, input2_dims: int, output_dims: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.weight = fan_in_uniform(input1_dims, output_dims, input2_dims, input1_dims)
        if bias:
            self.bias = fan_in_uniform(input1_dims, output_dims)

    def _extra_repr(self) -> str:
        output_dims, input2_dims, input1_dims = self.weight.shape
        return (
            f"input1_dims={input1_dims}, input2_dims={input2_dims}, "
            f"output_dims={output_dims}, bias={'bias' in self}"
        )

    def __call__(self, x1: mx.array, x2: mx.array) -> mx.array:
        output_dims, input2_dims, input1_dims = self.weight.shape
        dtype = mx.result_type(x1.dtype, x2.dtype, self.weight.dtype)
        if dtype == mx.float16:  # A small x2 can bring back a partial product that overflows it.
            x1 = x1.astype(mx.float32)
        partial = x1 @ self.weight.reshape(-1, input1_dims).T
        partial = partial.reshape(*x1.shape[:-1], output_dims, input2_dims)
        y = (partial @ mx.expand_dims(x2, -1)).squeeze(-1).astype(dtype)
        return y + self.bias if "bias" in self else y

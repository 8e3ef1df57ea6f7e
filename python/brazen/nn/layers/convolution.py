"""Convolutions. Inputs are (N, *spatial, C) and weights (out, *kernel, in / groups)."""

import math
from typing import Any

import brazen.core as mx
from brazen.nn.layers._common import PerAxis, fan_in_uniform, per_axis
from brazen.nn.layers.base import Module


class _Convolution(Module):
    """What the plain and the transposed convolutions of every rank share."""

    _op: str  # Its name in core. The settings are that function's keyword arguments.
    _rank: int
    _settings: tuple[str, ...]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: PerAxis, bias: bool, **settings: Any
    ) -> None:
        super().__init__()
        groups = settings.get("groups", 1)
        if groups < 1 or in_channels % groups:
            raise ValueError(
                f"[{type(self).__name__}] Cannot split {in_channels} input channels "
                f"into {groups} groups."
            )
        kernel = per_axis(self, "kernel_size", kernel_size, self._rank)
        window = (*kernel, in_channels // groups)
        self.weight = fan_in_uniform(math.prod(window), out_channels, *window)
        if bias:
            self.bias = mx.zeros((out_channels,))
        for name, value in settings.items():
            spell_out = self._rank > 1 and name not in ("dilation", "groups")
            setattr(self, name, per_axis(self, name, value, self._rank) if spell_out else value)

    def _extra_repr(self) -> str:
        out_channels, *kernel, group_channels = self.weight.shape
        in_channels = group_channels * getattr(self, "groups", 1)
        kernel_size = tuple(kernel) if self._rank > 1 else kernel[0]
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in self._settings)
        return (
            f"{in_channels}, {out_channels}, kernel_size={kernel_size}, {settings}, "
            f"bias={'bias' in self}"
        )

    def __call__(self, x: mx.array) -> mx.array:
        settings = {name: getattr(self, name) for name in self._settings}
        y = getattr(mx, self._op)(x, self["weight"], **settings)
        return y + self["bias"] if "bias" in self else y


class _GroupedConvolution(_Convolution):
    _settings = ("stride", "padding", "dilation", "groups")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        super().__init__(in_channels, out_channels, kernel_size, bias, **settings)


class Conv1d(_GroupedConvolution):
    """A convolution over (N, L, C) sequences."""

    _op = "conv1d"
    _rank = 1


class Conv2d(_GroupedConvolution):
    """A convolution over (N, H, W, C) images."""

    _op = "conv2d"
    _rank = 2


class Conv3d(_Convolution):
    """A convolution over (N, D, H, W, C) volumes."""

    _op = "conv3d"
    _rank = 3
    _settings = ("stride", "padding", "dilation")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        bias: bool = True,
    ) -> None:
        settings = {"stride": stride, "padding": padding, "dilation": dilation}
        super().__init__(in_channels, out_channels, kernel_size, bias, **settings)

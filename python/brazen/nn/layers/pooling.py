"""Layers that reduce sliding windows of a (N, *spatial, C) input."""

import math

import brazen.core as mx
from brazen.nn.layers._common import PerAxis, per_axis, require_positive
from brazen.nn.layers.base import Module


def _windows(x: mx.array, kernel: tuple[int, ...], stride: tuple[int, ...]) -> mx.array:
    """A view of `x` with shape (N, *positions, *kernel, C)."""
    batch, *extents, channels = x.shape
    positions = [(n - k) // s + 1 for n, k, s in zip(extents, kernel, stride, strict=True)]
    steps = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim - 1)]
    hops = [step * s for step, s in zip(steps[1:], stride, strict=True)]
    return mx.as_strided(
        x, (batch, *positions, *kernel, channels), (steps[0], *hops, *steps[1:], 1)
    )


class _Pool(Module):
    _rank: int
    _takes_maximum: bool

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0
    ) -> None:
        super().__init__()
        self._kernel_size = per_axis(self, "kernel_size", kernel_size, self._rank)
        self._stride = per_axis(
            self, "stride", kernel_size if stride is None else stride, self._rank
        )
        self._padding = per_axis(self, "padding", padding, self._rank)
        require_positive(self, kernel_size=min(self._kernel_size), stride=min(self._stride))

    def _extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, padding={self._padding}"

    def __call__(self, x: mx.array) -> mx.array:
        name = type(self).__name__
        if x.ndim != self._rank + 2:
            raise ValueError(f"[{name}] The input needs {self._rank + 2} axes, but is {x.shape}.")
        if any(self._padding):
            widths = [(width, width) for width in (0, *self._padding, 0)]
            x = mx.pad(x, widths, constant_values=self._padding_value(x.dtype))
        if any(n < k for n, k in zip(x.shape[1:-1], self._kernel_size, strict=True)):
            raise ValueError(
                f"[{name}] A window of {self._kernel_size} does not fit "
                f"in the padded input {x.shape}."
            )
        reduce = mx.max if self._takes_maximum else mx.mean
        window_axes = tuple(range(-self._rank - 1, -1))
        return reduce(_windows(x, self._kernel_size, self._stride), axis=window_axes)

    def _padding_value(self, dtype: mx.Dtype) -> float:
        if not self._takes_maximum or dtype == mx.bool_:
            return 0
        return mx.iinfo(dtype).min if mx.issubdtype(dtype, mx.integer) else -math.inf


class MaxPool1d(_Pool):
    """The maximum of each window of (N, L, C). The stride defaults to the window."""

    _rank = 1
    _takes_maximum = True


class AvgPool1d(_Pool):
    """The mean of each window of (N, L, C). Padding counts as zeros."""

    _rank = 1
    _takes_maximum = False


class MaxPool2d(_Pool):
    """The maximum of each window of (N, H, W, C). The stride defaults to the window."""

    _rank = 2
    _takes_maximum = True


class AvgPool2d(_Pool):
    """The mean of each window of (N, H, W, C). Padding counts as zeros."""

    _rank = 2
    _takes_maximum = False


class MaxPool3d(_Pool):
    """The maximum of each window of (N, D, H, W, C). The stride defaults to the window."""

    _rank = 3
    _takes_maximum = True


class AvgPool3d(_Pool):
    """The mean of each window of (N, D, H, W, C). Padding counts as zeros."""

    _rank = 3
    _takes_maximum = False

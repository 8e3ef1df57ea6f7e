"""Layers that rescale their input to zero mean or unit variance. Channels are the last axis."""

from collections.abc import Callable
from typing import Any, Self

import brazen.core as mx
from brazen.nn.layers._common import require_positive, unit_along, widened
from brazen.nn.layers.base import Module


def _standardized(
    x: mx.array, axes: tuple[int, ...], eps: float, joined_axis: int | None = None
) -> tuple[mx.array, mx.array, mx.array]:
    """`x` with zero mean and unit variance over `axes`, and the mean and variance that it had.

    The channels along `joined_axis` share their statistics too.
    """

    def over_channels(reduce: Callable[..., mx.array], statistic: mx.array) -> mx.array:
        # A group has few channels, so reducing or broadcasting a large array along them is slow.
        if joined_axis is None:
            return statistic
        return mx.contiguous(mx.broadcast_to(reduce(statistic, joined_axis, True), statistic.shape))

    wide = widened(x)
    shrink = 1 / over_channels(mx.max, unit_along(x, axes))
    mean = over_channels(mx.mean, mx.mean(wide, axes, True))
    centred = wide * shrink - mean * shrink
    variance = over_channels(mx.mean, mx.mean(mx.square(centred), axes, True))
    # Where eps shrinks to nothing, a constant slice would be 0 / 0.
    y = centred * mx.rsqrt(variance + mx.maximum(eps * shrink * shrink, min(eps, 2**-126)))
    return y if wide is x else y.astype(x.dtype), mean, variance / shrink / shrink


def _scaled_and_shifted(layer: Module, x: mx.array) -> mx.array:
    return layer["weight"] * x + layer["bias"] if "weight" in layer else x


class LayerNorm(Module):
    """Standardizes the last axis, then applies a learned weight and bias if `affine`."""

    def __init__(
        self, dims: int, eps: float = 1e-5, affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        require_positive(self, eps=eps)
        if affine:
            self.weight = mx.ones((dims,))
            if bias:
                self.bias = mx.zeros((dims,))
        self.eps = eps
        self.dims = dims

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.layer_norm(x, self.get("weight"), self.get("bias"), self.eps)


class RMSNorm(Module):
    """Divides the last axis by its root mean square, then applies a learned weight."""

    def __init__(self, dims: int, eps: float = 1e-5) -> None:
        super().__init__()
        require_positive(self, eps=eps)
        self.weight = mx.ones((dims,))
        self.eps = eps

    def _extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.rms_norm(x, self["weight"], self.eps)


class InstanceNorm(Module):
    """Standardizes each channel of each example over the axes between the first and the last."""

    def __init__(self, dims: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__()
        require_positive(self, eps=eps)
        if affine:
            self.weight = mx.ones((dims,))
            self.bias = mx.zeros((dims,))
        self.dims = dims
        self.eps = eps

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        if x.ndim < 3:
            raise ValueError(f"[InstanceNorm] The input needs 3 or more axes, but is {x.shape}.")
        y, _, _ = _standardized(x, tuple(range(1, x.ndim - 1)), self.eps)
        return _scaled_and_shifted(self, y)


class GroupNorm(Module):
    """Standardizes each group of channels of each example.

    Channel c is in group c % num_groups. With `pytorch_compatible`, groups are runs of
    neighbouring channels instead.
    """

    def __init__(
        self,
        num_groups: int,
        dims: int,
        eps: float = 1e-5,
        affine: bool = True,
        pytorch_compatible: bool = False,
    ) -> None:
        super().__init__()
        require_positive(self, num_groups=num_groups, dims=dims, eps=eps)
        if dims % num_groups:
            raise ValueError(f"[GroupNorm] Cannot split {dims} channels into {num_groups} groups.")
        if affine:
            self.bias = mx.zeros((dims,))
            self.weight = mx.ones((dims,))
        self.num_groups = num_groups
        self.dims = dims
        self.eps = eps
        self.pytorch_compatible = pytorch_compatible

    def _extra_repr(self) -> str:
        return (
            f"{self.num_groups}, {self.dims}, eps={self.eps}, affine={'weight' in self}, "
            f"pytorch_compatible={self.pytorch_compatible}"
        )

    def __call__(self, x: mx.array) -> mx.array:
        groups, members = self.num_groups, x.shape[-1] // self.num_groups
        if self.pytorch_compatible:
            channels, joined_axis = (groups, members), -1
        else:
            channels, joined_axis = (members, groups), -2
        y, _, _ = _standardized(x.reshape(x.shape[0], -1, *channels), (1,), self.eps, joined_axis)
        # Before the reshape, these are in the same kernel.
        if "weight" in self:
            y = self.weight.reshape(channels) * y + self.bias.reshape(channels)
        return y.reshape(x.shape)


class BatchNorm(Module):
    """Standardizes each channel over all other axes.

    With `track_running_stats`, training keeps moving averages of the statistics as frozen
    parameters, and evaluation uses those instead of the batch's own. Training leaves them in at
    least float32: a half type would round small updates away, or overflow.
    """

    _STATISTICS = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        require_positive(self, eps=eps)
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.track_running_stats = track_running_stats
        if affine:
            self.weight = mx.ones((num_features,))
            self.bias = mx.zeros((num_features,))
        if track_running_stats:
            self.running_mean = mx.zeros((num_features,))
            self.running_var = mx.ones((num_features,))
            self._no_grad.update(self._STATISTICS)

    def unfreeze(self, *args: Any, **kwargs: Any) -> Self:
        """As `Module.unfreeze`, but the running statistics stay frozen."""
        super().unfreeze(*args, **kwargs)
        self._no_grad.update(self._STATISTICS)
        return self

    def _extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={'weight' in self}, track_running_stats={self.track_running_stats}"
        )

    def _track(self, name: str, observed: mx.array) -> None:
        self[name] = (1 - self.momentum) * widened(self[name]) + self.momentum * observed.flatten()

    def _by_running_statistics(self, x: mx.array) -> mx.array:
        wide = widened(x)
        y = (wide - self.running_mean) * mx.rsqrt(widened(self.running_var) + self.eps)
        y = _scaled_and_shifted(self, y)
        return y if wide is x else y.astype(mx.result_type(x.dtype, self.get("weight", x).dtype))

    def __call__(self, x: mx.array) -> mx.array:
        if not 2 <= x.ndim <= 4:
            raise ValueError(f"[BatchNorm] The input needs 2 to 4 axes, but is {x.shape}.")
        if self.track_running_stats and not self.training:
            return self._by_running_statistics(x)

        count = x.size // max(x.shape[-1], 1)
        if self.training and count == 1:
            raise ValueError(
                f"[BatchNorm] Training needs more than one value per channel, but got {x.shape}."
            )
        y, mean, variance = _standardized(x, tuple(range(x.ndim - 1)), self.eps)
        if self.track_running_stats:
            self._track("running_mean", mean)
            # The average estimates the population's variance, so it takes the unbiased form.
            self._track("running_var", variance * (count / (count - 1)))
        return _scaled_and_shifted(self, y)

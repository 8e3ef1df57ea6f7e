"""Layers that zero random parts of their input during training."""

import brazen.core as mx
from brazen.nn.layers.base import Module


class _Dropout(Module):
    _spatial_axes = 0  # How many axes before the channels share one draw.

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise ValueError(f"[{type(self).__name__}] p must be in [0, 1), but is {p}.")
        self._p_1 = 1 - p  # Programs that change the rate while training set this name.

    def _extra_repr(self) -> str:
        return f"p={1 - self._p_1}"

    def __call__(self, x: mx.array) -> mx.array:
        shared = self._spatial_axes
        if shared and x.ndim not in (shared + 1, shared + 2):
            raise ValueError(
                f"[{type(self).__name__}] The input needs {shared + 1} or {shared + 2} axes, "
                f"but is {x.shape}."
            )
        if self._p_1 == 1 or not self._training:
            return x
        shape = (*x.shape[: -shared - 1], *[1] * shared, x.shape[-1]) if shared else x.shape
        return mx.multiply_no_nan(mx.random.bernoulli(self._p_1, shape), x) * (1 / self._p_1)


class Dropout(_Dropout):
    """Zeroes each element with probability `p`, and scales the rest to keep the mean."""


class Dropout2d(_Dropout):
    """Dropout of whole channels of (N, H, W, C) or (H, W, C) images."""

    _spatial_axes = 2


class Dropout3d(_Dropout):
    """Dropout of whole channels of (N, D, H, W, C) or (D, H, W, C) volumes."""

    _spatial_axes = 3

"""Resizing of (N, *spatial, C) inputs, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import brazen.core as mx
from brazen.nn.layers.base import Module


def _scaled_axes(x: mx.array, scale_factor: Sequence[float]) -> list[tuple[int, float]]:
    if len(scale_factor) != x.ndim - 2:
        raise ValueError(
            f"[Upsample] An input of shape {x.shape} needs {x.ndim - 2} scale factors, "
            f"but there are {len(scale_factor)}."
        )
    return list(enumerate(scale_factor, start=1))


def upsample_nearest(x: mx.array, scale_factor: Sequence[float]) -> mx.array:
    """Resize by repeating or skipping samples."""
    axes = _scaled_axes(x, scale_factor)
    for axis, scale in axes:
        if scale == int(scale):
            x = mx.repeat(x, int(scale), axis=axis)
            continue
        size = x.shape[axis]
        count = int(scale * size)
        outputs = mx.arange(count, dtype=mx.float32)
        spacing = size / max(count, 1)
        sources = mx.round((outputs + 0.5) * spacing - 0.5) if count > size else outputs * spacing
        x = mx.take(x, sources.astype(mx.int32), axis=axis)
    return x


def _tent(distance: mx.array) -> mx.array:
    return mx.maximum(1 - distance, 0)


def _keys_cubic(distance: mx.array, slope: float) -> mx.array:
    """Keys' cubic convolution kernel, whose derivative at distance 1 is `slope`."""
    inner = (distance - 1) * ((slope + 2) * distance * distance - distance - 1)
    outer = slope * (distance - 1) * mx.square(distance - 2)
    return mx.where(distance <= 1, inner, mx.where(distance < 2, outer, 0))


def _interpolate(
    x: mx.array,
    scale_factor: Sequence[float],
    kernel: Callable[[mx.array], mx.array],
    radius: int,
    align_corners: bool,
    antialias: bool,
) -> mx.array:
    _check_antialias(align_corners, antialias)
    for axis, scale in _scaled_axes(x, scale_factor):
        size = x.shape[axis]
        count = int(scale * size)
        outputs = mx.arange(count, dtype=mx.float32)[:, None]
        if align_corners:
            centres = outputs * ((size - 1) / max(count - 1, 1))
        else:
            centres = (outputs - (count - 1) / 2) / scale + (size - 1) / 2

        # When shrinking, a kernel as wide as an output sample filters out what would alias.
        stretch = max(1 / scale, 1) if antialias else 1
        reach = math.ceil(radius * stretch)
        taps = mx.floor(centres) + mx.arange(1 - reach, reach + 1)
        weights = kernel(mx.abs(taps - centres) / stretch)
        inside = mx.clip(taps, 0, size - 1)
        if antialias:  # Taps beyond the edge are dropped; otherwise they repeat the edge.
            weights = weights * (taps == inside)
            weights = weights / weights.sum(axis=1, keepdims=True)

        sources = inside.astype(mx.int32)
        weights = weights.T.reshape(2 * reach, count, *[1] * (x.ndim - axis - 1))
        terms = [
            mx.multiply_no_nan(weights[tap], mx.take(x, sources[:, tap], axis=axis))
            for tap in range(2 * reach)
        ]
        x = sum(terms[1:], terms[0])
    return x


def _check_antialias(align_corners: bool, antialias: bool) -> None:
    if antialias and align_corners:
        raise ValueError("[Upsample] antialias cannot be combined with align_corners.")


def upsample_linear(
    x: mx.array, scale_factor: Sequence[float], align_corners: bool = False, antialias: bool = False
) -> mx.array:
    """Resize by linear interpolation."""
    return _interpolate(x, scale_factor, _tent, 1, align_corners, antialias)


def upsample_cubic(
    x: mx.array, scale_factor: Sequence[float], align_corners: bool = False, antialias: bool = False
) -> mx.array:
    """Resize by cubic interpolation."""
    # Models expect Pillow's slope when they antialias, and OpenCV's when they do not.
    kernel = partial(_keys_cubic, slope=-0.5 if antialias else -0.75)
    return _interpolate(x, scale_factor, kernel, 2, align_corners, antialias)


_INTERPOLATIONS = {"linear": upsample_linear, "cubic": upsample_cubic}


class Upsample(Module):
    """Resizes each spatial axis to int(size * scale_factor), in mode nearest, linear or cubic.

    `align_corners` keeps the first and last samples in place, rather than the centre and the
    scale. `antialias` smooths the input when it shrinks.
    """

    def __init__(
        self,
        scale_factor: float | Sequence[float],
        mode: str = "nearest",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        if mode != "nearest" and mode not in _INTERPOLATIONS:
            raise ValueError(f"[Upsample] mode must be nearest, linear or cubic, not '{mode}'.")
        if antialias and mode == "nearest":
            raise ValueError("[Upsample] antialias needs mode linear or cubic.")
        _check_antialias(align_corners, antialias)
        self.scale_factor = (
            tuple(map(float, scale_factor))
            if isinstance(scale_factor, Sequence)
            else float(scale_factor)
        )
        self.mode = mode
        self.align_corners = align_corners
        self.antialias = antialias

    def _extra_repr(self) -> str:
        text = (
            f"scale_factor={self.scale_factor}, mode={self.mode!r}, "
            f"align_corners={self.align_corners}"
        )
        return f"{text}, antialias=True" if self.antialias else text

    def __call__(self, x: mx.array) -> mx.array:
        if x.ndim < 3:
            raise ValueError(f"[Upsample] The input needs 3 or more axes, but is {x.shape}.")
        given = self.scale_factor
        scales = given if isinstance(given, tuple) else (given,) * (x.ndim - 2)
        if self.mode == "nearest":
            return upsample_nearest(x, scales)
        return _INTERPOLATIONS[self.mode](x, scales, self.align_corners, self.antialias)

"""Small helpers that several layers share."""

import math
from collections.abc import Sequence

import brazen.core as mx

# One value for every spatial axis, or one for each.
PerAxis = int | Sequence[int]


def fan_in_uniform(fan_in: float, *shape: int) -> mx.array:
    """The usual starting weights: uniform within 1 / sqrt(fan_in) of zero."""
    bound = math.sqrt(1 / fan_in)
    return mx.random.uniform(low=-bound, high=bound, shape=shape)


def per_axis(layer: object, name: str, value: PerAxis, axes: int) -> tuple[int, ...]:
    """Spell out a layer's argument for each of its spatial axes."""
    if not isinstance(value, Sequence):
        return (value,) * axes
    if len(value) != axes:
        raise ValueError(
            f"[{type(layer).__name__}] {name} must be one integer or {axes}, but is {value}."
        )
    return tuple(value)


def require_positive(layer: object, **values: float) -> None:
    """Raise a ValueError that names the first of a layer's arguments that is not above zero."""
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"[{type(layer).__name__}] {name} must be positive, but is {value}.")


def affine(x: mx.array, weight: mx.array, bias: mx.array | None) -> mx.array:
    """x @ weight.T, plus the bias if there is one."""
    return x @ weight.T if bias is None else mx.addmm(bias, x, weight.T)


def widened(x: mx.array) -> mx.array:
    """`x` as float32 if it is half precision, in which squares and long sums overflow."""
    return x.astype(mx.float32) if x.dtype in (mx.float16, mx.bfloat16) else x


def unit_along(x: mx.array, axes: int | Sequence[int]) -> mx.array:
    """What to divide each slice by, so that its squares fit float32. For most it is 1."""
    if x.dtype == mx.float16:
        return mx.ones((1,) * x.ndim)
    size = widened(mx.mean(mx.abs(mx.stop_gradient(x)), axis=axes, keepdims=True))
    return mx.where(mx.isfinite(size), mx.maximum(size * 2**-16, 1), 1)

"""Initialisers. Each returns a function that makes a new array in the shape of a given one."""

import math
from collections.abc import Callable

import brazen.core as mx

Initializer = Callable[..., mx.array]


def constant(value: float, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Every element is `value`."""
    return lambda a: mx.full(a.shape, value, dtype=dtype)


def normal(mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Normally distributed elements."""
    return lambda a: mx.random.normal(shape=a.shape, dtype=dtype, loc=mean, scale=std)


def uniform(low: float = 0.0, high: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Elements uniform in [low, high)."""
    return lambda a: mx.random.uniform(low, high, a.shape, dtype=dtype)


def _matrix_shape(op: str, a: mx.array) -> tuple[int, int]:
    if a.ndim != 2:
        raise ValueError(f"[{op}] The array must be a matrix, but has shape {a.shape}.")
    return a.shape[0], a.shape[1]


def identity(dtype: mx.Dtype = mx.float32) -> Initializer:
    """The identity matrix, for square arrays."""

    def initializer(arr: mx.array) -> mx.array:
        rows, columns = _matrix_shape("identity", arr)
        if rows != columns:
            raise ValueError(f"[identity] The matrix must be square, but has shape {arr.shape}.")
        return mx.eye(rows, dtype=dtype)

    return initializer


def _fans(a: mx.array) -> dict[str, int]:
    """How many inputs feed one output of an (out, *kernel, in) weight, and the reverse."""
    if a.ndim < 2:
        raise ValueError(f"[init] A fan needs an array of 2 or more axes, but got {a.shape}.")
    return {"fan_in": math.prod(a.shape[1:]), "fan_out": math.prod(a.shape[:-1])}


def _normal_with_std(a: mx.array, std: float, dtype: mx.Dtype) -> mx.array:
    return mx.random.normal(shape=a.shape, dtype=dtype, scale=std)


def _uniform_with_std(a: mx.array, std: float, dtype: mx.Dtype) -> mx.array:
    bound = math.sqrt(3) * std
    return mx.random.uniform(-bound, bound, a.shape, dtype=dtype)


def _glorot(draw: Initializer, dtype: mx.Dtype) -> Initializer:
    def initializer(a: mx.array, gain: float = 1.0) -> mx.array:
        return draw(a, gain * math.sqrt(2 / sum(_fans(a).values())), dtype)

    return initializer


def _he(draw: Initializer, dtype: mx.Dtype) -> Initializer:
    def initializer(a: mx.array, mode: str = "fan_in", gain: float = 1.0) -> mx.array:
        fans = _fans(a)
        if mode not in fans:
            raise ValueError(f"[init] mode must be 'fan_in' or 'fan_out', not '{mode}'.")
        return draw(a, gain / math.sqrt(fans[mode]), dtype)

    return initializer


def glorot_normal(dtype: mx.Dtype = mx.float32) -> Initializer:
    """Normal, with deviation gain * sqrt(2 / (fan_in + fan_out)). The result takes `gain`."""
    return _glorot(_normal_with_std, dtype)


def glorot_uniform(dtype: mx.Dtype = mx.float32) -> Initializer:
    """Uniform, with the deviation of `glorot_normal`."""
    return _glorot(_uniform_with_std, dtype)


def he_normal(dtype: mx.Dtype = mx.float32) -> Initializer:
    """Normal, with deviation gain / sqrt(fan). The result takes `mode` (which fan) and `gain`."""
    return _he(_normal_with_std, dtype)


def he_uniform(dtype: mx.Dtype = mx.float32) -> Initializer:
    """Uniform, with the deviation of `he_normal`."""
    return _he(_uniform_with_std, dtype)


def sparse(
    sparsity: float, mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32
) -> Initializer:
    """A normal matrix in which a random `sparsity` share of each row, rounded up, is zero."""
    if not 0 <= sparsity <= 1:
        raise ValueError(f"[sparse] sparsity must be in [0, 1], but is {sparsity}.")

    def initializer(a: mx.array) -> mx.array:
        _, columns = _matrix_shape("sparse", a)
        ranks = mx.argsort(mx.argsort(mx.random.uniform(shape=a.shape), axis=1), axis=1)
        values = normal(mean, std, dtype)(a)
        zeros = math.ceil(round(sparsity * columns, 6))  # 0.07 * 100 is a little over 7.
        return mx.where(ranks < zeros, 0, values)

    return initializer


def orthogonal(gain: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """A random matrix with orthonormal rows or columns, whichever are fewer, times `gain`."""

    def initializer(a: mx.array) -> mx.array:
        rows, columns = _matrix_shape("orthogonal", a)
        size = max(rows, columns)
        q, r = mx.linalg.qr(mx.random.normal(shape=(size, size)), stream=mx.cpu)
        # QR is unique only up to signs; fixing them makes every rotation equally likely.
        q = q * mx.sign(mx.diag(r))
        return (gain * q[:rows, :columns]).astype(dtype)

    return initializer

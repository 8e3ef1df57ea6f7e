"""Activations, each as a function and as a layer.

None is compiled: evaluation fuses chains of elementwise ops by itself. Those that multiply
x by a gate use `multiply_no_nan`, so that a closed gate gives zero even at infinity.
"""

import math
from collections.abc import Callable
from typing import ClassVar

import brazen.core as mx
from brazen.nn.layers.base import Module


def sigmoid(x: mx.array) -> mx.array:
    """1 / (1 + exp(-x))"""
    return mx.sigmoid(x)


def tanh(x: mx.array) -> mx.array:
    """The hyperbolic tangent."""
    return mx.tanh(x)


def relu(x: mx.array) -> mx.array:
    """max(x, 0)"""
    return mx.maximum(x, 0)


def relu2(x: mx.array) -> mx.array:
    """max(x, 0) squared."""
    return mx.square(relu(x))


def relu6(x: mx.array) -> mx.array:
    """x clamped to [0, 6]."""
    return mx.minimum(relu(x), 6.0)


def leaky_relu(x: mx.array, negative_slope: float = 0.01) -> mx.array:
    """max(x, negative_slope * x)"""
    return mx.maximum(mx.multiply_no_nan(negative_slope, x), x)


def prelu(x: mx.array, alpha: mx.array) -> mx.array:
    """x where it is positive, alpha * x elsewhere."""
    return mx.maximum(0, x) + mx.multiply_no_nan(alpha, mx.minimum(0, x))


def elu(x: mx.array, alpha: float = 1.0) -> mx.array:
    """x where it is positive, alpha * (exp(x) - 1) elsewhere."""
    return mx.where(x > 0, x, alpha * mx.expm1(x))


def celu(x: mx.array, alpha: float = 1.0) -> mx.array:
    """x where it is positive, alpha * (exp(x / alpha) - 1) elsewhere."""
    return mx.where(x > 0, x, alpha * mx.expm1(x / alpha))


def selu(x: mx.array) -> mx.array:
    """The scaled ELU that keeps unit variance, with its constants rounded as MLX rounds them."""
    return 1.0507 * elu(x, 1.67326)


def softmax(x: mx.array, axis: int = -1) -> mx.array:
    """exp(x), scaled to sum to one along `axis`."""
    return mx.softmax(x, axis=axis)


def softmin(x: mx.array, axis: int = -1) -> mx.array:
    """The softmax of -x."""
    return mx.softmax(-x, axis=axis)


def log_softmax(x: mx.array, axis: int = -1) -> mx.array:
    """The logarithm of the softmax, computed without underflow."""
    # Beside a large maximum, logsumexp would round away the part that is the answer.
    shifted = x - mx.stop_gradient(mx.max(x, axis=axis, keepdims=True))
    return shifted - mx.logsumexp(shifted, axis=axis, keepdims=True)


def softplus(x: mx.array) -> mx.array:
    """log(1 + exp(x))"""
    return mx.logaddexp(x, 0)


def log_sigmoid(x: mx.array) -> mx.array:
    """-log(1 + exp(-x))"""
    return -softplus(-x)


def softsign(x: mx.array) -> mx.array:
    """x / (1 + |x|)"""
    return mx.where(mx.isinf(x), mx.sign(x), x / (1 + mx.abs(x)))


def softshrink(x: mx.array, lambd: float = 0.5) -> mx.array:
    """x moved towards zero by `lambd`, stopping there."""
    return mx.where(mx.abs(x) > lambd, x - lambd * mx.sign(x), 0)


def hard_shrink(x: mx.array, lambd: float = 0.5) -> mx.array:
    """x where |x| exceeds `lambd`, zero elsewhere."""
    return mx.where(mx.abs(x) > lambd, x, 0)


def hard_tanh(x: mx.array, min_val: float = -1.0, max_val: float = 1.0) -> mx.array:
    """x clamped to [min_val, max_val]."""
    return mx.minimum(mx.maximum(x, min_val), max_val)


def silu(x: mx.array) -> mx.array:
    """x * sigmoid(x), also called swish."""
    return mx.multiply_no_nan(x, mx.sigmoid(x))


def hardswish(x: mx.array) -> mx.array:
    """x * relu6(x + 3) / 6"""
    return mx.multiply_no_nan(x, relu6(x + 3) / 6)


def mish(x: mx.array) -> mx.array:
    """x * tanh(softplus(x))"""
    return mx.multiply_no_nan(x, mx.tanh(softplus(x)))


def gelu(x: mx.array) -> mx.array:
    """x times the standard normal distribution function of x."""
    return mx.multiply_no_nan(0.5 * x, 1 + mx.erf(x / math.sqrt(2)))


def gelu_approx(x: mx.array) -> mx.array:
    """Hendrycks and Gimpel's tanh approximation of `gelu`."""
    # Products, since a power with a general exponent is far slower.
    gate = 1 + mx.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return mx.multiply_no_nan(0.5 * x, gate)


def gelu_fast_approx(x: mx.array) -> mx.array:
    """Hendrycks and Gimpel's sigmoid approximation of `gelu`."""
    return mx.multiply_no_nan(x, mx.sigmoid(1.702 * x))


def glu(x: mx.array, axis: int = -1) -> mx.array:
    """The first half of `axis` times the sigmoid of the second half."""
    value, gate = mx.split(x, 2, axis=axis)
    return mx.multiply_no_nan(value, mx.sigmoid(gate))


def step(x: mx.array, threshold: float = 0.0) -> mx.array:
    """1 where x is at least `threshold`, 0 elsewhere, as int32."""
    return (x >= threshold).astype(mx.int32)


class _Activation(Module):
    """A layer that applies the function given in its class statement."""

    _function: ClassVar[Callable[[mx.array], mx.array]]

    def __init_subclass__(cls, function: Callable[[mx.array], mx.array] | None = None) -> None:
        super().__init_subclass__()
        if function is not None:
            cls._function = function

    def __call__(self, x: mx.array) -> mx.array:
        return type(self)._function(x)


class Sigmoid(_Activation, function=sigmoid):
    """Applies `sigmoid`."""


class Tanh(_Activation, function=tanh):
    """Applies `tanh`."""


class ReLU(_Activation, function=relu):
    """Applies `relu`."""


class ReLU2(_Activation, function=relu2):
    """Applies `relu2`."""


class ReLU6(_Activation, function=relu6):
    """Applies `relu6`."""


class SELU(_Activation, function=selu):
    """Applies `selu`."""


class Softmax(_Activation, function=softmax):
    """Applies `softmax` along the last axis."""


class Softmin(_Activation, function=softmin):
    """Applies `softmin` along the last axis."""


class LogSoftmax(_Activation, function=log_softmax):
    """Applies `log_softmax` along the last axis."""


class Softplus(_Activation, function=softplus):
    """Applies `softplus`."""


class LogSigmoid(_Activation, function=log_sigmoid):
    """Applies `log_sigmoid`."""


class Softsign(_Activation, function=softsign):
    """Applies `softsign`."""


class HardTanh(_Activation, function=hard_tanh):
    """Applies `hard_tanh`."""


class SiLU(_Activation, function=silu):
    """Applies `silu`."""


class Hardswish(_Activation, function=hardswish):
    """Applies `hardswish`."""


class Mish(_Activation, function=mish):
    """Applies `mish`."""


class LeakyReLU(Module):
    """Applies `leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def __call__(self, x: mx.array) -> mx.array:
        return leaky_relu(x, self._negative_slope)


class ELU(Module):
    """Applies `elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return elu(x, self._alpha)


class CELU(Module):
    """Applies `celu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = alpha

    def __call__(self, x: mx.array) -> mx.array:
        return celu(x, self._alpha)


class Softshrink(Module):
    """Applies `softshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return softshrink(x, self.lambd)


class HardShrink(Module):
    """Applies `hard_shrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def __call__(self, x: mx.array) -> mx.array:
        return hard_shrink(x, self.lambd)


class GLU(Module):
    """Applies `glu`."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: mx.array) -> mx.array:
        return glu(x, self.axis)


class Step(Module):
    """Applies `step`."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def __call__(self, x: mx.array) -> mx.array:
        return step(x, self.threshold)


class PReLU(Module):
    """Applies `prelu` with learned slopes: one in all, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.weight = mx.full((num_parameters,), init)

    def __call__(self, x: mx.array) -> mx.array:
        return prelu(x, self.weight)


_GELU_FORMS = {"none": gelu, "precise": gelu_approx, "tanh": gelu_approx, "fast": gelu_fast_approx}


class GELU(Module):
    """Applies `gelu` ("none"), `gelu_approx` ("precise", "tanh") or `gelu_fast_approx` ("fast")."""

    def __init__(self, approx: str = "none") -> None:
        super().__init__()
        if approx not in _GELU_FORMS:
            raise ValueError(f"[GELU] approx must be one of {list(_GELU_FORMS)}, not '{approx}'.")
        self._approx = approx

    def __call__(self, x: mx.array) -> mx.array:
        return _GELU_FORMS[self._approx](x)

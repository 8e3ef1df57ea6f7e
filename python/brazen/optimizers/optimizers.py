"""The update rules. A learning rate is a number, or a function of the step.

A parameter in a half type keeps its dtype, but is trained as a float32 one would be: its state
is float32, and includes a master copy in which updates too small for the half type add up.
"""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import brazen.core as mx
from brazen.nn.layers._common import require_positive, widened
from brazen.nn.utils import _clip_by_norm
from brazen.optimizers._base import MultiOptimizer as MultiOptimizer
from brazen.optimizers._base import Optimizer as Optimizer
from brazen.optimizers._base import Schedule

State = dict[str, Any]
Rate = float | Schedule
Rule = Callable[[Any, mx.array, mx.array, State], mx.array]


def _in_full_precision(rule: Rule) -> Rule:
    """Run an `apply_single` in float32 if its arrays have a half type."""

    @wraps(rule)
    def apply_single(self: Any, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        # A saved state may be in a half type.
        state.update({name: widened(x) for name, x in state.items() if isinstance(x, mx.array)})
        wide = widened(parameter)
        if wide is parameter:
            return rule(self, widened(gradient), parameter, state)
        if (master := state.get("master")) is not None and master.shape == parameter.shape:
            # Where the copy no longer rounds to the parameter, the program has set a new value.
            wide = mx.where(master.astype(parameter.dtype) == parameter, master, wide)
        state["master"] = rule(self, widened(gradient), wide, state)
        return state["master"].astype(parameter.dtype)

    return apply_single


def _blend(state: State, name: str, decay: float | mx.array, value: mx.array) -> mx.array:
    """Advance an exponential moving average, and return it."""
    state[name] = decay * state[name] + (1 - decay) * value
    return state[name]


def _require_within(optimizer: Optimizer, limit: float, **values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < limit:
            raise ValueError(
                f"[{type(optimizer).__name__}] {name} must be in [0, {limit}), but is {value}."
            )


class _MomentOptimizer(Optimizer):
    """An optimizer whose state is arrays shaped like the parameter, starting at zero."""

    _moments: tuple[str, ...] = ("v",)

    def __init__(self, learning_rate: Rate) -> None:
        super().__init__()
        self._maybe_schedule("learning_rate", learning_rate)

    def init_single(self, parameter: mx.array, state: State) -> None:
        for name in self._moments:
            state[name] = mx.zeros_like(widened(parameter))


class SGD(_MomentOptimizer):
    """Gradient descent, with optional momentum: v = momentum * v + (1 - dampening) * g."""

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                "[SGD] nesterov needs a positive momentum and no dampening, "
                f"but they are {momentum} and {dampening}."
            )
        super().__init__(learning_rate)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.dampening = dampening
        self.nesterov = nesterov

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        if self.weight_decay != 0:
            gradient = gradient + self.weight_decay * parameter
        direction = gradient
        if self.momentum > 0:
            state["v"] = self.momentum * state["v"] + (1 - self.dampening) * gradient
            direction = gradient + self.momentum * state["v"] if self.nesterov else state["v"]
        return parameter - self.learning_rate * direction


class RMSprop(_MomentOptimizer):
    """Divides the gradient by the root of a moving average of its square."""

    def __init__(self, learning_rate: Rate, alpha: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__(learning_rate)
        _require_within(self, math.inf, alpha=alpha)
        require_positive(self, eps=eps)
        self.alpha = alpha
        self.eps = eps

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        v = _blend(state, "v", self.alpha, mx.square(gradient))
        return parameter - self.learning_rate * gradient / (mx.sqrt(v) + self.eps)


class Adagrad(_MomentOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    def __init__(self, learning_rate: Rate, eps: float = 1e-8) -> None:
        super().__init__(learning_rate)
        require_positive(self, eps=eps)
        self.eps = eps

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        state["v"] = state["v"] + mx.square(gradient)
        return parameter - self.learning_rate * gradient / (mx.sqrt(state["v"]) + self.eps)


class AdaDelta(_MomentOptimizer):
    """Scales the gradient by the typical size of past updates over that of past gradients."""

    _moments = ("v", "u")

    def __init__(self, learning_rate: Rate, rho: float = 0.9, eps: float = 1e-6) -> None:
        super().__init__(learning_rate)
        _require_within(self, math.inf, rho=rho)
        require_positive(self, eps=eps)
        self.rho = rho
        self.eps = eps

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        v = _blend(state, "v", self.rho, mx.square(gradient))
        delta = gradient * mx.sqrt((state["u"] + self.eps) / (v + self.eps))
        _blend(state, "u", self.rho, mx.square(delta))
        return parameter - self.learning_rate * delta


class Adam(_MomentOptimizer):
    """Steps along the averaged gradient over the root of its averaged square.

    The averages start at zero, and are corrected for that only with `bias_correction`.
    """

    _moments: tuple[str, ...] = ("m", "v")

    def __init__(
        self,
        learning_rate: Rate,
        betas: Sequence[float] = [0.9, 0.999],
        eps: float = 1e-8,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(learning_rate)
        beta1, beta2 = betas
        _require_within(self, 1, beta1=beta1, beta2=beta2)
        _require_within(self, math.inf, eps=eps)
        self.betas = betas[:]
        self.eps = eps
        self.bias_correction = bias_correction

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        beta1, beta2 = self.betas
        m = _blend(state, "m", beta1, gradient)
        v = _blend(state, "v", beta2, mx.square(gradient))
        rate, spread = self.learning_rate, mx.sqrt(v)
        if self.bias_correction:
            rate = rate / (1 - beta1**self.step)
            spread = spread * mx.rsqrt(1 - beta2**self.step)
        return parameter - rate * m / (spread + self.eps)


class AdamW(Adam):
    """Adam that also shrinks each parameter by learning_rate * weight_decay at every step."""

    def __init__(
        self,
        learning_rate: Rate,
        betas: Sequence[float] = [0.9, 0.999],
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(learning_rate, betas, eps, bias_correction)
        self.weight_decay = weight_decay

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        shrunk = parameter * (1 - self.learning_rate * self.weight_decay)
        return super().apply_single(gradient, shrunk, state)


class Adamax(Adam):
    """Adam with a decaying maximum of the gradient's size in place of its averaged square."""

    def __init__(
        self, learning_rate: Rate, betas: Sequence[float] = [0.9, 0.999], eps: float = 1e-8
    ) -> None:
        super().__init__(learning_rate, betas, eps)

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        beta1, beta2 = self.betas
        m = _blend(state, "m", beta1, gradient)
        state["v"] = mx.maximum(beta2 * state["v"], mx.abs(gradient))
        return parameter - self.learning_rate * m / (state["v"] + self.eps)


class Lion(_MomentOptimizer):
    """Steps by the sign of a mix of the gradient and its moving average."""

    _moments = ("m",)

    def __init__(
        self, learning_rate: Rate, betas: Sequence[float] = [0.9, 0.99], weight_decay: float = 0.0
    ) -> None:
        super().__init__(learning_rate)
        beta1, beta2 = betas
        _require_within(self, 1, beta1=beta1, beta2=beta2)
        self.betas = betas[:]
        self.weight_decay = weight_decay

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        beta1, beta2 = self.betas
        direction = mx.sign(beta1 * state["m"] + (1 - beta1) * gradient)
        _blend(state, "m", beta2, gradient)
        if self.weight_decay > 0:
            parameter = parameter * (1 - self.learning_rate * self.weight_decay)
        return parameter - self.learning_rate * direction


def _rms(x: mx.array) -> mx.array:
    return mx.sqrt(mx.mean(mx.square(x)))


class Adafactor(Optimizer):
    """Shazeer and Stern's optimizer, which keeps only row and column means of squared gradients.

    `eps` is (what is added to the squares, the least parameter scale). With `relative_step` the
    rate follows 1 / sqrt(step), and `learning_rate` is not used.
    """

    def __init__(
        self,
        learning_rate: Rate | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta_1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
    ) -> None:
        super().__init__()
        if learning_rate is not None:
            self._maybe_schedule("learning_rate", learning_rate)
        self.eps = eps
        self.clip_threshold = clip_threshold
        self.decay_rate = decay_rate
        self.beta_1 = beta_1
        self.weight_decay = weight_decay
        self.scale_parameter = scale_parameter
        self.relative_step = relative_step
        self.warmup_init = warmup_init

    def init_single(self, parameter: mx.array, state: State) -> None:
        parameter = widened(parameter)
        shape, dtype = parameter.shape, parameter.dtype
        if parameter.ndim >= 2:
            state["exp_avg_sq_row"] = mx.zeros(shape[:-1], dtype)
            state["exp_avg_sq_col"] = mx.zeros(shape[:-2] + shape[-1:], dtype)
        else:
            state["exp_avg_sq"] = mx.zeros_like(parameter)
        if self.beta_1 is not None:
            state["exp_avg"] = mx.zeros_like(parameter)

    def _rate(self, step: mx.array, parameter: mx.array) -> mx.array:
        if self.relative_step:  # Both caps are the paper's.
            rate = mx.minimum(1e-6 * step if self.warmup_init else 1e-2, mx.rsqrt(step))
        else:
            rate = self.learning_rate
        return rate * mx.maximum(self.eps[1], _rms(parameter)) if self.scale_parameter else rate

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        step = self.step.astype(mx.float32)
        decay = 1 - step**self.decay_rate
        squares = mx.square(gradient) + self.eps[0]
        if gradient.ndim >= 2:
            rows = _blend(state, "exp_avg_sq_row", decay, mx.mean(squares, axis=-1))
            columns = _blend(state, "exp_avg_sq_col", decay, mx.mean(squares, axis=-2))
            by_row = mx.rsqrt(rows / mx.mean(rows, axis=-1, keepdims=True))
            change = gradient * mx.expand_dims(by_row, -1) * mx.expand_dims(mx.rsqrt(columns), -2)
        else:
            change = gradient * mx.rsqrt(_blend(state, "exp_avg_sq", decay, squares))

        rate = self._rate(step, parameter)
        change = change * (rate / mx.maximum(1.0, _rms(change) / self.clip_threshold))
        if self.beta_1 is not None:
            change = _blend(state, "exp_avg", self.beta_1, change)
        if self.weight_decay != 0:
            change = change + parameter * (self.weight_decay * rate)
        return parameter - change


def _orthogonalized(matrix: mx.array, steps: int) -> mx.array:
    """Push the singular values towards 1, by Jordan's quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:  # The Gram matrix is smaller the other way round.
        return _orthogonalized(matrix.T, steps).T
    x = matrix / (mx.linalg.norm(matrix) + 1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * (gram @ gram) - 4.7750 * gram) @ x
    return x


class Muon(_MomentOptimizer):
    """Momentum whose update is made nearly orthogonal, for parameters of two or more axes."""

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float = 0.95,
        weight_decay: float = 0.01,
        nesterov: bool = True,
        ns_steps: int = 5,
    ) -> None:
        super().__init__(learning_rate)
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.nesterov = nesterov
        self.ns_steps = ns_steps

    @_in_full_precision
    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        if self.weight_decay != 0:
            gradient = gradient + self.weight_decay * parameter
        direction = _blend(state, "v", self.momentum, gradient)
        if self.nesterov:
            direction = self.momentum * direction + (1 - self.momentum) * gradient
        if direction.ndim < 2:
            return parameter - self.learning_rate * direction
        matrix = direction.flatten(1)
        rate = self.learning_rate * math.sqrt(max(1, direction.shape[-2] / direction.shape[-1]))
        return parameter - rate * _orthogonalized(matrix, self.ns_steps).reshape(direction.shape)


def clip_grad_norm(grads: Any, max_norm: float) -> tuple[Any, mx.array]:
    """Scale a tree of gradients down to a joint norm of `max_norm`. Also returns the old norm."""
    return _clip_by_norm(grads, max_norm)

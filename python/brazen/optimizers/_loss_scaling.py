"""Dynamic loss scaling, which keeps the gradients of a float16 model from underflowing."""

from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen.nn.layers.base import Module
from brazen.optimizers._base import Optimizer
from brazen.utils import tree_flatten, tree_map

# The scale is 2 ** floor(exponent). It starts low enough that a short run seldom loses a step to
# finding it, doubles every 256 steps, and stays within what float16 itself can hold.
_FIRST_EXPONENT, _MOST_EXPONENT = 10.0, 15.0
_GROWTH, _BACKOFF = 1 / 256, 2.0


class LossScaler:
    """Stands in for an optimizer whose gradients come from a loss that `scaled` has wrapped.

    A gradient that overflows counts as zero, and lowers the scale. At a scale of 1 it is passed on
    as it is, so that a model which has diverged shows it. It all works under `compile`.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._own = {"exponent": mx.array(_FIRST_EXPONENT), "overflows": mx.array(0)}

    @property
    def state(self) -> list[Any]:
        """The optimizer's live state, and the scale's."""
        return [self._optimizer.state, self._own]

    @property
    def learning_rate(self) -> mx.array:
        """The optimizer's rate."""
        return self._optimizer.learning_rate

    @property
    def overflows(self) -> mx.array:
        """How many gradients have counted as zero."""
        return self._own["overflows"]

    def _scale(self) -> mx.array:
        return (1 << self._own["exponent"].astype(mx.int32)).astype(mx.float32)

    def scaled(self, loss: Callable[..., Any]) -> Callable[..., Any]:
        """A function with the same tuple of results, of which the first has a larger gradient."""

        def scaled_loss(*args: Any, **kwargs: Any) -> Any:
            value, *others = loss(*args, **kwargs)
            constant = mx.stop_gradient(value)
            return constant + (value - constant) * self._scale(), *others

        return scaled_loss

    def update(self, model: Module, gradients: dict[str, Any]) -> None:
        """Take one step of the optimizer, with the gradients unscaled in float32."""
        scale, exponent = self._scale(), self._own["exponent"]
        is_finite = mx.stack([mx.isfinite(part).all() for _, part in tree_flatten(gradients)]).all()
        is_kept = is_finite | (scale == 1)
        self._optimizer.update(
            model, tree_map(lambda x: mx.where(is_kept, x / scale, 0), gradients)
        )
        exponent = mx.where(is_finite, exponent + _GROWTH, exponent - _BACKOFF)
        self._own["exponent"] = mx.clip(exponent, 0, _MOST_EXPONENT)
        self._own["overflows"] = self.overflows + ~is_kept

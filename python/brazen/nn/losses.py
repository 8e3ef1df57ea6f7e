"""Loss functions. `reduction` is "none" for a loss per example, or "mean" or "sum" over them.

Half types are computed in float32, and the result is rounded once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, ParamSpec

import brazen.core as mx
from brazen.nn.layers._common import unit_along, widened

Reduction = Literal["none", "mean", "sum"]
_Arguments = ParamSpec("_Arguments")

# The class of an example that does not count, as in PyTorch and in `fast.cross_entropy`.
_IGNORED = -100

# The least log-probability that binary_cross_entropy counts, so that a sure miss stays finite.
_LOG_FLOOR = -100


def _narrowed(loss: mx.array, *arguments: object) -> mx.array:
    """`loss` in the half type, if any, that the arrays among `arguments` promote to."""
    dtypes = [argument.dtype for argument in arguments if isinstance(argument, mx.array)]
    dtype = mx.result_type(*dtypes) if dtypes else loss.dtype
    return loss.astype(dtype) if dtype in (mx.float16, mx.bfloat16) else loss


def _in_float32(loss: Callable[_Arguments, mx.array]) -> Callable[_Arguments, mx.array]:
    """Make a loss compute half types in float32, where its middle steps do not overflow."""

    def wide(value: Any) -> Any:
        return widened(value) if isinstance(value, mx.array) else value

    @functools.wraps(loss)
    def rounded_once(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> mx.array:
        function: Callable[..., mx.array] = loss
        result = function(*map(wide, args), **{name: wide(arg) for name, arg in kwargs.items()})
        return _narrowed(result, *args, *kwargs.values())

    return rounded_once


def _reduce(loss: mx.array, reduction: Reduction) -> mx.array:
    if reduction == "none":
        return loss
    if reduction == "mean":
        return mx.mean(loss)
    if reduction == "sum":
        return mx.sum(loss)
    raise ValueError(f"[loss] reduction must be 'none', 'mean' or 'sum', not {reduction!r}.")


def _counts(classes: mx.array) -> mx.array:
    if mx.issubdtype(classes.dtype, mx.signedinteger):
        return mx.not_equal(classes, _IGNORED)
    return mx.ones(classes.shape, mx.bool_)


def _reduce_labelled(loss: mx.array, classes: mx.array, reduction: Reduction) -> mx.array:
    """As `_reduce`, but a mean is over the examples that count, and is 0 if there are none."""
    if reduction != "mean":
        return _reduce(loss, reduction)
    return mx.mean(loss) / mx.maximum(mx.mean(_counts(classes).astype(loss.dtype)), 2**-64)


def _require_one_shape(op: str, **arrays: mx.array) -> None:
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"[{op}] These must have one shape: {shapes}.")


def _weighted(op: str, loss: mx.array, weights: mx.array | None) -> mx.array:
    if weights is None:
        return loss
    _require_one_shape(op, loss=loss, weights=weights)
    return mx.multiply_no_nan(loss, weights)


def _pick(values: mx.array, classes: mx.array, axis: int) -> mx.array:
    """The value of each example's class. That of an ignored example is arbitrary."""
    checked = mx.embedding(classes * _counts(classes), mx.arange(values.shape[axis]))
    return mx.take_along_axis(values, mx.expand_dims(checked, axis), axis).squeeze(axis)


def _suits_the_kernel(logits: mx.array, classes: mx.array) -> bool:
    narrow_enough = logits.dtype in (mx.float16, mx.bfloat16, mx.float32)
    return narrow_enough and mx.issubdtype(classes.dtype, mx.integer)


def _composed_cross_entropy(
    logits: mx.array, targets: mx.array, axis: int, smoothing: float
) -> mx.array:
    # Unshifted, both terms are as large as the logits, and rounding them swamps a small loss.
    # The gradient needs only the shifted values, so these can take the originals' memory.
    if logits.dtype == mx.float16:  # The distance between two logits can overflow it.
        logits = widened(logits)
    logits = logits - mx.stop_gradient(mx.max(logits, axis=axis, keepdims=True))
    is_indexed = targets.ndim < logits.ndim
    if is_indexed:
        score = widened(_pick(logits, targets, axis))
    else:
        score = widened(mx.sum(mx.multiply_no_nan(logits, targets), axis=axis))
    if smoothing > 0:
        score = (1 - smoothing) * score + smoothing * widened(mx.mean(logits, axis=axis))
    loss = mx.logsumexp(logits, axis=axis) - score
    return mx.where(_counts(targets), loss, 0) if is_indexed else loss


def cross_entropy(
    logits: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
    reduction: Reduction = "none",
) -> mx.array:
    """The cross entropy of softmax(logits) along `axis` with class indices or probabilities.

    `weights` scale each example. `label_smoothing` moves that share of each target evenly onto
    all classes. With indices, no probabilities or one-hot targets are stored. An example of
    class -100 is left out, also of a mean's count. A class out of range raises IndexError when the
    loss or its gradient is evaluated.
    """
    if not 0 <= label_smoothing < 1:
        raise ValueError(
            f"[cross_entropy] label_smoothing must be in [0, 1), but is {label_smoothing}."
        )
    if not -logits.ndim <= axis < logits.ndim:
        raise ValueError(f"[cross_entropy] Logits of shape {logits.shape} have no axis {axis}.")
    axis %= logits.ndim
    is_indexed = targets.shape == logits.shape[:axis] + logits.shape[axis + 1 :]
    if not is_indexed and targets.shape != logits.shape:
        raise ValueError(
            f"[cross_entropy] Targets of shape {targets.shape} are neither indices nor "
            f"probabilities for logits of shape {logits.shape} on axis {axis}."
        )
    if is_indexed and label_smoothing == 0 and _suits_the_kernel(logits, targets):
        # A language model's logits are the largest array of a training step. The kernel makes no
        # other of their size, and writes their gradient over them.
        loss = mx.fast.cross_entropy(mx.moveaxis(logits, axis, -1), targets)
    else:
        loss = _composed_cross_entropy(logits, targets, axis, label_smoothing)
    loss = _weighted("cross_entropy", loss, weights)
    loss = _reduce_labelled(loss, targets, reduction) if is_indexed else _reduce(loss, reduction)
    return _narrowed(loss, logits, targets, weights)


@_in_float32
def binary_cross_entropy(
    inputs: mx.array,
    targets: mx.array,
    weights: mx.array | None = None,
    with_logits: bool = True,
    reduction: Reduction = "mean",
) -> mx.array:
    """The cross entropy of logits, or of probabilities, with targets between 0 and 1."""
    _require_one_shape("binary_cross_entropy", inputs=inputs, targets=targets)
    if with_logits:
        log_yes, log_no = -mx.logaddexp(0.0, -inputs), -mx.logaddexp(0.0, inputs)
    else:
        log_yes = mx.maximum(mx.log(inputs), _LOG_FLOOR)
        log_no = mx.maximum(mx.log1p(-inputs), _LOG_FLOOR)
    loss = -mx.multiply_no_nan(targets, log_yes) - mx.multiply_no_nan(1 - targets, log_no)
    return _reduce(_weighted("binary_cross_entropy", loss, weights), reduction)


@_in_float32
def l1_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The absolute error."""
    _require_one_shape("l1_loss", predictions=predictions, targets=targets)
    return _reduce(mx.abs(predictions - targets), reduction)


@_in_float32
def mse_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The squared error."""
    _require_one_shape("mse_loss", predictions=predictions, targets=targets)
    return _reduce(mx.square(predictions - targets), reduction)


def nll_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """Minus the log-probability that `inputs` give each target class.

    Classes of -100, and those out of range, are treated as in `cross_entropy`.
    """
    loss = mx.where(_counts(targets), -widened(_pick(inputs, targets, axis)), 0)
    return _narrowed(_reduce_labelled(loss, targets, reduction), inputs)


@_in_float32
def gaussian_nll_loss(
    inputs: mx.array,
    targets: mx.array,
    vars: mx.array,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> mx.array:
    """Minus the log-density of targets under normals with means `inputs` and variances `vars`.

    Variances are raised to at least `eps`. The constant term is included only if `full`.
    """
    _require_one_shape("gaussian_nll_loss", inputs=inputs, targets=targets, vars=vars)
    variance = mx.maximum(vars, eps)
    score = (targets - inputs) / mx.sqrt(variance)
    loss = 0.5 * mx.log(variance) + 0.5 * score * score
    return _reduce(loss + 0.5 * math.log(2 * math.pi) if full else loss, reduction)


@_in_float32
def kl_div_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """KL(targets || inputs) along `axis`, where both are log-probabilities."""
    terms = mx.multiply_no_nan(mx.exp(targets), targets - inputs)
    return _reduce(mx.sum(terms, axis=axis), reduction)


@_in_float32
def smooth_l1_loss(
    predictions: mx.array, targets: mx.array, beta: float = 1.0, reduction: Reduction = "mean"
) -> mx.array:
    """The absolute error less beta / 2, rounded off by a parabola below `beta`."""
    _require_one_shape("smooth_l1_loss", predictions=predictions, targets=targets)
    error = mx.abs(predictions - targets)
    parabola = 0.5 * mx.square(error) / (beta or 1)
    return _reduce(mx.where(error < beta, parabola, error - 0.5 * beta), reduction)


@_in_float32
def huber_loss(
    inputs: mx.array, targets: mx.array, delta: float = 1.0, reduction: Reduction = "none"
) -> mx.array:
    """Half the squared error up to `delta`, continued as a straight line."""
    error = mx.abs(inputs - targets)
    capped = mx.minimum(error, delta)
    return _reduce(capped * (error - 0.5 * capped), reduction)


@_in_float32
def log_cosh_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """log(cosh(error)), computed without overflow."""
    error = inputs - targets
    return _reduce(mx.logaddexp(error, -error) - math.log(2), reduction)


@_in_float32
def triplet_loss(
    anchors: mx.array,
    positives: mx.array,
    negatives: mx.array,
    axis: int = -1,
    p: int = 2,
    margin: float = 1.0,
    eps: float = 1e-6,
    reduction: Reduction = "none",
) -> mx.array:
    """By how much each negative fails to be `margin` further from its anchor than the positive.

    Distances are p-norms, with `eps` added under the root to keep their gradient finite.
    """

    def distance(others: mx.array) -> mx.array:
        length = mx.linalg.norm(anchors - others, p, axis)
        return mx.linalg.norm(mx.stack([length, mx.full_like(length, eps ** (1 / p))]), p, 0)

    return _reduce(mx.maximum(distance(positives) - distance(negatives) + margin, 0), reduction)


@_in_float32
def hinge_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """max(0, 1 - inputs * targets), for targets of 1 and -1."""
    return _reduce(mx.maximum(1 - inputs * targets, 0), reduction)


@_in_float32
def cosine_similarity_loss(
    x1: mx.array, x2: mx.array, axis: int = 1, eps: float = 1e-8, reduction: Reduction = "none"
) -> mx.array:
    """The cosine of the angle between vectors along `axis`. `eps` bounds the divisor below."""
    unit1, unit2 = unit_along(x1, axis), unit_along(x2, axis)
    x1, x2 = x1 / unit1, x2 / unit2
    lengths = mx.linalg.norm(x1, axis=axis) * mx.linalg.norm(x2, axis=axis)
    floor = mx.maximum((eps / unit1 / unit2).squeeze(axis), mx.finfo(lengths.dtype).smallest_normal)
    return _reduce(mx.sum(x1 * x2, axis=axis) / mx.maximum(lengths, floor), reduction)


@_in_float32
def margin_ranking_loss(
    inputs1: mx.array,
    inputs2: mx.array,
    targets: mx.array,
    margin: float = 0.0,
    reduction: Reduction = "none",
) -> mx.array:
    """By how much inputs1 (target 1) or inputs2 (target -1) fails to lead by `margin`."""
    _require_one_shape("margin_ranking_loss", inputs1=inputs1, inputs2=inputs2, targets=targets)
    return _reduce(mx.maximum(0, margin - targets * (inputs1 - inputs2)), reduction)

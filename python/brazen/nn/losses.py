"""Loss functions. `reduction` is "none" for a loss per example, or "mean" or "sum" over them."""

import math
from typing import Literal

import brazen.core as mx

Reduction = Literal["none", "mean", "sum"]

# The least log-probability that binary_cross_entropy counts, so that a sure miss stays finite.
_LOG_FLOOR = -100


def _reduce(loss: mx.array, reduction: Reduction) -> mx.array:
    if reduction == "none":
        return loss
    if reduction == "mean":
        return mx.mean(loss)
    if reduction == "sum":
        return mx.sum(loss)
    raise ValueError(f"[loss] reduction must be 'none', 'mean' or 'sum', not {reduction!r}.")


def _require_one_shape(op: str, **arrays: mx.array) -> None:
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"[{op}] These must have one shape: {shapes}.")


def _weighted(op: str, loss: mx.array, weights: mx.array | None) -> mx.array:
    if weights is None:
        return loss
    _require_one_shape(op, loss=loss, weights=weights)
    return loss * weights


def _pick(values: mx.array, classes: mx.array, axis: int) -> mx.array:
    return mx.take_along_axis(values, mx.expand_dims(classes, axis), axis).squeeze(axis)


def _suits_the_kernel(logits: mx.array, classes: mx.array) -> bool:
    narrow_enough = logits.dtype in (mx.float16, mx.bfloat16, mx.float32)
    return narrow_enough and mx.issubdtype(classes.dtype, mx.integer)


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
    all classes. With indices, no probabilities or one-hot targets are stored.
    """
    if not 0 <= label_smoothing < 1:
        raise ValueError(
            f"[cross_entropy] label_smoothing must be in [0, 1), but is {label_smoothing}."
        )
    if not -logits.ndim <= axis < logits.ndim:
        raise ValueError(f"[cross_entropy] Logits of shape {logits.shape} have no axis {axis}.")
    axis %= logits.ndim
    is_indexed = targets.shape == logits.shape[:axis] + logits.shape[axis + 1 :]
    if is_indexed and label_smoothing == 0 and _suits_the_kernel(logits, targets):
        # A language model's logits are the largest array of a training step. The kernel makes no
        # other of their size, and writes their gradient over them.
        loss = mx.fast.cross_entropy(mx.moveaxis(logits, axis, -1), targets).astype(logits.dtype)
        return _reduce(_weighted("cross_entropy", loss, weights), reduction)
    # Unshifted, both terms are as large as the logits, and rounding them swamps a small loss.
    # The gradient needs only the shifted values, so these can take the originals' memory.
    logits = logits - mx.stop_gradient(mx.max(logits, axis=axis, keepdims=True))
    if targets.shape == logits.shape:
        score = mx.sum(logits * targets, axis=axis)
    elif is_indexed:
        score = _pick(logits, targets, axis)
    else:
        raise ValueError(
            f"[cross_entropy] Targets of shape {targets.shape} are neither indices nor "
            f"probabilities for logits of shape {logits.shape} on axis {axis}."
        )
    if label_smoothing > 0:
        score = (1 - label_smoothing) * score + label_smoothing * mx.mean(logits, axis=axis)
    loss = mx.logsumexp(logits, axis=axis) - score
    return _reduce(_weighted("cross_entropy", loss, weights), reduction)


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
        loss = mx.logaddexp(0.0, inputs) - inputs * targets
    else:
        log_yes = mx.maximum(mx.log(inputs), _LOG_FLOOR)
        log_no = mx.maximum(mx.log1p(-inputs), _LOG_FLOOR)
        loss = -(targets * log_yes + (1 - targets) * log_no)
    return _reduce(_weighted("binary_cross_entropy", loss, weights), reduction)


def l1_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The absolute error."""
    _require_one_shape("l1_loss", predictions=predictions, targets=targets)
    return _reduce(mx.abs(predictions - targets), reduction)


def mse_loss(predictions: mx.array, targets: mx.array, reduction: Reduction = "mean") -> mx.array:
    """The squared error."""
    _require_one_shape("mse_loss", predictions=predictions, targets=targets)
    return _reduce(mx.square(predictions - targets), reduction)


def nll_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """Minus the log-probability that `inputs` give each target class."""
    return _reduce(-_pick(inputs, targets, axis), reduction)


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
    loss = 0.5 * (mx.log(variance) + mx.square(targets - inputs) / variance)
    return _reduce(loss + 0.5 * math.log(2 * math.pi) if full else loss, reduction)


def kl_div_loss(
    inputs: mx.array, targets: mx.array, axis: int = -1, reduction: Reduction = "none"
) -> mx.array:
    """KL(targets || inputs) along `axis`, where both are log-probabilities."""
    # A class that the targets rule out adds nothing, rather than zero times infinity.
    log_ratio = mx.where(targets == -math.inf, 0, targets - inputs)
    return _reduce(mx.sum(mx.exp(targets) * log_ratio, axis=axis), reduction)


def smooth_l1_loss(
    predictions: mx.array, targets: mx.array, beta: float = 1.0, reduction: Reduction = "mean"
) -> mx.array:
    """The absolute error less beta / 2, rounded off by a parabola below `beta`."""
    _require_one_shape("smooth_l1_loss", predictions=predictions, targets=targets)
    error = mx.abs(predictions - targets)
    parabola = 0.5 * mx.square(error) / (beta or 1)
    return _reduce(mx.where(error < beta, parabola, error - 0.5 * beta), reduction)


def huber_loss(
    inputs: mx.array, targets: mx.array, delta: float = 1.0, reduction: Reduction = "none"
) -> mx.array:
    """Half the squared error up to `delta`, continued as a straight line."""
    error = mx.abs(inputs - targets)
    capped = mx.minimum(error, delta)
    return _reduce(capped * (error - 0.5 * capped), reduction)


def log_cosh_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """log(cosh(error)), computed without overflow."""
    error = inputs - targets
    return _reduce(mx.logaddexp(error, -error) - math.log(2), reduction)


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
        return (mx.sum(mx.abs(anchors - others) ** p, axis=axis) + eps) ** (1 / p)

    return _reduce(mx.maximum(distance(positives) - distance(negatives) + margin, 0), reduction)


def hinge_loss(inputs: mx.array, targets: mx.array, reduction: Reduction = "none") -> mx.array:
    """max(0, 1 - inputs * targets), for targets of 1 and -1."""
    return _reduce(mx.maximum(1 - inputs * targets, 0), reduction)


def cosine_similarity_loss(
    x1: mx.array, x2: mx.array, axis: int = 1, eps: float = 1e-8, reduction: Reduction = "none"
) -> mx.array:
    """The cosine of the angle between vectors along `axis`. `eps` bounds the divisor below."""
    lengths = mx.linalg.norm(x1, axis=axis) * mx.linalg.norm(x2, axis=axis)
    return _reduce(mx.sum(x1 * x2, axis=axis) / mx.maximum(lengths, eps), reduction)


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

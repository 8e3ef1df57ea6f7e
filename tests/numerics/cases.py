"""What the sweep covers. Each function takes rows of operands, and gives a row of results."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import brazen.core as mx
from brazen import nn
from brazen.nn import losses
from numerics.duals import erf, erfinv, joined, log_softmax, sigmoid, where

WIDTH = 4
EPS = 2.0**-14  # Exact in every dtype.


@dataclass
class Case:
    name: str
    run: Callable
    reference: Callable
    # The rows of an operand have one element, or WIDTH.
    width: int = 1
    # Where terms of about this size cancel, an error counts against them: in values, in slopes.
    cancels: tuple[float, float] = (0, 0)
    # A power's slope is this much more sensitive than others to a rounding of the exponent.
    slack: float = 1
    # Slopes cancel too, from terms as large as 1 over the operand.
    is_angle: bool = False
    # Which rows of operands to check.
    domain: Callable = lambda *operands: True
    # The infinities, if any, that stand for an overflow, which must show as one or as NaN.
    overflows: tuple[float, ...] = ()


def unary(module, name, reference=None, *arguments, **options):
    function, reference = getattr(module, name), reference or getattr(np, name)
    return Case(name, lambda a: function(a, *arguments), lambda a: reference(a), **options)


def binary(module, name, reference=None, run=None, **options):
    function, reference = run or getattr(module, name), reference or getattr(np, name)
    return Case(name, function, lambda a, b: reference(a, b), **options)


def finite(*operands):
    return np.all([np.isfinite(a) for a in operands], axis=0)


SATURATES = {"cancels": (0, 1)}

TABLE = [
    *(unary(mx, name) for name in ("negative", "abs", "sign", "square", "floor", "ceil", "trunc")),
    *(unary(mx, name) for name in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p")),
    *(unary(mx, name, domain=finite) for name in ("sin", "cos", "tan")),
    *(unary(mx, name) for name in ("arcsin", "arccos", "arctan", "sinh", "cosh")),
    *(unary(mx, name) for name in ("arcsinh", "arccosh", "arctanh")),
    Case("round_even", lambda a: mx.round(a), lambda a: np.rint(a)),
    unary(mx, "rsqrt", lambda a: 1 / np.sqrt(a)),
    unary(mx, "reciprocal", lambda a: 1 / a),
    unary(mx, "tanh", **SATURATES),
    unary(mx, "sigmoid", sigmoid, **SATURATES),
    unary(mx, "erf", erf, **SATURATES),
    unary(mx, "erfinv", erfinv),
    *(binary(mx, name) for name in ("add", "subtract", "divide")),
    *(binary(mx, name, domain=lambda a, b: a != b) for name in ("maximum", "minimum")),
    binary(mx, "multiply", overflows=(np.inf, -np.inf)),
    binary(mx, "multiply_no_nan", np.multiply),
    binary(mx, "remainder", domain=finite),
    binary(mx, "power", domain=lambda a, b: (a >= 0) & ((a < np.inf) | (abs(b) > 0.1)), slack=64),
    binary(mx, "logaddexp", cancels=(1, 1)),
    binary(mx, "arctan2"),
    Case("where", lambda a, b: mx.where(a > 1, a, b), lambda a, b: where(a > 1, a, b)),
]


def relu(x):
    return np.maximum(x, 0)


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x, alpha=1.0, width=1.0):
    return where(x > 0, x, alpha * np.expm1(x / width))


def gelu_approx(x):
    return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


GATED = {"cancels": (1, 2)}

ACTIVATIONS = [
    unary(nn, "sigmoid", sigmoid, **SATURATES),
    unary(nn, "tanh", **SATURATES),
    unary(nn, "relu", relu),
    unary(nn, "relu2", lambda x: relu(x) * relu(x)),
    unary(nn, "relu6", lambda x: np.minimum(relu(x), 6)),
    unary(nn, "leaky_relu", lambda x: np.maximum(x / 4, x), 0.25, domain=lambda x: abs(x) > 1e-4),
    unary(nn, "leaky_relu", lambda x: where(x >= 0, x, 0), 0.0),
    binary(nn, "prelu", lambda x, a: np.maximum(0, x) + a * np.minimum(0, x)),
    unary(nn, "elu", elu),
    unary(nn, "celu", lambda x: elu(x, 0.5, 0.5), 0.5),
    unary(nn, "selu", lambda x: 1.0507 * elu(x, 1.67326)),
    unary(nn, "softplus", softplus),
    unary(nn, "log_sigmoid", lambda x: -softplus(-x)),
    unary(nn, "softsign", lambda x: x / (1 + abs(x)), **SATURATES),
    unary(nn, "softshrink", lambda x: where(abs(x) > 0.5, x - 0.5 * np.sign(x), 0)),
    unary(nn, "hard_shrink", lambda x: where(abs(x) > 0.5, x, 0)),
    unary(nn, "hard_tanh", lambda x: np.minimum(np.maximum(x, -1), 1)),
    unary(nn, "silu", lambda x: x * sigmoid(x), **GATED),
    unary(nn, "hardswish", lambda x: x * np.minimum(relu(x + 3), 6) / 6, **GATED),
    unary(nn, "mish", lambda x: x * np.tanh(softplus(x)), **GATED),
    unary(nn, "gelu", lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, **GATED),
    unary(nn, "gelu_approx", gelu_approx, **GATED),
    unary(nn, "gelu_fast_approx", lambda x: x * sigmoid(1.702 * x), **GATED),
    Case("step", lambda x: nn.step(x).astype(x.dtype), lambda x: where(x >= 0, 1, 0)),
    Case(
        "glu",
        lambda gate: nn.glu(mx.concatenate([mx.full_like(gate, 3), gate], -1)),
        lambda gate: 3 * sigmoid(gate),
        cancels=(0, 3),
    ),
]


def over_rows(name, run, reference, **options):
    return Case(name, run, reference, WIDTH, **options)


def statistic(name, reference, **options):
    function = getattr(mx, name)
    return over_rows(name, lambda x: function(x, -1, keepdims=True), reference, **options)


def variance(x):
    return np.square(x - x.mean()).mean()


def standardized(x):
    return (x - x.mean()) / np.sqrt(variance(x) + EPS)


def logsumexp(x):
    return x.peak() + np.log(np.exp(x - x.peak()).sum())


def length(x, order=2):
    return (abs(x) ** order).sum() ** (1 / np.longdouble(order))


def norm(order):
    def run(x):
        return mx.linalg.norm(x, order, -1, keepdims=True)

    def domain(x):
        # Below order 1, the norm times its slope must fit, and a zero is a pole of the formula.
        return (order >= 1) | ((abs(x) < 1e25) & (abs(x) > 1e-25))

    return over_rows("norm", run, lambda x: length(x, order), domain=domain)


def attention(scores):
    """With the identity for values, and the scores in the mask."""
    zeros = mx.zeros((len(scores), 1, WIDTH, WIDTH), scores.dtype)
    values = zeros + mx.eye(WIDTH, dtype=scores.dtype)
    mask = scores[:, None, None]
    return mx.fast.scaled_dot_product_attention(zeros[:, :, :1], zeros, values, scale=1, mask=mask)


def layer(name, made, reference, arranged=lambda x: x, restored=lambda y: y, **options):
    def run(x):
        module = made(len(x))
        module.set_dtype(x.dtype)
        return restored(module(arranged(x)))

    return over_rows(name, run, reference, **options)


def varies(x):
    """A constant row's deviations are those of its mean's rounding."""
    return (x != x[:, :1]).any(-1, keepdims=True) | (abs(x) < 10)


ANY = {"overflows": (np.inf, -np.inf)}
LOGITS = {
    "overflows": (np.inf,),
    "cancels": (1, 1),
    "domain": lambda x: x.max(-1)[:, None] > -np.inf,
}
NORM = {**ANY, "domain": varies}


def softmax(x):
    return np.exp(log_softmax(x))


def rms_norm(x):
    return x / np.sqrt(np.square(x).mean() + EPS)


def as_sequence(x):
    return x[..., None]


ROWS = [
    over_rows("softmax", lambda x: nn.softmax(x), softmax, **LOGITS),
    over_rows("softmax", lambda x: mx.softmax(x.T, 0).T, softmax, **LOGITS),
    over_rows("softmin", lambda x: nn.softmin(-x), softmax, **LOGITS),
    over_rows("log_softmax", lambda x: nn.log_softmax(x), log_softmax, **LOGITS),
    over_rows("scaled_dot_product_attention", attention, softmax, **LOGITS),
    statistic("logsumexp", logsumexp, **LOGITS),
    over_rows("logsumexp", lambda x: mx.logsumexp(x.T, 0), logsumexp, **LOGITS),
    over_rows(
        "logcumsumexp",
        lambda x: mx.logcumsumexp(x, -1),
        lambda x: joined([logsumexp(x[:, : i + 1]) for i in range(WIDTH)]),
        **LOGITS,
    ),
    statistic("mean", lambda x: x.mean()),
    statistic("var", variance, domain=varies),
    statistic("std", lambda x: np.sqrt(variance(x)), domain=varies),
    *map(norm, [1, 2, 3, 0.5, -2]),
    over_rows("rms_norm", lambda x: mx.fast.rms_norm(x, None, EPS), rms_norm, **ANY),
    over_rows(
        "rms_norm",
        lambda x: mx.fast.rms_norm(x, None, 0.0),
        lambda x: x / np.sqrt(np.square(x).mean()),
        domain=lambda x: x.any(-1, keepdims=True),
        **ANY,
    ),
    over_rows("layer_norm", lambda x: mx.fast.layer_norm(x, None, None, EPS), standardized, **NORM),
    layer("RMSNorm", lambda _: nn.RMSNorm(WIDTH, EPS), rms_norm, **ANY),
    layer("LayerNorm", lambda _: nn.LayerNorm(WIDTH, EPS), standardized, **NORM),
    layer("GroupNorm", lambda _: nn.GroupNorm(1, WIDTH, EPS), standardized, **NORM),
    layer(
        "GroupNorm",
        lambda _: nn.GroupNorm(1, 2, EPS, False, True),
        standardized,
        lambda x: x.reshape(-1, 2, 2),
        **NORM,
    ),
    layer("InstanceNorm", lambda _: nn.InstanceNorm(1, EPS), standardized, as_sequence, **NORM),
    layer(
        "BatchNorm",
        lambda rows: nn.BatchNorm(rows, EPS, track_running_stats=False),
        standardized,
        mx.transpose,
        mx.transpose,
        **NORM,
    ),
    *(
        layer(
            f"AvgPool{rank}d",
            lambda _, rank=rank: getattr(nn, f"AvgPool{rank}d")((WIDTH, 1, 1)[:rank]),
            lambda x: x.mean(),
            lambda x, rank=rank: x.reshape(-1, WIDTH, *[1] * rank),
        )
        for rank in (1, 2, 3)
    ),
]


def error_loss(name, of_error, **options):
    function = getattr(losses, name)
    return Case(
        name,
        lambda a, b: function(a, b, reduction="none"),
        lambda a, b: of_error(a - b),
        **options,
    )


def huber(error):
    return where(abs(error) < 1, error * error / 2, abs(error) - 0.5)


def class_one(x):
    return mx.ones(len(x), mx.int32)


def with_targets(targets):
    def run(x):
        return losses.cross_entropy(x, mx.broadcast_to(mx.array(targets, x.dtype), x.shape))

    return over_rows("cross_entropy", run, lambda x: -(log_softmax(x) * targets).sum(), **LOGITS)


def binary_cross_entropy(target, with_logits):
    def run(x):
        targets = mx.full_like(x, target)
        return losses.binary_cross_entropy(x, targets, None, with_logits, "none")

    def reference(x):
        if with_logits:
            return target * softplus(-x) + (1 - target) * softplus(x)
        yes = where(x > math.exp(-100), np.log(x), -100)
        return -target * yes - (1 - target) * where(x < 1, np.log1p(-x), -100)

    if with_logits:
        return Case("binary_cross_entropy", run, reference, cancels=(0, 1))
    return Case("binary_cross_entropy", run, reference, domain=lambda x: (x >= 0) & (x <= 1))


def gaussian(error, variances):
    variances = np.maximum(variances, EPS)
    return (np.log(variances) + error * error / variances) / 2


def distance(a, b):
    return np.sqrt(np.square(a - b).sum() + EPS)


PICKED = {"reference": lambda x: -log_softmax(x)[:, 1:2], **LOGITS}

LOSSES = [
    over_rows("cross_entropy", lambda x: losses.cross_entropy(x, class_one(x)), **PICKED),
    over_rows(
        "cross_entropy",
        lambda x: losses.cross_entropy(x, class_one(x), label_smoothing=0.25),
        lambda x: -0.75 * log_softmax(x)[:, 1:2] - 0.25 * log_softmax(x).mean(),
        **LOGITS,
    ),
    with_targets([0, 1, 0, 0]),
    with_targets([0.5, 0.5, 0, 0]),
    over_rows("nll_loss", lambda x: losses.nll_loss(x, class_one(x)), lambda x: -x[:, 1:2]),
    *(binary_cross_entropy(t, logits) for t in (0, 0.25, 1) for logits in (True, False)),
    error_loss("l1_loss", abs),
    error_loss("mse_loss", np.square),
    error_loss("smooth_l1_loss", huber),
    error_loss("huber_loss", huber),
    error_loss("log_cosh_loss", lambda e: np.logaddexp(e, -e) - math.log(2), cancels=(1, 1)),
    binary(
        losses,
        "gaussian_nll_loss",
        gaussian,
        lambda a, b: losses.gaussian_nll_loss(a, mx.zeros_like(a), b, eps=EPS, reduction="none"),
        cancels=(1, 0),
    ),
    binary(
        losses,
        "kl_div_loss",
        lambda a, b: np.exp(b) * (b - a),
        # Log-probabilities. A huge ratio needs room for the cotangent, or no probability at all.
        domain=lambda a, b: (a <= 0) & (b <= 0) & ((a > -1e30) | (b < -1e4)),
        cancels=(1e-6, 1),
    ),
    Case("hinge_loss", lambda a: losses.hinge_loss(a, -mx.ones_like(a)), lambda a: relu(1 + a)),
    binary(
        losses,
        "margin_ranking_loss",
        lambda a, b: np.maximum(0, b - a),
        lambda a, b: losses.margin_ranking_loss(a, b, mx.ones_like(a)),
    ),
    over_rows(
        "triplet_loss",
        lambda a: losses.triplet_loss(mx.zeros_like(a), a, mx.zeros_like(a), eps=EPS),
        lambda a: relu(distance(a, 0) - math.sqrt(EPS) + 1),
    ),
    over_rows(
        "triplet_loss",
        lambda a: losses.triplet_loss(mx.zeros_like(a), mx.zeros_like(a), a, eps=EPS),
        lambda a: relu(math.sqrt(EPS) - distance(a, 0) + 1),
        cancels=(1, 0),
    ),
    over_rows(
        "cosine_similarity_loss",
        lambda a, b: losses.cosine_similarity_loss(a, b),
        lambda a, b: (a * b).sum() / np.maximum(length(a) * length(b), 1e-8),
        cancels=(1, 0),
        is_angle=True,
        **ANY,
    ),
]

CASES = TABLE + ACTIVATIONS + ROWS + LOSSES

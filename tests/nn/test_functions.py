"""Activations, losses and initialisers against the wheel."""

import pytest

from nn.expressions import assert_agrees, assert_both_refuse

ACTIVATIONS = [
    *["Sigmoid()", "Tanh()", "ReLU()", "ReLU2()", "ReLU6()", "SELU()", "SiLU()", "Mish()"],
    *["Softmax()", "Softmin()", "LogSoftmax()", "Softplus()", "LogSigmoid()", "Softsign()"],
    *["HardTanh()", "Hardswish()", "LeakyReLU()", "LeakyReLU(0.3)", "ELU(0.5)", "CELU(0.5)"],
    *["Softshrink(0.7)", "HardShrink(0.7)", "GLU()", "GLU(0)", "Step(0.2)", "PReLU()"],
    *["GELU()", "GELU('precise')", "GELU('tanh')", "GELU('fast')"],
]

CLASSES = "mx.array([[0, 3, 1], [2, 2, 0]])"

# Each is a loss of `x`, which has shape (2, 3, 4).
LOSSES = [
    f"cross_entropy(x, {CLASSES}",
    f"cross_entropy(x, {CLASSES}, r(2, 3), label_smoothing=0.2",
    "cross_entropy(x, mx.array([[0, 2, 1, 1], [2, 2, 0, 1]]), axis=1",
    "cross_entropy(x, mx.softmax(r(2, 3, 4), -1), label_smoothing=0.1",
    "binary_cross_entropy(x, r(2, 3, 4) > 0, r(2, 3, 4)",
    "binary_cross_entropy(mx.sigmoid(x), mx.sigmoid(r(2, 3, 4)), with_logits=False",
    "l1_loss(x, r(2, 3, 4)",
    "mse_loss(x, r(2, 3, 4)",
    f"nll_loss(x, {CLASSES}",
    "gaussian_nll_loss(x, r(2, 3, 4), r(2, 3, 4), True, 0.1",
    "kl_div_loss(x, r(2, 3, 4), 1",
    "smooth_l1_loss(x, r(2, 3, 4), 0.7",
    "triplet_loss(x, r(2, 3, 4), r(2, 3, 4)",
    "triplet_loss(x, r(2, 3, 4), r(2, 3, 4), 1, 3, 0.5, 0.1",
    "hinge_loss(x, mx.sign(r(4))",
    "huber_loss(x, r(4), 0.7",
    "log_cosh_loss(x, r(4)",
    "cosine_similarity_loss(x, r(2, 3, 4)",
    "margin_ranking_loss(x, r(2, 3, 4), mx.sign(r(2, 3, 4)), 0.3",
]

INITIALISERS = [
    "constant(0.5, mx.float16)(r(2, 3))",
    "normal(1, 2)(r(2, 3))",
    "uniform(-1, 2)(r(2, 3))",
    "identity(mx.int32)(r(3, 3))",
    "glorot_normal()(r(2, 3, 4), 2)",
    "glorot_uniform(mx.float16)(r(2, 3))",
    "he_normal()(r(2, 3, 4), 'fan_out', 2)",
    "he_uniform()(r(2, 3, 4))",
    "sparse(0.3, 1, 2)(r(4, 7))",
    "orthogonal(2)(r(3, 5))",
    "orthogonal()(r(5, 3))",
]

MISTAKES = [
    "losses.cross_entropy(r(2, 3), mx.array([0]))",
    "losses.cross_entropy(r(2, 3), r(2, 4))",
    "losses.cross_entropy(r(2, 3), r(2, 3), r(3))",
    "losses.cross_entropy(r(2, 3), r(2, 3), label_smoothing=1)",
    "losses.binary_cross_entropy(r(2), r(1))",
    "losses.l1_loss(r(2), r(1))",
    "losses.mse_loss(r(2), r(1))",
    "losses.mse_loss(r(2), r(2), 'median')",
    "losses.smooth_l1_loss(r(2), r(1))",
    "losses.gaussian_nll_loss(r(2), r(2), r(1))",
    "losses.margin_ranking_loss(r(2), r(2), r(1))",
    "nn.init.identity()(r(2, 3))",
    "nn.init.glorot_normal()(r(2))",
    "nn.init.he_normal()(r(2, 2), 'fan')",
    "nn.init.sparse(0.5)(r(2))",
    "nn.init.orthogonal()(r(2))",
]


@pytest.mark.parametrize("layer", ACTIVATIONS)
def test_activation(layer):
    assert_agrees(
        f"l = nn.{layer}; x = 3 * r(2, 6); "
        "repr(l), l(x), l(x.astype(mx.float16)), l(x.astype(mx.bfloat16)).dtype, "
        "mx.grad(lambda x: mx.sin(1.0 * l(x)).sum())(x)"
    )


@pytest.mark.parametrize("call", LOSSES)
def test_loss(call):
    assert_agrees(
        f"x = r(2, 3, 4); f = lambda x, **how: losses.{call}, **how); "
        "f(x), f(x, reduction='none'), f(x, reduction='sum'), "
        "mx.value_and_grad(lambda x: f(x, reduction='mean'))(x)"
    )


@pytest.mark.parametrize(
    "program",
    [
        f"losses.cross_entropy(r(2, 3, 4, dtype=mx.bfloat16), {CLASSES})",
        f"losses.cross_entropy(r(2, 3, 4) + 10000, {CLASSES})",
        "losses.cross_entropy(r(4), mx.array(1))",
        "losses.cross_entropy(r(2, 4), r(2, 4))",
        "losses.binary_cross_entropy(mx.array([0.0, 1]), mx.array([1, 0]), with_logits=False)",
        "nn.log_softmax(r(4) + 10000)",
        "nn.hard_tanh(r(9), -0.2, 0.4), nn.softmin(r(2, 3), 0), nn.log_softmax(r(2, 3), 0)",
    ],
)
def test_edge_case(program):
    assert_agrees(program)


@pytest.mark.parametrize("call", INITIALISERS)
def test_initialiser(call):
    assert_agrees(f"nn.init.{call}")


@pytest.mark.parametrize("program", MISTAKES)
def test_mistake(program):
    assert_both_refuse(program)

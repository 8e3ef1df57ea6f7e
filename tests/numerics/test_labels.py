"""Classes that are out of range, and those that mark an example to leave out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import brazen.core as mx
from brazen.nn import losses
from harness.inputs import widened

# More than 100, so that -100 could count from the end.
CLASSES = 131
LOGITS = np.random.default_rng(0).normal(size=(4, CLASSES))
LOG_PROBABILITIES = LOGITS - np.logaddexp.reduce(LOGITS, -1, keepdims=True)

# Each is the cross entropy, by another path.
LOSSES = {
    "fused": losses.cross_entropy,
    "first axis": lambda x, y, **how: losses.cross_entropy(x.T, y, axis=0, **how),
    "float64": lambda x, y, **how: losses.cross_entropy(x.astype(mx.float64), y, **how),
    "smoothed": lambda x, y, **how: losses.cross_entropy(x, y, label_smoothing=1e-9, **how),
    "nll": lambda x, y, **how: losses.nll_loss(x - mx.logsumexp(x, -1, keepdims=True), y, **how),
}
TRANSFORMS = {
    "value": lambda f: f,
    "grad": mx.grad,
    "compile": lambda f: mx.compile(mx.value_and_grad(f)),
    "jvp": lambda f: lambda x, y: mx.jvp(lambda x: f(x, y), [x], [x])[1],
    "vmap": lambda f: lambda x, y: mx.vmap(f)(x[None], y[None]),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@each_loss
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("label", [3, 7, -4, 2**40])
def test_a_class_out_of_range_is_an_error(loss, transform, label):
    function = transform(lambda x, y: loss(x, y, reduction="mean"))
    logits = mx.zeros((2, 3))
    mx.eval(function(logits, mx.array([0, 2], mx.int64)))
    lazy = function(logits, mx.array([0, label], mx.int64))
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(lazy)


@each_loss
@pytest.mark.parametrize("transform", [lambda f: f, mx.compile], ids=["plain", "compiled"])
def test_minus_100_is_left_out(loss, transform):
    labels = mx.array([5, -100, -1, -100])
    logits = mx.array(LOGITS)
    expected = np.array([-LOG_PROBABILITIES[0, 5], 0, -LOG_PROBABILITIES[2, -1], 0])
    assert_allclose(widened(loss(logits, labels)), expected, rtol=1e-5)
    assert_allclose(widened(loss(logits, labels, reduction="sum")), expected.sum(), rtol=1e-5)

    slopes = np.exp(LOG_PROBABILITIES) * [[1], [0], [1], [0]]
    slopes[[0, 2], [5, -1]] -= 1
    step = transform(mx.value_and_grad(lambda x, y: loss(x, y, reduction="mean")))
    # What an ignored row holds does not matter.
    logits[1] = np.nan
    value, gradient = step(logits, labels)
    assert_allclose(widened(value), expected.sum() / 2, rtol=1e-5)
    assert_allclose(widened(gradient), slopes / 2, rtol=1e-4)

    value, gradient = step(logits, mx.full((4,), -100))
    assert value.item() == 0
    assert not gradient.any()


def test_the_composite_leaves_minus_100_out():
    logits, labels = mx.array(LOGITS), mx.array([5, -100, 7, -100], mx.int8)
    fused = mx.value_and_grad(lambda x, y: mx.fast.cross_entropy(x, y).sum())
    value, gradient = mx.vmap(fused)(logits, labels)
    expected = [-LOG_PROBABILITIES[0, 5], 0, -LOG_PROBABILITIES[2, 7], 0]
    assert_allclose(widened(value), expected, rtol=1e-5)
    assert_allclose(widened(gradient), widened(fused(logits, labels)[1]), rtol=1e-4)


@each_loss
def test_unsigned_classes_are_never_left_out(loss):
    logits = mx.zeros((1, 200))
    assert loss(logits, mx.array([156], mx.uint8), reduction="mean").item() == pytest.approx(
        np.log(200)
    )

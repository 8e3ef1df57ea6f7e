"""Masked terms and large middle values, in the layers and programs that the sweep cannot take."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import brazen.core as mx
from brazen import nn
from brazen.nn import losses
from harness.inputs import widened

INF = math.inf


def half(values):
    return mx.array(values, mx.float16)


def gradient(function, x):
    return widened(mx.grad(lambda x: function(x).sum())(x))


def test_saturated_and_masked_losses():
    def of_probability(x):
        return losses.binary_cross_entropy(mx.sigmoid(x), mx.ones(1), with_logits=False)

    assert_allclose(gradient(of_probability, mx.array([17.0])), 0, atol=1e-7)
    loss = losses.cross_entropy(mx.array([0, 0, -INF]), mx.array([1.0, 0, 0]))
    assert loss.item() == pytest.approx(math.log(2))
    weighted = losses.cross_entropy(mx.array([[0, -INF]] * 2), mx.array([0, 1]), mx.array([1, 0]))
    assert weighted.tolist() == [0, 0]


def test_float16_middle_values():
    assert gradient(nn.gelu_approx, half([1300])) == 1
    twelves, zeros = mx.full((1, 512), 12, mx.float16), mx.zeros((1, 512), mx.float16)
    assert losses.cosine_similarity_loss(twelves, twelves).item() == 1
    assert losses.cosine_similarity_loss(zeros, zeros).item() == 0
    errors = half([300, 0, 0, 0])
    assert losses.mse_loss(errors, mx.zeros_like(errors)).item() == half(22500).item()


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: mx.where(x > 0, mx.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: mx.where(x > 0, x * mx.log(x), 0), [0, 1], [0, 1]),
        (lambda x: mx.where(x < 1, mx.exp(x), x), [0, 1000], [1, 1]),
        (lambda x: mx.sqrt(mx.sum(x * x)), [0, 0], [0, 0]),
        (mx.std, [3, 3], [0, 0]),
        (lambda x: mx.sqrt(mx.max(x) * 0), [1, 2], [0, 0]),
        (lambda x: mx.where(False, mx.prod(x), 0), [INF, 2], [0, 0]),
        (lambda x: mx.cumprod(x)[0], [2, INF, INF], [1, 0, 0]),
        (lambda x: mx.logsumexp(mx.logsumexp(x, -1)), [[-INF, -INF], [0, 0]], [[0, 0], [0.5, 0.5]]),
        (lambda x: mx.logcumsumexp(x, inclusive=False)[1], [2.75, math.nan], [1, 0]),
        (lambda x: x.astype(mx.int32) * x, [2.5], [2]),
    ],
)
def test_a_term_that_does_not_count_has_no_gradient(function, x, expected):
    assert_allclose(gradient(function, mx.array(x, mx.float32)), expected, rtol=1e-6)


def test_a_nan_that_counts_reaches_the_gradient():
    for function in (nn.silu, nn.gelu, mx.sqrt, mx.linalg.norm, mx.logsumexp, mx.std):
        assert np.isnan(gradient(function, mx.array([math.nan, 1]))[0]), function


def test_step_is_one_at_its_threshold():
    assert nn.step(mx.array([-1e-9, 0.0, math.nan])).tolist() == [0, 1, 0]


def test_what_is_dropped_or_has_no_weight_may_be_infinite():
    mx.random.seed(0)
    assert set(nn.Dropout()(mx.full((64,), INF)).tolist()) == {0, INF}
    resized = nn.Upsample(5 / 3, "linear", align_corners=True)(mx.array([1, 3, INF])[None, :, None])
    assert resized.flatten().tolist() == [1, 2, 3, INF, INF]


@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_recurrent_layers_saturate(layer):
    mx.random.seed(0)
    model, x = layer(2, 3), mx.array([[6e4, 6e4], [1, -1], [-6e4, -6e4]])
    model.apply(lambda weight: (mx.sign(weight) + 0.5).astype(mx.float16) * 4)

    def last_states(x):
        states = model(x)
        return states[0] if isinstance(states, tuple) else states

    actual = widened(last_states(half(x))), gradient(last_states, half(x))
    model.set_dtype(mx.float64)
    x = x.astype(mx.float64)
    assert_allclose(actual[0], widened(last_states(x)), atol=0.01)
    assert_allclose(actual[1], gradient(last_states, x), atol=0.02, rtol=0.02)


def test_alibi_at_distances_that_float16_cannot_hold():
    penalties = nn.ALiBi.create_alibi_matrix(70_001, 1, 8, 70_000, mx.float16)
    assert_allclose(widened(penalties).flatten(), -70_000 / 2.0 ** np.arange(1, 9), rtol=1e-3)


def test_bilinear_with_one_large_and_one_small_input():
    layer = nn.Bilinear(2, 1, 1, bias=False)
    layer.weight = mx.ones((1, 1, 2), mx.float16)
    result = layer(half([[40000, 40000]]), half([[0.25]]))
    assert (result.dtype, result.item()) == (mx.float16, 20000)


def test_batch_norm_tracks_a_variance_that_float16_cannot_hold():
    layer = nn.BatchNorm(1, momentum=1.0)
    layer.set_dtype(mx.float16)
    x = half([[-1000], [1000]])
    layer(x)
    result = layer.eval()(x)
    assert result.dtype == mx.float16
    assert_allclose(widened(result), [[-(0.5**0.5)], [0.5**0.5]], rtol=1e-3)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32, mx.float64])
def test_constant_rows_near_the_limit_normalize_to_zero(dtype):
    x = mx.full((2, 4), mx.finfo(dtype).max, dtype)
    for layer in (nn.LayerNorm(4), nn.GroupNorm(1, 4), nn.BatchNorm(4)):
        assert not layer(x).any(), layer


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32, mx.float64])
@pytest.mark.parametrize("axes", [0, 2, (0, 2), None])
def test_means_whose_sums_overflow(axes, dtype):
    fractions = np.random.default_rng(0).integers(1, 8, (5, 3, 70)) / 8
    scale = 2.0 ** math.floor(math.log2(mx.finfo(dtype).max) - 1)
    means = mx.array(fractions * scale, mx.float64).astype(dtype).mean(axes)
    assert_allclose(widened(means) / scale, fractions.mean(axes), rtol=4 * mx.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32, mx.float64])
@pytest.mark.parametrize("hidden", [False, -INF])
def test_a_query_that_sees_no_key_has_no_gradient(hidden, dtype):
    mask = mx.array([[not hidden] * 2, [hidden] * 2], dtype if hidden else mx.bool_)
    x = mx.ones((1, 1, 2, 8), dtype)

    def attend(q, k, v):
        return mx.fast.scaled_dot_product_attention(q, k, v, scale=1, mask=mask)

    (result,), gradients = mx.vjp(attend, [x, x, x], [x])
    assert result[0, 0, :, 0].tolist() == [1, 0]
    assert [g[0, 0, :, 0].tolist() for g in gradients] == [[0, 0], [0, 0], [0.5, 0.5]]

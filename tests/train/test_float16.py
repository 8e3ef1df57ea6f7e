"""A float16 model's gradient over a large vocabulary, in a loop that does not scale its loss."""

import numpy as np
import pytest

import brazen.core as mx
from brazen import nn
from brazen.nn import losses

ROWS, VOCABULARY, WIDTH = 16, 2**15, 8
# The rows stand for a few of a batch's tokens. A typical logit's gradient is then 2^-26, which is
# nearer to zero than to any other float16.
TOKENS = 2048


def by_hand(logits, targets):
    return mx.logsumexp(logits, -1) - mx.take_along_axis(logits, targets[:, None], -1)[:, 0]


LOSSES = {
    "cross_entropy": losses.cross_entropy,
    "widened": lambda logits, targets: losses.cross_entropy(logits.astype(mx.float32), targets),
    "smoothed": lambda logits, targets: losses.cross_entropy(logits, targets, label_smoothing=1e-6),
    "nll_loss": lambda logits, targets: losses.nll_loss(nn.log_softmax(logits), targets),
    "by hand": by_hand,
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_unlikely_tokens_keep_their_gradient(loss, spread, compiled):
    rng = np.random.default_rng(0)
    # As in trained models, the tokens' embeddings have much in common.
    table = rng.normal(1, 0.4, (VOCABULARY, WIDTH)).astype(np.float16)
    hidden = (spread * rng.normal(size=(ROWS, WIDTH))).astype(np.float16)
    targets = rng.integers(VOCABULARY, size=ROWS)

    slopes = np.exp(np.float64(hidden) @ np.float64(table).T)
    slopes /= slopes.sum(-1, keepdims=True)
    slopes[np.arange(ROWS), targets] -= 1
    exact = slopes @ np.float64(table) / TOKENS

    gradient = mx.grad(lambda x, w, y: LOSSES[loss](x @ w.T, y).astype(mx.float32).sum() / TOKENS)
    gradient = mx.compile(gradient) if compiled else gradient
    found = gradient(*map(mx.array, (hidden, table, targets)))
    assert found.dtype == mx.float16
    assert np.linalg.norm(np.float64(found) - exact) < 0.03 * np.linalg.norm(exact)


def test_only_what_float16_cannot_hold_is_dithered():
    rng = np.random.default_rng(0)
    wide = np.float32(rng.normal(size=(4, 4096)) * 2.0 ** rng.integers(-30, 10, (4, 4096)))
    wide[0] = np.float16(wide[0])
    x = mx.zeros(wide.shape, mx.float16)
    found = np.array(mx.vjp(lambda x: x.astype(mx.float32), [x], [mx.array(wide)])[1][0])
    is_normal = np.abs(wide) >= 2**-14
    np.testing.assert_array_equal(found[is_normal], np.float16(wide)[is_normal])
    np.testing.assert_array_equal(found[0], wide[0])
    assert np.abs(found - wide)[~is_normal].max() < 2**-24

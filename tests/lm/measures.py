"""What the tests measure of an mlx-lm model."""

import numpy as np

import brazen.core as mx

# Float32 sums of up to 1,024 terms err by about sqrt(1024) * 2^-24 = 2e-6 each, over two dozen
# products. RoPE's float32 angles add up to position * 2^-24.
FLOAT32_ERROR = 2e-4
# bfloat16 rounds to 0.2% and int8 activations to 0.6%, at about twenty places that add in squares.
# llama.cpp's int8 activations are of the same order.
ROUNDED_ERROR = 0.05


def logits_of(model, tokens):
    return np.array(model(mx.array([tokens]))[0].astype(mx.float32))


def typical_error(actual, expected):
    """The median token's relative error: rounding may send a few tokens to another expert."""
    return np.median(np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1))


def perplexity(model, tokens, context, chunks, unscored=0):
    """Over `chunks` separate windows, leaving out each one's first `unscored` predictions."""
    losses = []
    for start in range(0, context * chunks, context):
        window = tokens[start : start + context]
        assert len(window) == context
        logits = logits_of(model, window)[unscored:-1]
        peaks = logits.max(-1)
        totals = peaks + np.log(np.exp(logits - peaks[:, None]).sum(-1, dtype=np.float64))
        losses.append(totals - logits[np.arange(len(logits)), window[unscored + 1 :]])
    return float(np.exp(np.mean(losses)))

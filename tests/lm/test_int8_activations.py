"""What rounding activations to int8 costs real models, against the same weights in float32."""

import mlx_lm
import numpy as np
import pytest

import brazen.core as mx
from brazen import nn
from lm.measures import logits_of
from lm.pretrained import GPT2, demo_model
from lm.samples import PROSE

pytestmark = [pytest.mark.model, pytest.mark.cpu]


def divergence(name, dtype, windows=3, context=256):
    """The mean Kullback-Leibler divergence of a token, at 4 bits."""
    model, tokenizer = mlx_lm.load(name)
    model.set_dtype(dtype)
    nn.quantize(model)
    text = np.reshape(tokenizer.encode(PROSE)[: windows * context], (windows, context)).tolist()

    def log_probabilities():
        logits = np.concatenate([logits_of(model, window) for window in text])
        logits -= logits.max(-1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(-1, keepdims=True, dtype=np.float64))

    rounded = log_probabilities()
    model.set_dtype(mx.float32)
    exact = log_probabilities()
    found = (np.exp(exact) * (exact - rounded)).sum(-1).mean()
    same = (exact.argmax(-1) == rounded.argmax(-1)).mean()
    print(f"{name}: KL {found:.4f}, and the same top token {same:.1%} of the time")
    return found


def test_gpt2_whose_output_layer_has_extreme_outliers():
    assert divergence(GPT2, mx.float16) < 0.005


def test_the_demo_model():
    assert divergence(demo_model(), mx.bfloat16) < 0.004

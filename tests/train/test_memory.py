"""What a LoRA step holds at its peak."""

from unittest import mock

import pytest
from mlx_lm.models import llama
from mlx_lm.tuner import trainer
from mlx_lm.tuner.utils import linear_to_lora_layers

import brazen.core as mx
from brazen import nn

LORA = {"rank": 4, "scale": 20.0, "dropout": 0.0}
WIDTH = 64


def peak_of(compute):
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(compute())
    return mx.get_peak_memory() - before


def peak_of_step(tokens, layers=2, heads=2, vocabulary=64, checkpoint=False, dtype=mx.bfloat16):
    """For the gradient as mlx-lm's trainer takes it: compiled, with the model as its state."""
    sizes = (WIDTH, layers, 2 * WIDTH, heads)
    model = llama.Model(llama.ModelArgs("llama", *sizes, 1e-5, vocabulary))
    model.set_dtype(dtype)
    nn.quantize(model)
    model.freeze()
    linear_to_lora_layers(model, layers, LORA)
    batch = mx.random.randint(0, vocabulary, (1, tokens + 1))
    mx.eval(model.parameters(), batch)
    gradient = nn.value_and_grad(model, trainer.default_loss)
    state = [model.state]
    step = mx.compile(lambda: gradient(model, batch, mx.array([[0, tokens]])), state, state)
    block = llama.TransformerBlock
    with mock.patch.object(block, "__call__", block.__call__):
        if checkpoint:
            trainer.grad_checkpoint(model.layers[0])
        return peak_of(step)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_attention_stores_no_score_matrix(checkpoint):
    # Enough heads that their scores outweigh the tiles of a machine with many threads.
    tokens, heads = 3072, 8
    scores = heads * tokens * tokens * mx.bfloat16.size
    assert peak_of_step(tokens, layers=1, heads=heads, checkpoint=checkpoint) < scores / 2


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
def test_the_gradient_of_the_logits_takes_their_place(dtype):
    tokens, vocabulary = 1024, 16384
    logits = tokens * vocabulary * dtype.size
    # What is left over is for the layers and for each thread's part of the products.
    assert logits < peak_of_step(tokens, vocabulary=vocabulary, dtype=dtype) < 2 * logits


def test_checkpointing_lowers_the_peak():
    assert peak_of_step(1024, layers=16, checkpoint=True) < peak_of_step(1024, layers=16) / 2


def test_a_float32_adapter_makes_no_wide_copy_of_half_activations():
    x, adapter = mx.ones((8192, 1024), mx.bfloat16), mx.ones((1024, 4))
    mx.eval(x, adapter)
    assert peak_of(lambda: mx.grad(lambda a: mx.square(x @ a).sum())(adapter)) < x.nbytes

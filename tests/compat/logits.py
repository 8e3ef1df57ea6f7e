"""A model's logits, for test_rewrites.py, which calls this in two processes."""

from types import SimpleNamespace

import numpy as np
from bench.zoo.architectures import configuration
from bench.zoo.weights import random_model

import brazen.core as mx
from brazen import nn
from brazen.utils import tree_map
from compat.architectures import random_tokens, read_model

STEPS = 6  # From the fourth run of a schedule, a GPU replays all of it.


def tiny(path):
    model = read_model(SimpleNamespace(mx=mx, nn=nn), path)

    def format_of(name, layer):
        is_wanted = getattr(model, "quant_predicate", None) or (lambda *_: True)
        fits = hasattr(layer, "to_quantized") and layer.weight.shape[-1] % 32 == 0
        return {"group_size": 32, "bits": 4} if fits and is_wanted(name, layer) else False

    nn.quantize(model, class_predicate=format_of)
    return model


def mid_sized(architecture):
    model = random_model(configuration(architecture, is_tiny=False))

    def disturbed(weight):
        """Norms' weights start as ones and biases as zeros, which would hide their misuse."""
        if weight.ndim != 1 or weight.size == 1 or not mx.issubdtype(weight.dtype, mx.floating):
            return weight
        return weight + 0.1 * mx.random.normal(weight.shape, weight.dtype)

    model.update(tree_map(disturbed, model.parameters()))
    return model


def prompt_then_steps(model, batch, prompt):
    from mlx_lm.models.cache import make_prompt_cache

    mx.eval(model.parameters())
    cache, tokens = make_prompt_cache(model), np.array(random_tokens(batch, prompt + STEPS))
    pieces = np.split(tokens, range(prompt, prompt + STEPS), axis=1)
    logits = [np.array(model(mx.array(part), cache=cache).astype(mx.float32)) for part in pieces]
    return np.concatenate(logits, axis=1)


def in_each_dtype(make, source, batch, prompt):
    """In float32 and in bfloat16, with the same values as weights."""
    results = []
    for dtype in (mx.float32, mx.bfloat16):
        model = make(source)
        model.set_dtype(mx.bfloat16)
        model.set_dtype(dtype)
        results.append(prompt_then_steps(model, batch, prompt))
    return results

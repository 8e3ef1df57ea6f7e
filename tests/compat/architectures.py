"""mlx-lm's architectures at a tiny size, with random weights."""

import importlib
import inspect
import json
import math

import numpy as np
from bench.zoo.architectures import configuration

import brazen.core as mx
from brazen import nn
from brazen.utils import tree_flatten, tree_map

VOCABULARY = configuration("llama")["vocab_size"]
# These run only with substitutions, which tests/integrations compares with float64.
METAL_ONLY = {"bitnet", "muse_spark"}
# mlx-lm's own results are wrong for these, and tests/integrations has the right ones.
CORRECTED = {"ernie4_5_moe", "jamba", "plamo3"}


def write_model(path, architecture, quantization=None, seed=0, **changes):
    """Saves random float32 weights, with the configuration as metadata. Gives the path as text."""
    config = configuration(architecture, **changes)
    module = importlib.import_module(f"mlx_lm.models.{architecture}")
    mx.random.seed(seed)
    model = module.Model(module.ModelArgs.from_dict(json.loads(json.dumps(config))))
    rng = np.random.default_rng(seed)

    def disturbed(weight):
        """Many weights start as all zeros or ones, which would hide a fault in their use."""
        if not mx.issubdtype(weight.dtype, mx.floating):
            return mx.array(rng.integers(0, 256, weight.shape)).astype(weight.dtype)
        spread = 1 / math.sqrt(weight.shape[-1]) if weight.ndim > 1 else 0.1
        return weight + spread * mx.array(rng.standard_normal(weight.shape, np.float32))

    model.update(tree_map(disturbed, model.parameters()))
    if quantization:
        nn.quantize(model, **quantization)
    weights = dict(tree_flatten(model.parameters()))
    metadata = {"config": json.dumps(config), "quantization": json.dumps(quantization)}
    mx.save_safetensors(str(path), weights, metadata)
    return str(path)


def read_model(m, path):
    """The model in that file, on either side. Cases get it through `with_models`."""
    import importlib
    import json

    weights, metadata = m.mx.load(path, return_metadata=True)
    config = json.loads(metadata["config"])
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    model = module.Model(module.ModelArgs.from_dict(config))
    if quantization := json.loads(metadata["quantization"]):
        m.nn.quantize(model, **quantization)
    model.load_weights(list(weights.items()))
    model.eval()
    return model


def with_models(case):
    """The source of a case that may call `read_model`."""
    return inspect.getsource(read_model) + inspect.getsource(case)


def random_tokens(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, VOCABULARY, shape).tolist()

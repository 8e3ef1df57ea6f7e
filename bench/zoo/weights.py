"""Models with random 4-bit weights and bfloat16 activations."""

import copy
import importlib
import re

import brazen
import brazen.core as mx
from brazen import nn
from brazen.utils import tree_flatten

brazen.alias_mlx()

AFFINE = {"group_size": 64, "bits": 4}
MXFP4 = {"group_size": 32, "bits": 4, "mode": "mxfp4"}


def random_codes(shape: tuple[int, ...]) -> mx.array:
    """A hash of a draw for the row and one for the column, which is quicker than a draw each."""
    rows, columns = (
        mx.random.randint(0, 1 << 31, part, mx.uint32) * 2 + 1
        for part in ((*shape[:-1], 1), shape[-1:])
    )
    product = rows * columns
    return product ^ (product >> 15)


def randomize(layer: nn.Module) -> None:
    """Give a quantized layer random codes, scaled so that activations keep their size."""
    layer.weight = random_codes(layer.weight.shape)
    if layer.mode == "mxfp4":
        layer.scales = mx.contiguous(mx.full(layer.scales.shape, 119, mx.uint8))  # 2 ** -8
    else:
        # Codes 0..15 have mean 7.5 and spread 4.6.
        scale = (layer.weight.shape[-1] * 8) ** -0.5 / 4.6
        layer.scales = mx.contiguous(mx.full(layer.scales.shape, scale, mx.bfloat16))
        layer.biases = -7.5 * layer.scales
    mx.eval(layer.parameters())


def random_model(config: dict) -> nn.Module:
    """In MLX's default format, but for gpt-oss's experts, which are published in mxfp4."""
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    mx.random.seed(0)
    model = module.Model(module.ModelArgs.from_dict(copy.deepcopy(config)))
    model.set_dtype(mx.bfloat16)

    def format_of(path: str, layer: nn.Module) -> dict | bool:
        if not hasattr(layer, "to_quantized") or layer.weight.shape[-1] % AFFINE["group_size"]:
            return False
        if getattr(model, "quant_predicate", None) and not model.quant_predicate(path, layer):
            return False
        return MXFP4 if config["model_type"] == "gpt_oss" and "experts" in path else AFFINE

    nn.quantize(model, class_predicate=format_of)
    for layer in model.modules():
        if "scales" in layer:
            randomize(layer)
        elif "weight_scale" in layer:  # BitNet's, whose codes 0, 1 and 2 stand for -1, 0 and 1.
            bits = random_codes(layer.weight.shape) >> 16
            layer.weight = (bits & ~((bits & 0x55) << 1)).astype(mx.uint8)
            layer.weight_scale = mx.array([layer.in_features**-0.5], mx.bfloat16)
    model.eval()
    mx.eval(model.parameters())
    return model


def bytes_read(model: nn.Module, config: dict) -> float:
    """Of the weights that one token reads: not other tokens' embeddings, nor unchosen experts."""
    layers = dict(model.named_modules())
    tables = [p for p, m in layers.items() if isinstance(m, nn.Embedding | nn.QuantizedEmbedding)]
    # With no output layer of its own, a model multiplies by its tokens' embeddings.
    over_tokens = [
        path
        for path, layer in layers.items()
        if "weight" in layer and layer.weight.shape[0] == config["vocab_size"]
    ]
    if set(over_tokens) <= set(tables):
        tables.remove(next(p for p in over_tokens if "per_layer" not in p))

    def share(path: str) -> float:
        if path in tables:
            return 0
        if "Switch" in type(layers[path]).__name__:
            return config["num_experts_per_tok"] / layers[path].weight.shape[0]
        if listed := re.match(r"(.*)\.experts\.\d+\.", path):
            return config["num_experts_per_tok"] / len(layers[listed[1]].experts)
        return config.get("loop_num", 1) if ".layers." in path else 1

    total = 0.0
    for name, weight in tree_flatten(model.parameters()):
        path = name.rpartition(".")[0]
        total += weight.nbytes * (share(path) if path in layers else 1)
    return total

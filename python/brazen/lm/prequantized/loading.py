"""Read a folder's quantized layers, and put them in their places in mlx-lm's model."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from mlx_lm import utils as mlx_lm_utils
from mlx_lm.models.switch_layers import SwitchLinear

import brazen.core as mx
from brazen import nn
from brazen.lm.config import text_section
from brazen.lm.errors import explaining
from brazen.lm.folders import has_all_weights
from brazen.lm.prequantized.bitsandbytes import STATE, bitsandbytes_reader
from brazen.lm.prequantized.compressed_tensors import compressed_tensors_reader, fp8_reader
from brazen.lm.prequantized.gptq import awq_reader, gptq_reader
from brazen.lm.prequantized.layers import PARTS, ExactLinear, ExactSwitchLinear, main_dtype
from brazen.lm.prequantized.matrices import NF4, Matrix, stack
from brazen.lm.prequantized.stored import Reader, StoredLayer, refuse_unless
from brazen.utils import tree_flatten, tree_unflatten

Weights = dict[str, mx.array]

READERS = {
    "gptq": gptq_reader,
    "awq": awq_reader,
    "compressed-tensors": compressed_tensors_reader,
    "fp8": fp8_reader,
    "fbgemm_fp8": fp8_reader,
    "bitsandbytes": bitsandbytes_reader,
}
# mlx-lm reads these methods without loss, and these models' classes read layouts of their own.
MLX_LM_METHODS = ("bitnet", "mxfp4", "mxfp8")
OWN_LAYOUTS = (
    *("deepseek_v41", "deepseek_v41_text", "kimi_k3", "mimo_v2_flash", "minimax_m3_vl"),
    *("mistral4", "muse_spark"),
)
# The key of `quantization` by which a saved model says that its layers are exact ones.
MARK = "exact"
SIGNS_OF_QUANTIZATION = {"qweight", "weight_packed", "weight_scale", "weight_scale_inv"}
SIGNS_OF_QUANTIZATION |= {"weight.absmax", STATE}
# For rounding activations and the KV cache, which stay in the model's dtype.
ACTIVATION_SCALES = re.compile(
    r"(input|output|activation|q|k|v|kv|prob)_(global_scale|scale|scale_ub|zero_point)"
)
EXPERT = re.compile(r"\.experts\.\d+\.")
# Latent attention multiplies by the transpose of half of this, across its groups.
ABSORBED = ".kv_b_proj"
_CORNERS = np.arange(4).reshape(2, 2)


def _settings(config: dict[str, Any]) -> Any:
    return config.get("quantization_config") or text_section(config).get("quantization_config")


def is_prequantized(config: dict[str, Any], weights: Weights) -> bool:
    """Whether the model is for `load_weights`, which may refuse it, and not for mlx-lm's loader."""
    if saved := config.get("quantization"):
        return isinstance(saved, dict) and bool(saved.get(MARK))
    settings = _settings(config)
    if not settings or any(
        c.get("model_type") in OWN_LAYOUTS for c in (config, text_section(config))
    ):
        return False
    if not isinstance(settings, dict):
        raise ValueError(f"quantization_config should be a JSON object, but is {settings!r:.60}.")
    if (method := settings.get("quant_method")) in tuple(READERS):
        return True
    is_packed = any(not mx.issubdtype(tensor.dtype, mx.floating) for tensor in weights.values())
    return is_packed and method not in MLX_LM_METHODS


def _reader(settings: dict[str, Any]) -> Reader:
    with explaining("Cannot follow quantization_config"):
        refuse_unless({"quant_method": settings["quant_method"] or "none"}, "quant_method", READERS)
        return READERS[settings["quant_method"].lower()](settings)


def _stored_types(files: list[Path]) -> dict[str, str]:
    types: dict[str, str] = {}
    for path in files:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            types |= {name: file.get_slice(name).get_dtype() for name in names}
    return types


def refuse_misread_bytes(model: nn.Module, config: dict[str, Any], files: list[Path]) -> None:
    """Small floats load as bytes, which mlx-lm takes for numbers, or with scales for E4M3."""
    if not config.get("quantization") and _settings(config):
        for name, kind in _stored_types(files).items():
            if name.endswith("weight") and kind.startswith(("F6", "F8_E5M2", "F8_E4M3FNUZ")):
                raise ValueError(f"The tensor '{name}' is {kind}, which is not supported.")
    for path, layer in model.named_modules():
        is_bytes = isinstance(weight := layer.get("weight"), mx.array) and weight.dtype == mx.uint8
        if is_bytes and not any("scale" in key for key in layer):
            raise ValueError(
                f"The tensor '{path}.weight' holds bytes or small floats, and config.json does not "
                "say how to read them."
            )


def _read_layers(
    read: Reader, weights: Weights, types: dict[str, str], is_whole: bool
) -> tuple[dict[str, Matrix], Weights]:
    """The quantized matrices by their layers' names, and the other tensors."""
    layers: dict[str, StoredLayer] = defaultdict(lambda: StoredLayer({}, {}))
    rest = {}
    for name, tensor in weights.items():
        path, _, key = name.rpartition(".")
        if ".weight." in name:  # bitsandbytes names its tensors as parts of the weight.
            path = name.rpartition(".weight.")[0]
            key = name[len(path) + 1 :]
        if key == "bias" or not path:
            rest[name] = tensor
        elif not ACTIVATION_SCALES.fullmatch(key):
            layers[path].tensors[key], layers[path].types[key] = tensor, types[name]
    matrices = {}
    for path, layer in layers.items():
        if not layer.tensors.keys() & SIGNS_OF_QUANTIZATION:
            rest |= {f"{path}.{key}": tensor for key, tensor in layer.tensors.items()}
            continue
        with explaining(f"Cannot read the layer '{path}'"):
            try:
                matrices[path] = read(layer)
            except KeyError:
                if is_whole:  # Or else it is in the files of another stage of a pipeline.
                    raise
                continue
            if layer.tensors:
                raise ValueError(f"Its tensor {min(layer.tensors)} is not supported.")
    for name in rest:
        if is_whole and types[name].startswith(("F4", "F6", "F8")):
            raise ValueError(f"The tensor '{name}' is {types[name]}, and has no weight_scale.")
    return matrices, rest


def _has_float16_scales(matrices: dict[str, Matrix], weights: Weights) -> bool:
    scales = [weights.get(f"{path}.scales") for path in matrices]
    return bool(scales) and all(each is not None and each.dtype == mx.float16 for each in scales)


def _sanitize(model: nn.Module, weights: Weights) -> Weights:
    return model.sanitize(weights) if hasattr(model, "sanitize") else weights


def _rename(model: nn.Module, matrices: dict[str, Matrix], rest: Weights) -> Weights:
    """All the tensors, under the model's own names and with its experts stacked.

    A class's `sanitize` knows those names, but only for dense weights. So it is given a stand-in
    for each matrix, whose complex dtype marks whatever is made from it. An expert's is tiny, and
    holds its number.
    """
    sources = list(matrices.values())
    stand_ins = {
        f"{path}.weight": mx.array((4 * number + _CORNERS).astype(np.complex64))
        if EXPERT.search(path)
        else mx.full(matrix.shape, float("nan"), mx.complex64)
        for number, (path, matrix) in enumerate(matrices.items())
    }
    by_identity = dict(zip(map(id, stand_ins.values()), sources, strict=True))
    weights = {}
    for name, tensor in _sanitize(model, rest | stand_ins).items():
        if tensor.dtype != mx.complex64:
            weights[name] = tensor
            continue
        matrix = by_identity.get(id(tensor))
        if matrix is None and tensor.shape[1:] == _CORNERS.shape:
            numbers = (np.array(tensor).real - _CORNERS) / 4
            if (numbers == numbers[:, :1, :1].round()).all():
                with explaining(f"Cannot read the layer '{name.removesuffix('.weight')}'"):
                    matrix = stack([sources[int(number)] for number in numbers[:, 0, 0]])
        if matrix is None or not name.endswith(".weight"):
            raise ValueError(
                f"The model's class computes '{name}' from quantized weights, which is not "
                "supported. Use a checkpoint that is not quantized."
            )
        weights |= {name.removesuffix("weight") + key: t for key, t in matrix.tensors().items()}
    return weights


def _form(path: str, shape: tuple[int, ...], weights: Weights) -> dict[str, Any]:
    dense = nn.Module()
    dense.weight = mx.zeros(shape)
    form = mlx_lm_utils.infer_quant_config(path, dense, weights)
    rows, columns = shape[:-1], shape[-1]
    expected = {
        "weight": (*rows, columns * form["bits"] / 32),
        "scales": (*rows, columns / form["group_size"]),
    }
    if any(tuple(weights[f"{path}.{key}"].shape) != each for key, each in expected.items()):
        raise ValueError(
            f"The layer '{path}' does not have the shape {shape} that the model needs."
        )
    return form


def _dense(matrix: Matrix, dtype: mx.Dtype) -> mx.array:
    if matrix.scales.size == 0:
        return mx.dequantize(matrix.weight, dtype=dtype, **NF4)
    form = _form("", matrix.shape, {f".{key}": t for key, t in matrix.tensors().items()})
    return ExactLinear(matrix.tensors(), form, dtype).dequantized().astype(dtype)


def _with_blocks(path: str, module: nn.Module, weights: Weights, form: dict[str, Any]) -> nn.Module:
    if not hasattr(module, "to_quantized"):
        raise ValueError(f"'{path}' is a {type(module).__name__}, which cannot be quantized so.")
    layer = module.to_quantized(**form)
    if layer.weight.shape != weights[f"{path}.weight"].shape:
        raise ValueError(
            f"The layer '{path}' does not have the shape {tuple(module.weight.shape)} that the "
            "model needs."
        )
    return layer


def _place_layers(
    model: nn.Module, weights: Weights, dtype: mx.Dtype, stated: dict[str, Any]
) -> list[dict[str, Any]]:
    """Replace the modules whose `weights` are quantized, and give their formats.

    Shapes do not tell the modes with blocks apart, so those are `stated` for each path.
    """
    layers, forms = [], []
    for path, module in tree_flatten(model.leaf_modules(), is_leaf=nn.Module.is_module):
        if f"{path}.scales" not in weights or "weight" not in module:
            continue
        if weights[f"{path}.scales"].size == 0 and path in stated:
            layers.append((path, _with_blocks(path, module, weights, stated[path])))
            continue
        forms.append(form := _form(path, tuple(module.weight.shape), weights))
        parts = {key: weights[f"{path}.{key}"] for key in PARTS if f"{path}.{key}" in weights}
        if "bias" in module:
            parts["bias"] = module.bias
        elif (bias := weights.pop(f"{path}.bias", None)) is not None and bias.any():
            # AutoGPTQ gives every layer a bias, which is zero unless training has moved it.
            weights[f"{path}.bias"], parts["bias"] = bias, mx.zeros(module.weight.shape[:-1])
        if kind := {nn.Linear: ExactLinear, SwitchLinear: ExactSwitchLinear}.get(type(module)):
            layer = kind(parts, form, dtype)
            weights |= {f"{path}.{key}": layer[key] for key in layer.keys() & PARTS}
        elif hasattr(module, "to_quantized") and not parts.keys() & {"factors", "input_order"}:
            layer = module.to_quantized(**form)
        else:
            raise ValueError(
                f"'{path}' is a {type(module).__name__}, which cannot be quantized so."
            )
        layers.append((path, layer))
    if layers:
        model.update_modules(tree_unflatten(layers))
    return forms


def load_weights(
    model: nn.Module, config: dict[str, Any], weights: Weights, files: list[Path], strict: bool
) -> None:
    """Give `model` the `weights` of `files`, and make `config` describe the result."""
    stated = config.get("quantization") or {}
    if is_saved := bool(stated):
        dtype = main_dtype(weights)
        weights = _sanitize(model, weights)
    else:
        read = _reader(_settings(config))
        is_whole = bool(files) and has_all_weights(files[0].parent)
        matrices, rest = _read_layers(read, weights, _stored_types(files), strict or is_whole)
        dtype = main_dtype(rest)
        if dtype == mx.bfloat16 and _has_float16_scales(matrices, weights):
            # A product is fast only if its input has the dtype of its scales.
            rest = {n: t.astype(mx.float16) if t.dtype == dtype else t for n, t in rest.items()}
            dtype = mx.float16
        for path in [path for path in matrices if path.endswith(ABSORBED)]:
            rest[f"{path}.weight"] = _dense(matrices.pop(path), dtype)
        weights = _rename(model, matrices, rest)
        empty = [name for name, t in weights.items() if name.endswith(".scales") and t.size == 0]
        weights |= {name: weights[name].astype(dtype) for name in empty}
        stated = {name.removesuffix(".scales"): dict(NF4) for name in empty}
    forms = _place_layers(model, weights, dtype, stated)
    model.eval().load_weights(list(weights.items()), strict=strict)
    if not is_saved:
        text_section(config).pop("quantization_config", None)
        config.pop("quantization_config", None)
        if forms:
            config["quantization"] = config["quantization_config"] = forms[0] | {MARK: True}
        elif stated:
            config["quantization"] = config["quantization_config"] = NF4 | stated

"""compressed-tensors and FP8: `weight` or `weight_packed`, with `weight_scale` beside it."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.lm.prequantized import codes
from brazen.lm.prequantized.matrices import Matrix, block_length, fp8, integers, require, sides
from brazen.lm.prequantized.stored import Reader, StoredLayer, refuse_unless

FORMATS = (
    *("pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)
_INDICES = (mx.int64, mx.int32)


@dataclasses.dataclass(frozen=True)
class Schemes:
    """What the configuration allows. A layer's own tensors tell which of these it has."""

    heights: set[int]
    widths: set[int]
    bits: set[int] = dataclasses.field(default_factory=set)
    may_be_symmetric: bool = True


def _scales(
    layer: StoredLayer, shape: tuple[int, int], schemes: Schemes
) -> tuple[mx.array, tuple[int, int]]:
    """The scales as a matrix, and the shape of the block that each covers."""
    name = "weight_scale_inv" if "weight_scale_inv" in layer.tensors else "weight_scale"
    scales = layer.tensors.pop(name)
    if layer.types[name] not in ("F32", "F16", "BF16", "U8", "F8_E8M0"):
        raise ValueError(f"A {name} of type {layer.types[name]} is not supported.")
    scales = scales.reshape(-1, 1) if scales.ndim < 2 else scales
    down, across = sides(name, scales)
    height = block_length(shape[0], down, schemes.heights)
    return scales, (height, block_length(shape[1], across, schemes.widths))


def _read_fp8(schemes: Schemes, layer: StoredLayer) -> Matrix:
    values = layer.tensors.pop("weight")
    if layer.types["weight"] != "F8_E4M3":
        raise ValueError(f"A weight of type {layer.types['weight']} with a scale is not supported.")
    return fp8(values, *_scales(layer, sides("weight", values), schemes))


def _read_fp4(layer: StoredLayer) -> Matrix:
    values, scales = layer.tensors.pop("weight_packed"), layer.tensors.pop("weight_scale")
    rows, width = sides("weight_packed", values)
    kind = layer.types["weight_scale"]
    if kind not in ("F8_E4M3", "U8", "F8_E8M0"):
        raise ValueError(f"FP4 with a weight_scale of type {kind} is not supported.")
    group = 16 if kind == "F8_E4M3" else 32
    if 2 * width % group:
        raise ValueError(f"Its width of {2 * width} is not a multiple of {group}.")
    require("weight_scale", scales, (rows, 2 * width // group), mx.uint8)
    factors = None
    if kind == "F8_E4M3":
        divisor = require("weight_global_scale", layer.tensors.pop("weight_global_scale"), (1,))
        factors = 1 / divisor.astype(mx.float32).reshape(1, 1)
    return Matrix((rows, 2 * width), values.view(mx.uint32), scales, factors=factors)


def _read_integers(schemes: Schemes, layer: StoredLayer) -> Matrix:
    tensors = layer.tensors
    if is_packed := "weight_packed" in tensors:
        words = tensors.pop("weight_packed")
        rows, width = sides("weight_packed", words)
        require("weight_packed", words, (rows, width), mx.int32)
        columns = int(require("weight_shape", tensors.pop("weight_shape"), (2,), *_INDICES)[1])
        if not (bits := next((each for each in schemes.bits if each * columns == 32 * width), 0)):
            raise ValueError(
                f"Its {width} words in a row do not hold {columns} weights of num_bits = "
                f"{sorted(schemes.bits)}."
            )
    else:
        values, bits = tensors.pop("weight"), 8
        rows, columns = sides("weight", values)
        words = values.view(mx.uint8) ^ 128
    scales, (height, group_size) = _scales(layer, (rows, columns), schemes)
    require("weight_scale", scales, scales.shape)

    zeros = tensors.pop("weight_zero_point", None)
    if zeros is None and not schemes.may_be_symmetric:
        raise ValueError("symmetric = false needs a weight_zero_point, and it has none.")
    if zeros is not None and is_packed and zeros.dtype == mx.int32:
        require(
            "weight_zero_point", zeros, (math.ceil(rows * bits / 32), scales.shape[1]), mx.int32
        )
        zeros = codes.unpack(zeros.T, bits)[:, :rows].T
    elif zeros is not None:
        zeros = zeros.reshape(-1, 1) if zeros.ndim < 2 else zeros
        require("weight_zero_point", zeros, scales.shape, mx.int8)
        zeros = mx.repeat(zeros.astype(mx.int32) + 2 ** (bits - 1), height, axis=0)[:rows]

    groups = np.arange(columns) // group_size
    if "weight_g_idx" in tensors:
        stated = np.array(
            require("weight_g_idx", tensors.pop("weight_g_idx"), (columns,), *_INDICES)
        )
        groups = groups if (stated == -1).all() else stated
    return integers(words, bits, mx.repeat(scales, height, axis=0)[:rows], zeros, groups)


def _read(schemes: Schemes, layer: StoredLayer) -> Matrix:
    if layer.types.get("weight_packed") == "U8":
        return _read_fp4(layer)
    if "weight_packed" in layer.tensors or layer.types["weight"] == "I8":
        return _read_integers(schemes, layer)
    return _read_fp8(schemes, layer)


def compressed_tensors_reader(settings: dict[str, Any]) -> Reader:
    for key in ("transform_config", "moe_sparsity_config"):
        refuse_unless(settings, key)
    sparsity = (settings.get("sparsity_config") or {}).get("format")
    refuse_unless({"sparsity_config.format": sparsity}, "sparsity_config.format", ["dense"])
    groups = list((settings.get("config_groups") or {}).values())
    for each in (settings, *groups):
        refuse_unless(each, "format", (*FORMATS, "dense"))
    weights = [group["weights"] for group in groups if group.get("weights")]
    for each in weights:
        refuse_unless(each, "type", ["int", "float"])
        refuse_unless(each, "strategy", ["tensor", "channel", "group", "block", "tensor_group"])
        refuse_unless(each, "num_bits", (4, 8) if each.get("type") == "float" else range(2, 9))
        refuse_unless(each, "dynamic")
        refuse_unless(each, "sub_block_structure")
    blocks = [each.get("block_structure") or (1, each.get("group_size") or -1) for each in weights]
    schemes = Schemes(
        {height for height, _ in blocks},
        {width for _, width in blocks},
        {each.get("num_bits", 8) for each in weights if each.get("type") != "float"},
        any(each.get("symmetric", True) for each in weights),
    )
    return functools.partial(_read, schemes)


def fp8_reader(settings: dict[str, Any]) -> Reader:
    refuse_unless(settings, "fmt", ["e4m3"])
    refuse_unless(settings, "scale_fmt", ["float", "ue8m0"])
    # GPTQModel's, whose scales divide.
    refuse_unless(settings, "weight_scale_semantics")
    height, width = settings.get("weight_block_size") or (-1, -1)
    return functools.partial(_read_fp8, Schemes({height}, {width}))

"""GPTQ and AWQ: `qweight`, `qzeros` and `scales`, each with the inputs along its first axis."""

import functools
import math
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.lm.prequantized import codes
from brazen.lm.prequantized.matrices import Matrix, block_length, integers, require, sides
from brazen.lm.prequantized.stored import Reader, StoredLayer, refuse_unless

FORMATS = ("gptq", "gptq_v2", "gptq_p")
# The widths of the planes into which gptq_p cuts each run of 32 codes, from the lowest bits up.
PLANES = {3: (2, 1), 5: (4, 1), 6: (4, 2), 7: (4, 2, 1)}
# Where in its word AWQ puts each of eight outputs.
AWQ_PLACES = (0, 4, 1, 5, 2, 6, 3, 7)


def _group_sizes(settings: dict[str, Any]) -> set[int]:
    """Refuse what neither method can follow, and give the group sizes that layers may have."""
    for key in ("rotation", "adapter", "is_marlin_format"):
        refuse_unless(settings, key)
    refuse_unless(settings.get("meta") or {}, "rotation")
    refuse_unless(settings, "pack_dtype", ["int32"])
    overrides = [each for each in (settings.get("dynamic") or {}).values() if each]
    for each in overrides:
        for key in ("format", "checkpoint_format", "adapter"):
            refuse_unless(each, key)
    return {settings.get("group_size", 128), *(each.get("group_size", -1) for each in overrides)}


def _from_planes(words: mx.array, bits: int) -> mx.array:
    runs = mx.unflatten(words, -1, (-1, bits))
    values, start = mx.array(0, mx.uint8), 0
    for width in PLANES[bits]:
        values = values | (codes.unpack(runs[..., start : start + width], width) << start)
        start += width
    return codes.pack(values.flatten(-2), bits)


def _zeros_of_version_1(words: mx.array, bits: int) -> mx.array:
    """It stores each zero less one, and a zero of 0 borrows from the next in its word."""
    if 32 % bits:
        return (codes.unpack(words, bits) + 1) & (2**bits - 1)
    ones = mx.array(0xFFFFFFFF // (2**bits - 1), mx.uint32)
    return codes.unpack(words.view(mx.uint32) + ones, bits)


def _read_gptq(form: str, widths: set[int], sizes: set[int], layer: StoredLayer) -> Matrix:
    words, zeros, scales = (layer.tensors.pop(key) for key in ("qweight", "qzeros", "scales"))
    height, rows = sides("qweight", words)
    count, zero_words = sides("qzeros", zeros)
    fitting = [bits for bits in widths if math.ceil(rows * bits / 32) == zero_words]
    if len(fitting) != 1 or height * 32 % fitting[0]:
        raise ValueError(
            f"The shapes of its qweight and qzeros do not fit bits = {sorted(widths)}."
        )
    bits, columns = fitting[0], height * 32 // fitting[0]
    words = require("qweight", words, (height, rows), mx.int32).T
    require("qzeros", zeros, (count, zero_words), mx.int32)
    require("scales", scales, (count, rows))
    if form == "gptq_p" and bits in PLANES:
        words, zeros = _from_planes(words, bits), _from_planes(zeros, bits)
    elif bits in (5, 6, 7):
        raise ValueError(f"bits = {bits} is supported only with checkpoint_format = gptq_p.")
    zeros = _zeros_of_version_1(zeros, bits) if form == "gptq" else codes.unpack(zeros, bits)
    if "g_idx" in layer.tensors:
        groups = np.array(require("g_idx", layer.tensors.pop("g_idx"), (columns,), mx.int32))
    else:
        groups = np.arange(columns) // block_length(columns, count, sizes)
    return integers(words, bits, scales.T, zeros[:, :rows].T, groups)


def gptq_reader(settings: dict[str, Any]) -> Reader:
    for key in ("checkpoint_format", "format"):
        refuse_unless(settings, key, FORMATS)
    forms = {settings[key].lower() for key in ("checkpoint_format", "format") if settings.get(key)}
    if len(forms) > 1:
        raise ValueError(f"checkpoint_format and format disagree: {sorted(forms)}.")
    sizes = _group_sizes(settings)
    layers = [settings, *(settings.get("dynamic") or {}).values()]
    widths = {each.get("bits", settings["bits"]) for each in layers if each}
    for bits in widths:
        refuse_unless({"bits": bits or "0"}, "bits", range(2, 9))
    read = functools.partial(_read_gptq, forms.pop() if forms else "gptq", widths, sizes)

    def read_layer(layer: StoredLayer) -> Matrix:
        is_shuffled = settings.get("desc_act") and not settings.get("static_groups")
        if is_shuffled and "g_idx" not in layer.tensors and len(layer.tensors["scales"]) > 1:
            raise ValueError("desc_act = true needs a g_idx, and it has none.")
        return read(layer)

    return read_layer


def _awq_codes(words: mx.array) -> mx.array:
    by_word = mx.unflatten(codes.unpack(words, 4), -1, (-1, 8))
    return mx.take(by_word.transpose(1, 2, 0), mx.array(AWQ_PLACES), axis=1).flatten(0, 1)


def _read_awq(sizes: set[int], has_zeros: bool, layer: StoredLayer) -> Matrix:
    words, scales = layer.tensors.pop("qweight"), layer.tensors.pop("scales")
    (columns, width), (count, _) = sides("qweight", words), sides("scales", scales)
    require("qweight", words, (columns, width), mx.int32)
    require("scales", scales, (count, 8 * width))
    zeros = None
    if has_zeros or "qzeros" in layer.tensors:
        zeros = _awq_codes(require("qzeros", layer.tensors.pop("qzeros"), (count, width), mx.int32))
    groups = np.arange(columns) // block_length(columns, count, sizes)
    return integers(codes.pack(_awq_codes(words), 4), 4, scales.T, zeros, groups)


def awq_reader(settings: dict[str, Any]) -> Reader:
    refuse_unless(settings, "bits", [4])
    for key in ("version", "format", "checkpoint_format"):
        refuse_unless(settings, key, ["gemm"])
    if str(settings.get("backend")).lower() == "llm-awq":
        refuse_unless(settings, "backend")
    return functools.partial(_read_awq, _group_sizes(settings), settings.get("zero_point", True))

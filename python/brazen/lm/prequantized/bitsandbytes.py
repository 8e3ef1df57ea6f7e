"""bitsandbytes' NF4: a flat `weight` of codes, beside its scales and a description in JSON."""

import functools
import json
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.lm.prequantized.matrices import NF4, Matrix, require
from brazen.lm.prequantized.stored import Reader, StoredLayer, refuse_unless

STATE = "weight.quant_state.bitsandbytes__nf4"
BLOCK = 64


def _blocks(stream: mx.array, scales: mx.array) -> mx.array:
    """A row for each block of the mode. A byte of `stream` has its first code on top."""
    runs = stream.reshape(-1, 2, 8)
    early, late = runs[:, 0], runs[:, 1]
    nibbles = mx.stack([early >> 4 | late & 0xF0, early & 15 | late << 4], axis=-1)
    return mx.concatenate([scales[:, None].view(mx.uint8), nibbles.reshape(-1, BLOCK // 2)], axis=1)


@functools.cache
def _levels() -> np.ndarray:
    stream = np.resize(np.arange(0x01, 0x100, 0x22, dtype=np.uint8), BLOCK // 2)
    return np.array(mx.dequantize(_blocks(mx.array(stream), mx.ones(1)), **NF4))[0, :16]


def _length(state: dict[str, Any], key: str) -> int:
    if type(length := state[key]) is not int or not 0 < length < 2**31:
        raise ValueError(f"{key} = {json.dumps(length):.80} is not a length.")
    return length


def _take(layer: StoredLayer, key: str, count: int, dtype: mx.Dtype = mx.float32) -> np.ndarray:
    return np.array(require(key, layer.tensors.pop(key), (count,), dtype))


def _scales(layer: StoredLayer, state: dict[str, Any], count: int) -> np.ndarray:
    if "nested_offset" not in state and "weight.nested_absmax" not in layer.tensors:
        return _take(layer, "weight.absmax", count)
    refuse_unless(state, "nested_dtype", ["float32"])
    length, offset = _length(state, "nested_blocksize"), state["nested_offset"]
    if type(offset) not in (int, float):
        raise ValueError(f"nested_offset = {json.dumps(offset):.80} is not a number.")
    codes = _take(layer, "weight.absmax", count, mx.uint8)
    table = _take(layer, "weight.nested_quant_map", 256)
    outer = _take(layer, "weight.nested_absmax", -(-count // length))
    # bitsandbytes rounds the product to float32 and then the sum, which a fused kernel might not.
    return table[codes] * outer[np.arange(count) // length] + np.float32(offset)


def _read(layer: StoredLayer) -> Matrix:
    if other := [key for key in layer.tensors if ".quant_state." in key and key != STATE]:
        raise ValueError(f"Its tensor {other[0]} is not supported.")
    state = json.loads(_take(layer, STATE, layer.tensors[STATE].size, mx.uint8).tobytes())
    if not isinstance(state, dict) or np.ndim(state["shape"]) != 1 or len(state["shape"]) != 2:
        raise ValueError(f"{STATE} does not describe a matrix.")
    refuse_unless(state, "quant_type", ["nf4"])
    rows, columns = (_length({"shape": side}, "shape") for side in state["shape"])
    length = _length(state, "blocksize")
    for name, value in (("blocksize", length), ("width", columns)):
        if value % BLOCK:
            raise ValueError(f"Its {name} is {value}, and only multiples of {BLOCK} are supported.")
    if not np.array_equal(_take(layer, "weight.quant_map", 16), _levels()):
        raise ValueError("Its weight.quant_map does not hold the levels of NF4.")

    # bnb_4bit_quant_storage may give the bytes any dtype.
    stream, size = layer.tensors.pop("weight"), rows * columns
    require("weight", stream, (size // 2 // stream.itemsize, 1), stream.dtype)
    # The blocks run on from one row to the next.
    scales = _scales(layer, state, -(-size // length))[np.arange(0, size, BLOCK) // length]
    weight = _blocks(stream.view(mx.uint8), mx.array(scales)).reshape(rows, -1)
    return Matrix((rows, columns), weight, mx.zeros((0, columns // BLOCK)))


def bitsandbytes_reader(settings: dict[str, Any]) -> Reader:
    """The list of skipped modules is not needed, since a layer's own tensors show what it is."""
    for key in ("load_in_8bit", "_load_in_8bit"):
        refuse_unless(settings, key)
    refuse_unless(settings, "bnb_4bit_quant_type", ["nf4"])
    return _read

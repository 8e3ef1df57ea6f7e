"""A quantized matrix in one of Brazen's modes, and the exact mappings that lead to one."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.lm.prequantized import codes

AFFINE_GROUPS = (128, 64, 32)
FP8_GROUP = 32
# The one mode here whose blocks hold their own scales, so that its `scales` are empty.
NF4: dict[str, Any] = {"group_size": 64, "bits": 4, "mode": "nf4"}
# Each block of rows reads its own copy of the input, which a thinner block would not repay.
FEWEST_BLOCK_ROWS = 16
# Biased exponents that keep a product far from float32's limits. The factors take the rest.
EXPONENTS = (64, 190)


@dataclasses.dataclass(frozen=True)
class Matrix:
    """`dequantize(weight, scales, biases) * factors`, whose columns meet `x[input_order]`."""

    shape: tuple[int, ...]
    weight: mx.array
    scales: mx.array
    biases: mx.array | None = None
    factors: mx.array | None = None
    """float32, with an entry for each of the equal blocks into which it divides the matrix."""
    input_order: mx.array | None = None

    def tensors(self) -> dict[str, mx.array]:
        return {key: value for key, value in vars(self).items() if isinstance(value, mx.array)}


def require(name: str, tensor: mx.array, shape: Sequence[int], *dtypes: mx.Dtype) -> mx.array:
    """`tensor`, if it has this shape and one of these dtypes, or else any float one."""
    fits = tensor.dtype in dtypes if dtypes else mx.issubdtype(tensor.dtype, mx.floating)
    if not fits or tuple(tensor.shape) != tuple(shape):
        raise ValueError(
            f"{name} is {tensor.dtype} of shape {tuple(tensor.shape)}, and should be "
            f"{dtypes[0] if dtypes else 'floats'} of shape {tuple(shape)}."
        )
    return tensor


def sides(name: str, tensor: mx.array) -> tuple[int, int]:
    if tensor.ndim != 2 or not tensor.size:
        raise ValueError(f"{name} should be a matrix, but has shape {tuple(tensor.shape)}.")
    return tensor.shape[0], tensor.shape[1]


def block_length(length: int, count: int, stated: Collection[int]) -> int:
    """The one of the `stated` lengths that cuts an axis into `count` blocks, the last one short."""
    if count in (1, length):
        return length // count
    fitting = {each for each in stated if each > 0 and math.ceil(length / each) == count}
    if len(fitting) != 1:
        raise ValueError(
            f"It has {count} scales along an axis of {length}, where the configuration's groups "
            f"or blocks have a length of {sorted(stated)}."
        )
    return fitting.pop()


def integers(
    words: mx.array, bits: int, scales: mx.array, zeros: mx.array | None, groups: np.ndarray
) -> Matrix:
    """`scales * (codes - zeros)`, where `groups` gives each column's group.

    Without `zeros`, the middle code stands for zero.
    """
    if groups.min() < 0 or groups.max() >= scales.shape[1]:
        raise ValueError(f"Its g_idx names groups outside the {scales.shape[1]} that have scales.")
    order = np.argsort(groups, kind="stable")
    in_order = groups[order]
    starts = np.flatnonzero(np.diff(in_order)) + 1
    common = math.gcd(len(groups), *starts.tolist())
    if not (size := next((each for each in AFFINE_GROUPS if common % each == 0), 0)):
        raise ValueError(
            f"Its group_size and width have a common divisor of {common}, and only multiples of "
            f"{AFFINE_GROUPS[-1]} are supported."
        )
    input_order = None if np.array_equal(groups, in_order) else mx.array(order.astype(np.int32))
    if input_order is not None or bits == 7:  # No mode has 7 bits.
        columns = mx.take(codes.unpack(words, bits), mx.array(order), axis=1)
        words = codes.pack(columns, 8 if bits == 7 else bits)

    owners, middle = mx.array(in_order[::size]), 2 ** (bits - 1)
    scales = mx.take(scales, owners, axis=1)
    if zeros is None or (zeros == middle).all():
        biases = scales * -middle
    else:  # 16 bits would not hold these products.
        scales = scales.astype(mx.float32)
        biases = -scales * mx.take(zeros, owners, axis=1)
    shape = (len(words), len(groups))
    return Matrix(shape, mx.contiguous(words.view(mx.uint32)), scales, biases, None, input_order)


def fp8(values: mx.array, scales: mx.array, block: tuple[int, int]) -> Matrix:
    """E4M3 `values` with a scale for each block, which is a float or an E8M0 byte.

    mxfp8 takes a power of two from each scale, and what is left of it becomes a factor.
    """
    rows, columns = values.shape
    height, width = math.gcd(rows, block[0]), math.gcd(columns, block[1])
    if width % FP8_GROUP:
        raise ValueError(
            f"Its blocks and its width have a common divisor of {width}, and only multiples of "
            f"{FP8_GROUP} are supported."
        )
    scales = scales[mx.arange(0, rows, height) // block[0]]
    scales = scales[:, mx.arange(0, columns, width) // block[1]]
    exponents, factors = scales, None
    if scales.dtype != mx.uint8:
        scales = scales.astype(mx.float32)
        exponents = mx.clip((mx.abs(scales).view(mx.uint32) + 0x7FFFFF) >> 23, *EXPONENTS)
        factors = scales / (exponents << 23).view(mx.float32)
        if (factors == 1).all():
            factors = None
        elif width < columns and height < FEWEST_BLOCK_ROWS:
            raise ValueError(
                f"FP8 with a float scale for each block of {height} by {width} is not supported."
            )
    exponents = mx.repeat(exponents.astype(mx.uint8), width // FP8_GROUP, axis=1)
    exponents = mx.repeat(exponents, height, axis=0)
    return Matrix((rows, columns), values.view(mx.uint32), exponents, factors=factors)


def stack(experts: Sequence[Matrix]) -> Matrix:
    """The experts of one layer as one matrix with a leading axis."""
    tensors = [expert.tensors() for expert in experts]
    shape = experts[0].shape
    stacked = {}
    for key in {key for each in tensors for key in each}:
        present = [each[key] for each in tensors if key in each]
        is_mixed = len(present) < len(experts) and key == "biases"
        if is_mixed or len({tuple(each.shape) for each in present}) > 1:
            raise ValueError("Its experts are not all in one format.")
        neutral = mx.arange(shape[1]) if key == "input_order" else mx.ones_like(present[0])
        stacked[key] = mx.stack([each.get(key, neutral) for each in tensors])
    return Matrix((len(experts), *shape), **stacked)

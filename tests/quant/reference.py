"""Random packed weights with their values worked out in NumPy, and the error a product may have."""

import contextlib
import re
from dataclasses import dataclass

import gguf
import numpy as np

import brazen.core as mx


@dataclass(frozen=True)
class Format:
    mode: str
    group_size: int
    bits: int

    def __str__(self):
        return f"affine{self.bits}g{self.group_size}" if self.mode == "affine" else self.mode

    @property
    def arguments(self):
        return {"mode": self.mode, "group_size": self.group_size, "bits": self.bits}


# For each GGUF type: where its float16 fields start, and the most that one is multiplied by.
HALF_FIELDS = {
    "q4_0": {0: 8},
    "q4_1": {0: 15, 2: 1},
    "q5_0": {0: 16},
    "q5_1": {0: 31, 2: 1},
    "q8_0": {0: 128},
    "q2_k": {80: 15 * 3, 82: 15},
    "q3_k": {108: 32 * 4},
    "q4_k": {0: 63 * 15, 2: 63},
    "q5_k": {0: 63 * 31, 2: 63},
    "q6_k": {208: 128 * 32},
    "iq4_nl": {0: 127},
    "iq4_xs": {0: 32 * 127},
    "iq1_s": {0: 17},
    "iq1_m": {},  # Its scale is in four pieces.
    "iq2_xxs": {0: 167},
    "iq2_xs": {0: 167},
    "iq2_s": {0: 167},
    "iq3_xxs": {0: 481},
    "iq3_s": {0: 465},
    "tq1_0": {52: 1},
    "tq2_0": {64: 2},
}


def gguf_type(mode):
    return gguf.GGMLQuantizationType[mode.upper()]


AFFINE = [Format("affine", size, bits) for bits in (1, 2, 3, 4, 5, 6, 8) for size in (32, 64, 128)]
FLOAT_MODES = [Format("mxfp4", 32, 4), Format("mxfp8", 32, 8), Format("nvfp4", 16, 4)]
MLX_FORMATS = AFFINE + FLOAT_MODES
GGUF_FORMATS = [
    Format(mode, gguf.GGML_QUANT_SIZES[gguf_type(mode)][0], int(re.search(r"\d", mode)[0]))
    for mode in HALF_FIELDS
]
NAMED = {str(format): format for format in MLX_FORMATS + GGUF_FORMATS}
# The modes that `quantize` refuses.
WITHOUT_ENCODER = {mode for mode in HALF_FIELDS if mode.startswith(("iq1", "iq2", "iq3", "tq"))}
ENCODABLE = [format for format in NAMED.values() if format.mode not in WITHOUT_ENCODER]
# One of those stands for the rest, which test_small_types.py takes in turn.
FORMATS = [*ENCODABLE, NAMED["iq2_xs"]]
# One of each kind, for what does not depend on the layout of a group.
KINDS = [NAMED[name] for name in ("affine4g64", "affine3g32", "nvfp4", "q8_0", "q4_k")]
NF4 = Format("nf4", 64, 4)

# Half a unit in the last place.
ROUNDING = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8, "float64": 2.0**-53}

E2M1 = np.array([sign * size for sign in (1, -1) for size in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)])
_E4M3_SIZES = [step * 2.0**-9 for step in range(8)] + [
    (1 + step / 8) * 2.0**power for power in range(-6, 9) for step in range(8)
]
_E4M3_SIZES[-1] = np.nan
E4M3 = np.array([sign * size for sign in (1, -1) for size in _E4M3_SIZES])
# bitsandbytes' table, as the bits of its floats.
NF4_LEVELS = np.array(
    [
        *(0xBF800000, 0xBF3239B1, 0xBF066B30, 0xBECA32A0),
        *(0xBE91A24D, 0xBE3D353F, 0xBDBA7871, 0x0),
        *(0x3DA2FAFF, 0x3E24CAE3, 0x3E7C04DD, 0x3EAD033A),
        *(0x3EE1A4B8, 0x3F1007AB, 0x3F3913B3, 0x3F800000),
    ],
    np.uint32,
).view(np.float32)


def to_numpy(a):
    return np.array(a if a.dtype == mx.float64 else a.astype(mx.float32)).astype(np.float64)


def to_array(values, dtype="float32"):
    dtype = getattr(mx, dtype)
    return mx.array(np.asarray(values, np.float64), dtype=mx.float64).astype(dtype)


def codes_in(stream, bits):
    """The codes of rows of bytes, each a little-endian bit stream."""
    digits = np.unpackbits(stream, axis=-1, bitorder="little")
    return digits.reshape(*stream.shape[:-1], stream.shape[-1] * 8 // bits, bits) @ (
        1 << np.arange(bits)
    )


def gguf_values(blocks, mode):
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(np.asarray(blocks), gguf_type(mode))


@dataclass
class Packed:
    """Arrays to pass to an op, and the float64 values that they stand for."""

    format: Format
    parts: list
    values: np.ndarray

    def map(self, function):
        """Applies a function that rearranges the axes before the last."""
        return Packed(self.format, [function(part) for part in self.parts], function(self.values))

    def operand(self, transpose):
        return self.values.swapaxes(-1, -2) if transpose else self.values

    def matmul(self, x, transpose=True):
        return mx.quantized_matmul(x, *self.parts, transpose=transpose, **self.format.arguments)

    def gather(self, x, lhs=None, rhs=None, **options):
        return mx.gather_qmm(
            x, *self.parts, lhs_indices=lhs, rhs_indices=rhs, **options, **self.format.arguments
        )


def _random_blocks(rng, format, groups):
    size = gguf.GGML_QUANT_SIZES[gguf_type(format.mode)][1]
    blocks = rng.integers(0, 256, (*groups, size), np.uint8)
    for start, reach in HALF_FIELDS[format.mode].items():
        field = rng.uniform(0.5, 1, (*groups, 1)) * rng.choice([-1, 1], (*groups, 1)) / reach
        blocks[..., start : start + 2] = field.astype(np.float16).view(np.uint8)
    if format.mode == "iq1_m":
        blocks[..., -1] = blocks[..., -1] & 0x8F | 0x20  # The top of a scale under 1/8.
    blocks = blocks.reshape(*groups[:-1], groups[-1] * size)
    return Packed(format, [mx.array(blocks)], gguf_values(blocks, format.mode).astype(np.float64))


def _random_nf4(rng, groups):
    scales = rng.uniform(0.5, 2, (*groups, 1)).astype(np.float32)
    codes = rng.integers(0, 16, (*groups, 2, 2, 16), np.uint8)
    nibbles = (codes[..., 0, :] | codes[..., 1, :] << 4).reshape(*groups, 32)
    blocks = np.concatenate([scales.view(np.uint8), nibbles], -1).reshape(*groups[:-1], -1)
    values = (scales * NF4_LEVELS[codes].reshape(*groups, 64)).reshape(*groups[:-1], -1)
    return Packed(NF4, [mx.array(blocks)], values.astype(np.float64))


def random_packed(rng, format, shape, dtype="float32"):
    """Random codes and scales, for values of about 1. `dtype` is that of affine scales."""
    groups = (*shape[:-1], shape[-1] // format.group_size)
    if format in GGUF_FORMATS:
        return _random_blocks(rng, format, groups)
    if format == NF4:
        return _random_nf4(rng, groups)

    stream = rng.integers(0, 256, (*shape[:-1], shape[-1] * format.bits // 8), np.uint8)
    if format.mode == "mxfp8":
        stream[stream & 0x7F == 0x7F] = 0  # NaN
    codes = codes_in(stream, format.bits)
    words = mx.array(stream.view(np.uint32))

    def spread(numbers):
        return np.repeat(numbers, format.group_size, axis=-1)

    if format.mode == "affine":
        spans = rng.uniform(0.5, 2, groups) * rng.choice([-1, 1], groups)
        scales = to_array(spans / (2**format.bits - 1), dtype)
        biases = to_array(-spans * rng.uniform(0.3, 0.7, groups), dtype)
        values = codes * spread(to_numpy(scales)) + spread(to_numpy(biases))
        return Packed(format, [words, scales, biases], values)

    low, high = {"mxfp4": (123, 127), "mxfp8": (118, 122), "nvfp4": (0x18, 0x30)}[format.mode]
    scales = rng.integers(low, high, groups, np.uint8)
    factors = E4M3[scales] if format.mode == "nvfp4" else 2.0 ** (scales.astype(int) - 127)
    values = (E2M1 if format.bits == 4 else E4M3)[codes] * spread(factors)
    return Packed(format, [words, mx.array(scales)], values)


@contextlib.contextmanager
def int8_activations(enabled):
    previous = mx.set_int8_activations(enabled)
    try:
        yield
    finally:
        mx.set_int8_activations(previous)


def _int8_steps(x):
    """The spacing of the levels that each activation is rounded to, at its coarsest."""
    width = x.shape[-1]
    peaks = np.maximum.reduceat(np.abs(x), np.arange(0, width, 64), axis=-1)
    return np.repeat(peaks, 64, axis=-1)[..., :width] / 127


def assert_product(actual, x, w, int8=None, exact=False, outliers=False):
    """Compares `actual` with the float64 product of `x` and `w`, element by element.

    Unless it must be `exact`, a product of half types may have rounded one factor first.
    The `outliers` of `x` may not coarsen that rounding.
    """
    dtype = str(actual.dtype).rpartition(".")[2]
    expected = x @ w
    assert actual.shape == expected.shape
    if expected.size == 0:
        return
    # A kernel may sum scale * code and the bias apart, and each can be twice the largest weight.
    # The roundings of a float32 sum pile up as a random walk.
    terms = 4 * np.abs(x) @ np.broadcast_to(np.abs(w).max(initial=0), w.shape)
    bound = ROUNDING["float32"] * np.sqrt(x.shape[-1]) * terms
    rounds = dtype in ("float16", "bfloat16") and not exact
    if rounds and mx.default_device() == mx.gpu:
        # Tensor cores take each weight rounded to the nearest half.
        bound = bound + np.abs(x @ (to_numpy(to_array(w, dtype)) - w))
    elif rounds and (mx.int8_activations() if int8 is None else int8):
        # Each activation moves by up to half a step, uniformly. A sum of such errors passes six
        # standard deviations less often than once in 10^7.
        bound = bound + 6 * np.sqrt(_int8_steps(np.where(outliers, 0, x)) ** 2 / 12 @ w**2)
    bound = bound + ROUNDING[dtype] * (np.abs(expected) + bound) + 2.0**-25  # float16's subnormals
    excess = np.abs(to_numpy(actual) - expected) / bound
    worst = np.unravel_index(np.argmax(excess), excess.shape)
    assert excess[worst] <= 1, (
        f"element {worst} of {excess.shape} is {excess[worst]:.3g} bounds off"
    )

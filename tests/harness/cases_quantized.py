"""The quantized ops, as functions of their float inputs: x, and affine scales and biases."""

import numpy as np

import brazen.core as mx
from harness.case import Case, Index

GROUP, BITS = 32, 2
OPTIONS = {"group_size": GROUP, "bits": BITS}


def codes_for(scales):
    """Fixed codes for scales of this shape."""
    shape = (*scales.shape[:-1], scales.shape[-1] * GROUP)
    return np.random.default_rng(0).integers(0, 2**BITS, shape, np.uint32)


def packed_for(scales):
    codes = codes_for(scales)
    words = codes.reshape(*codes.shape[:-1], -1, 32 // BITS) << np.arange(0, 32, BITS)
    return mx.array(words.sum(-1).astype(np.uint32))


def values(scales, biases):
    return codes_for(scales) * scales.repeat(GROUP, -1) + biases.repeat(GROUP, -1)


def operand(scales, biases, transpose):
    return values(scales, biases).swapaxes(-1, -2) if transpose else values(scales, biases)


def products(transpose):
    options = {**OPTIONS, "transpose": transpose}
    width = 2 * GROUP if transpose else 3
    name = "transposed" if transpose else "plain"
    # Halves are left to tests/quant, whose tolerances allow for int8 activations.
    dtypes = ("float32", "float64")
    return [
        Case(
            f"quantized_matmul {name}",
            lambda x, s, b: mx.quantized_matmul(x, packed_for(s), s, b, **options),
            lambda x, s, b: x @ operand(s, b, transpose),
            [((2, 1, 2, width), (2, 3, 2), (2, 3, 2)), ((width,), (3, 2), (3, 2))],
            dtypes,
            slack=8,
        ),
        Case(
            f"gather_qmm {name}",
            lambda x, s, b, i, j: mx.gather_qmm(x, packed_for(s), s, b, i, j, **options),
            lambda x, s, b, i, j: x[i] @ operand(s, b, transpose)[j],
            [((2, 2, width), (3, 3, 2), (3, 3, 2), Index((2, 1), 2), Index((3,), 3))],
            dtypes,
            slack=8,
        ),
    ]


DECODING = [
    Case(
        "dequantize",
        lambda s, b: mx.dequantize(packed_for(s), s, b, **OPTIONS),
        values,
        [((3, 2), (3, 2)), ((2, 5, 9), (2, 5, 9))],
    ),
    Case(
        "quantized_embedding",
        lambda ids, s, b: mx.quantized_embedding(ids, packed_for(s), s, b, **OPTIONS),
        lambda ids, s, b: values(s, b)[ids],
        [(Index((2, 3), 4), (4, 2), (4, 2)), (Index((), 5), (5, 9), (5, 9))],
    ),
    Case(
        "quantize",
        lambda w: mx.quantize(w, GROUP, 1)[1:],
        lambda w: (np.ptp(w.reshape(len(w), -1, GROUP), -1), w.reshape(len(w), -1, GROUP).min(-1)),
        [((2, 64),), ((70, 96),)],
        ("float32", "float16", "bfloat16"),
        differentiable=False,  # Its kinks lie too close together for float32's differences.
    ),
]

CASES = [*DECODING, *products(True), *products(False)]

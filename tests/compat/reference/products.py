"""The reference's products, convolutions and fused ops."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from compat.reference.arrays import (
    COMPLEX,
    DTYPES,
    FLOAT32,
    Array,
    float_op,
    kind,
    level,
    op,
    promote,
    require,
    summed,
    unchanged,
)
from compat.reference.from_wheel import hadamard_matrix
from support import dense
from support.convolution import convolved


def needs_floats(dtype):
    require(level(dtype) >= 2, "The operands must be floats.")
    return dtype


def takes_vectors(product):
    """As in `matmul`, a vector is a matrix whose axis of one is dropped from the result."""

    def apply(a, b, *args):
        require(a.ndim and b.ndim, "A scalar is no matrix.")
        result = product(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, *args)
        return result.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))

    return op(apply, 2, needs_floats)


def gather_mm(a, b, lhs, rhs):
    """An index that is out of range reads zeros."""

    def picked(x, indices):
        matrices = x.reshape(np.prod(x.shape[:-2], dtype=int), *x.shape[-2:])
        return np.concatenate([matrices, np.zeros((1, *x.shape[-2:]))])[indices]

    return picked(a, lhs) @ picked(b, rhs)


def block_masked_mm(a, b, block, mask):
    """Programs give one flag for all blocks."""
    return np.where(mask, a @ b, 0)


def segmented_mm(a, b, segments):
    require(a.ndim == b.ndim == 2 and a.shape[1] == len(b), "The matrices do not fit.")
    return dense.segmented_mm(a, b, segments)


def quantized_matmul(x, weights, scales, biases, transpose, **options):
    """The affine mode's scales are float32, and take part in the result's dtype."""
    dtype = x.dtype if "mode" in options else promote(x.dtype, FLOAT32)
    return Array(x.values @ (weights.values.T if transpose else weights.values), dtype)


def einsum(subscripts, a, b):
    letters, arrow, kept = subscripts.partition("->")
    letters = letters.replace(",", "")
    sums = set(letters) != set(kept) if arrow else len(set(letters)) < len(letters)
    return op(partial(np.einsum, subscripts), 2, summed if sums else unchanged)(a, b)


def conv_general(x, w, stride, padding, kernel_dilation, input_dilation=1, flip=False):
    require(3 <= x.ndim == w.ndim <= 5 and x.shape[-1] == w.shape[-1], "The ranks do not fit.")
    before, after = np.broadcast_to(padding, (2, x.ndim - 2))
    lengths = (np.array(x.shape[1:-1]) - 1).clip(0) * input_dilation + np.sign(x.shape[1:-1])
    spans = (np.array(w.shape[1:-1]) - 1) * kernel_dilation + 1
    # MLX rounds the number of steps towards zero, so a filter may hang over the end of its input.
    overhang = (spans - (before + lengths + after)).clip(0)
    require((overhang < stride).all(), "The filter is larger than the input.")
    if 0 in x.shape[1:-1]:
        x, input_dilation = np.zeros((len(x), *lengths, x.shape[-1])), 1
    padding = (before, after + overhang)
    return convolved(x, w, stride, padding, kernel_dilation, input_dilation, flip=flip)


def conv_transpose(x, w, stride, padding, dilation, output_padding):
    before = (np.array(w.shape[1:-1]) - 1) * dilation - padding
    return conv_general(x, w, 1, (before, before + output_padding), dilation, stride, flip=True)


def convolution(function):
    def apply(x, *args, **options):
        require(kind(x.dtype) == "f", "The input must be a real float.")
        return op(function, 2)(x, *args, **options)

    return apply


def convolve(a, b, mode):
    require(kind((b if b.size > a.size else a).dtype) == "f", "The signal must be a real float.")
    return op(np.convolve, 2)(a, b, mode)


def hadamard_transform(a):
    require(a.dtype not in (COMPLEX, DTYPES["float64"]), "The dtype is too wide.")
    length = a.shape[-1] if a.ndim else 1
    orders = [base * 2**k for base in (1, 12, 20, 28) for k in range(16)]
    require(length in (0, *orders), "MLX has no Hadamard matrix of this order.")
    return float_op(lambda x: (np.atleast_1d(x) @ hadamard_matrix(length)).reshape(x.shape))(a)


def affine(norm):
    """The norms take None for a weight or a bias."""

    def apply(x, *args):
        *parameters, eps = args
        given = [(1, 0)[n] if p is None else p for n, p in enumerate(parameters)]
        return float_op(norm, 1 + len(given))(x, *given, eps)

    return apply


FAST = SimpleNamespace(
    rms_norm=affine(dense.rms_norm),
    layer_norm=affine(dense.layer_norm),
    rope=op(dense.rope),
    scaled_dot_product_attention=op(dense.attention, 3, needs_floats),
)
PRODUCTS = {
    "matmul": op(np.matmul, 2, needs_floats),
    "addmm": op(lambda c, a, b, alpha, beta: alpha * (a @ b) + beta * c, 3, needs_floats),
    "einsum": einsum,
    "vecdot": op(lambda a, b, axis: np.vecdot(a, b, axis=axis), 2, summed),
    **{name: op(getattr(np, name), 2) for name in ("inner", "outer", "kron", "tensordot")},
    "gather_mm": takes_vectors(gather_mm),
    "block_masked_mm": takes_vectors(block_masked_mm),
    "segmented_mm": op(segmented_mm, 2, needs_floats),
    "quantized_matmul": quantized_matmul,
    "conv_general": convolution(conv_general),
    **{f"conv{rank}d": convolution(conv_general) for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": convolution(conv_transpose) for rank in (1, 2, 3)},
    "convolve": convolve,
    "hadamard_transform": hadamard_transform,
}

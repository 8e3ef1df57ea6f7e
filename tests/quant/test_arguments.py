"""Result types and refusals."""

import pytest

import brazen.core as mx
from quant.reference import MLX_FORMATS
from support.mlx_wheel import assert_matches_wheel

SET_UP = """
def case(m, expression):
    mx = m.mx
    names = {name: getattr(mx, name) for name in dir(mx)}
    w, x, g = mx.ones((8, 128)), mx.ones((2, 128)), mx.array(3.0)
    experts, tokens, ids = mx.ones((3, 8, 128)), mx.ones((2, 1, 128)), mx.array([0, 2])
    A, H, B = (mx.quantize(w.astype(t)) for t in (mx.float32, mx.float16, mx.bfloat16))
    M, N = mx.quantize(w, mode="mxfp4"), mx.quantize(w, mode="nvfp4")
    AE, NE = mx.quantize(experts), mx.quantize(experts, mode="nvfp4")
    result = eval(expression, names | locals())
    if type(result) is list:
        return [(a.dtype, a.shape) for a in result]
    return result.dtype, result.shape
"""

ACCEPTED = """
quantize(w)
quantize(w, 32, 5)
quantize(w, mode='mxfp8')
quantize(w[:0])
quantize(w[:, :0], mode='mxfp4')
quantize(w.astype(float64))
quantize(w, mode='nvfp4', global_scale=g[None, None, None])
dequantize(*H)
dequantize(*H, dtype=float32)
dequantize(*A, dtype=float64)
dequantize(A[0], H[1], B[2])
dequantize(A[0], A[1].astype(int32), A[2])
dequantize(A[0], A[1].astype(float64), A[2])
dequantize(*A, 32, 8)
dequantize(*M, mode='mxfp4')
dequantize(*N, mode='nvfp4', global_scale=g)
quantized_matmul(x[0], *A)
quantized_matmul(ones((5, 1, 2, 128)), *AE)
quantized_matmul(x, *H)
quantized_matmul(x.astype(float16), *A)
quantized_matmul(x.astype(float16), *B)
quantized_matmul(x.astype(int32), *H)
quantized_matmul(x.astype(float64), *A)
quantized_matmul(x[0, :8], *A, False)
quantized_matmul(x.astype(float16), *M, mode='mxfp4')
gather_qmm(x, *A)
gather_qmm(x, *AE, rhs_indices=ids)
gather_qmm(tokens, *AE, rhs_indices=ids[:, None])
gather_qmm(tokens, *AE, lhs_indices=array([0, 1, 1]))
gather_qmm(tokens.astype(float16), *AE, rhs_indices=ids[0])
qqmm(x.astype(float16), w)
qqmm(x[0], *N)
qqmm(tokens, *M, mode='mxfp4')
gather_qqmm(x, *NE)
gather_qqmm(tokens, experts, rhs_indices=ids)
gather_qqmm(tokens, *NE, rhs_indices=ids, global_scale_x=g, global_scale_w=ones(3))
"""

REFUSED = """
quantize(w[0])
quantize(w[:, :100])
quantize(w, 16)
quantize(w, -1)
quantize(w, 64, 7)
quantize(w, 64, 0)
quantize(w, mode='Affine')
quantize(w, 64, mode='mxfp4')
quantize(w, 32, 8, mode='mxfp4')
quantize(w.astype(int32))
quantize(w.astype(complex64))
quantize(w, global_scale=g)
quantize(w, mode='nvfp4', global_scale=g.astype(float16))
quantize(w, mode='nvfp4', global_scale=ones(2))
quantize(w, mode='nvfp4', global_scale=3.0)
dequantize(*A, dtype=int32)
dequantize(*A[:2])
dequantize(*[a.astype(uint32) for a in A])
dequantize(A[0].astype(int32), *A[1:])
dequantize(*[a[0] for a in A])
dequantize(A[0], A[1][:1], A[2][:1])
dequantize(A[0], A[1], A[2][:1])
dequantize(*A, 32)
dequantize(*A, 64, 3)
dequantize(*M, M[1], mode='mxfp4')
dequantize(M[0], M[1].astype(float16), mode='mxfp4')
dequantize(*M, mode='nvfp4')
dequantize(*M, mode='mxfp4', global_scale=g)
quantized_matmul(ones((5, 2, 128)), *AE)
quantized_matmul(x.astype(complex64), *A)
quantized_matmul(x, *A[:2])
quantized_matmul(x, AE[0], *A[1:])
quantized_matmul(x, *A, transpose=False)
quantized_matmul(x[:, :64], *A)
quantized_matmul(x.astype(int32), *M, mode='mxfp4')
gather_qmm(x[0], *AE, rhs_indices=ids)
gather_qmm(tokens, *AE, rhs_indices=array([0, 1, 2]))
gather_qmm(tokens, *AE, rhs_indices=ids.astype(float16))
gather_qmm(tokens, *AE, rhs_indices=ids.astype(bool_))
gather_qmm(tokens, *AE, rhs_indices=ids, global_scale=ones(3))
gather_qmm(tokens, *NE, rhs_indices=ids, mode='nvfp4', global_scale=g)
gather_qmm(x, *NE, mode='nvfp4', global_scale=ones(3))
qqmm(x, *NE)
qqmm(x, N[0])
qqmm(x.astype(int32), *N)
qqmm(x, w.astype(int32))
qqmm(x, w, mode='affine')
qqmm(x, w, global_scale_x=g)
qqmm(x, w, mode='mxfp8', global_scale_x=g, global_scale_w=g)
qqmm(x[:, :64], w)
gather_qqmm(tokens, experts, rhs_indices=ids, mode='affine')
"""


@pytest.mark.parametrize("expression", ACCEPTED.strip().splitlines())
def test_shapes_and_dtypes_are_the_wheels(expression):
    assert_matches_wheel(SET_UP, expression, raises=False)


@pytest.mark.parametrize("expression", REFUSED.strip().splitlines())
def test_refusals_are_the_wheels(expression):
    assert_matches_wheel(SET_UP, expression, raises=True)


def affine(*shape):
    return mx.quantize(mx.ones(shape))


def blocks(*shape):
    return mx.zeros(shape, mx.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mx.quantize(mx.ones((2, 64)), 0), "takes group_size 32, 64 or 128"),
        (lambda: mx.quantize(mx.ones((2, 64)), mode="q4_k_m"), "no mode 'q4_k_m'.*q4_k, q5_k"),
        (lambda: mx.quantize(mx.ones((2, 576)), mode="q4_k"), "multiple of the group size, 256"),
        (lambda: mx.quantize(mx.ones((2, 256)), 64, mode="q4_k"), "takes group_size 256"),
        (lambda: mx.quantize(mx.ones((2, 256)), bits=4, mode="q6_k"), "and bits 6"),
        (lambda: mx.dequantize(affine(2, 64)[0]), "needs scales"),
        (lambda: mx.dequantize(affine(2, 64)[0], mode="q4_0"), "must be uint8"),
        (lambda: mx.dequantize(blocks(2, 143), mode="q4_k"), "not whole groups"),
        (lambda: mx.dequantize(blocks(2, 18), mx.ones((2, 1)), mode="q4_0"), "an empty array"),
        (lambda: mx.dequantize(blocks(2, 18), mx.ones((0, 2)), mode="q4_0"), r"\(\.\.\., 0, 1\)"),
        (lambda: mx.dequantize(blocks(2, 18), None, mx.ones(1), mode="q4_0"), "takes no biases"),
        (lambda: mx.quantized_matmul(mx.array(1.0), *affine(2, 64)), r"x of shape \(\)"),
        (
            lambda: mx.quantized_matmul(mx.ones(64), affine(8, 64)[0], *affine(1, 64)[1:]),
            r"needs scales of shape \(8, 1\)",
        ),
        (lambda: mx.quantized_embedding(mx.array([1.0]), *affine(2, 64)), "must be integers"),
        (lambda: mx.quantized_embedding(mx.array([1]), *affine(2, 2, 64)), "must have two axes"),
        (lambda: mx.qqmm(mx.ones((2, 32)), mx.ones((2, 32)), blocks(2, 2)), "takes no scales"),
        (lambda: mx.qqmm(mx.ones((2, 32)), mx.ones((2, 32)), mode="q8_0"), "nvfp4, mxfp4 or"),
        (lambda: mx.quantization_format("affine", bits=7), "1, 2, 3, 4, 5, 6 or 8"),
    ],
)
def test_messages_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("format", MLX_FORMATS, ids=str)
def test_quantization_format_describes_what_quantize_gives(format):
    weight, *rest = mx.quantize(mx.ones((1, format.group_size)), **format.arguments)
    assert mx.quantization_format(**format.arguments) == {
        "group_size": format.group_size,
        "bits": format.bits,
        "block_bytes": weight.nbytes,
        "has_biases": len(rest) == 2,
        "raw_blocks": False,
    }


def test_a_gguf_mode_as_an_expert_layer_calls_it():
    class Bits(int):
        pass

    options = {"group_size": 256, "bits": Bits(4), "mode": "q4_k"}
    weight, scales, *biases = mx.quantize(mx.ones((3, 8, 512)), **options)
    assert not biases
    assert scales.shape[2] * 256 == 512
    x, ids = mx.ones((2, 1, 512), mx.bfloat16), mx.array([2, 0])
    for given in (scales, None):
        product = mx.gather_qmm(
            x, weight, given, None, rhs_indices=ids, global_scale=None, **options
        )
        assert product.dtype == mx.bfloat16
        assert product.tolist() == [[[512] * 8]] * 2

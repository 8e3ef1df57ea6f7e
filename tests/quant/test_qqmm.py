"""qqmm and gather_qqmm, against products of operands that were rounded one at a time."""

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import assert_product, to_array, to_numpy
from support.mlx_wheel import assert_matches_wheel

# A mode, and whether it has global scales.
every_mode = pytest.mark.parametrize(
    ("mode", "scaled"), [("mxfp4", False), ("mxfp8", False), ("nvfp4", False), ("nvfp4", True)]
)


def peak(a, scaled=True):
    return mx.abs(a).max().astype(mx.float32) if scaled else None


def rounded(a, mode, scaled):
    """The values that an array is stored as, with its last axis padded to whole groups."""
    padded = mx.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % 32)])
    options = {"mode": mode, "global_scale": peak(a, scaled)}
    values = mx.dequantize(*mx.quantize(padded, **options), **options, dtype=mx.float32)
    return to_numpy(values)[..., : a.shape[-1]]


def operands(shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [to_array(rng.standard_normal(shape), dtype) for shape in shapes]


def options_for(x, w, mode, scaled):
    return {"mode": mode, "global_scale_x": peak(x, scaled), "global_scale_w": peak(w, scaled)}


@every_mode
def test_as_the_wheel(mode, scaled):
    def product(m, x, w, mode, scaled):
        x, w = m.mx.array(x), m.mx.array(w)
        of_x, of_w = (abs(x).max(), abs(w).max()) if scaled else (None, None)
        parts = m.mx.quantize(w, mode=mode, global_scale=of_w)
        return [
            m.mx.qqmm(a, *parts, mode=mode, global_scale_x=of_x, global_scale_w=of_w)
            for a in (x, x[0], x[0, 0])
        ]

    x, w = map(np.array, operands([(2, 3, 64), (5, 64)]))
    assert_matches_wheel(product, x, w, mode, scaled, raises=False)


@every_mode
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_plain_and_packed_weights(mode, scaled, dtype):
    x, w = operands([(2, 5, 96), (19, 96)], dtype)
    parts = mx.quantize(w, mode=mode, global_scale=peak(w, scaled))
    for weight in ([w], parts):
        actual = mx.qqmm(x, *weight, **options_for(x, w, mode, scaled))
        assert actual.dtype == x.dtype
        assert_product(actual, rounded(x, mode, scaled), rounded(w, mode, scaled).T, int8=False)


@every_mode
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gathered(mode, scaled, dtype):
    x, w = operands([(4, 2, 96), (3, 19, 96)], dtype)
    lhs, rhs = np.array([[3], [0]]), np.array([2, 0, 2])
    parts = mx.quantize(w, mode=mode, global_scale=peak(w, scaled))
    indices = {"lhs_indices": mx.array(lhs), "rhs_indices": mx.array(rhs)}
    for weight in ([w], parts):
        actual = mx.gather_qqmm(x, *weight, **indices, **options_for(x, w, mode, scaled))
        assert actual.dtype == x.dtype
        right = rounded(w, mode, scaled)[rhs].swapaxes(1, 2)
        assert_product(actual, rounded(x, mode, scaled)[lhs], right, int8=False)


def test_gathered_with_a_global_scale_for_each_expert():
    x, w = operands([(4, 2, 96), (3, 19, 96)])
    rhs, peaks = np.array([2, 0, 2, 1]), mx.abs(w).max(axis=(1, 2))
    parts = mx.vmap(lambda a, scale: mx.quantize(a, mode="nvfp4", global_scale=scale))(w, peaks)
    right = np.stack([rounded(w[e], "nvfp4", True).T for e in range(3)])[rhs]
    for weight in ([w], parts):
        actual = mx.gather_qqmm(
            x, *weight, rhs_indices=mx.array(rhs), global_scale_x=peak(x), global_scale_w=peaks
        )
        assert_product(actual, rounded(x, "nvfp4", True), right)


@every_mode
def test_derivatives_are_quantized_products_too(mode, scaled):
    x, w, cotangent, tangent = operands([(7, 64), (40, 64), (7, 40), (7, 64)])
    options = options_for(x, w, mode, scaled)

    def assert_quantized(actual, a, b):
        assert_product(actual, rounded(a, mode, scaled), rounded(b, mode, scaled).T)

    _, (of_x, of_w) = mx.vjp(lambda x, w: mx.qqmm(x, w, **options), [x, w], [cotangent])
    assert_quantized(of_x, cotangent, w.T)
    assert_quantized(of_w, cotangent.T, x.T)
    assert_quantized(mx.jvp(lambda x: mx.qqmm(x, w, **options), [x], [tangent])[1][0], tangent, w)
    assert_quantized(mx.jvp(lambda w: mx.qqmm(x, w, **options), [w], [-w])[1][0], x, -w)


@every_mode
def test_other_gradients_pass_straight_through_the_rounding(mode, scaled):
    x, w, cotangent = operands([(7, 64), (40, 64), (7, 40)])
    options = options_for(x, w, mode, scaled)
    parts = mx.quantize(w, mode=mode, global_scale=peak(w, scaled))
    for function in (mx.qqmm, mx.gather_qqmm):
        _, (of_x,) = mx.vjp(lambda x, f=function: f(x, *parts, **options), [x], [cotangent])
        assert_product(of_x, to_numpy(cotangent), rounded(w, mode, scaled))
    _, (of_w,) = mx.vjp(lambda w: mx.gather_qqmm(x, w, **options), [w], [cotangent])
    assert_product(of_w, to_numpy(cotangent).T, rounded(x, mode, scaled))


def test_vmap_and_compile():
    x, w = operands([(3, 2, 64), (3, 5, 64)])
    expected = mx.stack([mx.qqmm(x[i], w[i]) for i in range(3)])
    assert mx.allclose(mx.vmap(mx.qqmm)(x, w), expected, atol=1e-5)
    assert mx.array_equal(mx.compile(lambda x, w: mx.qqmm(x, w))(x[0], w[0]), expected[0])

"""Derivatives, vmap and compile, for what the op harness cannot draw: packed weights."""

import itertools

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import (
    FORMATS,
    KINDS,
    NAMED,
    Packed,
    assert_product,
    random_packed,
    to_array,
    to_numpy,
)
from support.mlx_wheel import assert_matches_wheel

both_ways = pytest.mark.parametrize("transpose", [True, False])


@pytest.mark.parametrize("format", FORMATS, ids=str)
@both_ways
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_derivatives_of_x(format, transpose, dtype):
    rng = np.random.default_rng(0)
    experts = random_packed(rng, format, (3, 21, 256), dtype)
    inner, outer = (256, 21) if transpose else (21, 256)
    x, tangent = (to_array(rng.standard_normal((4, 2, inner)), dtype) for _ in range(2))
    cotangent = to_array(rng.standard_normal((4, 2, outer)), dtype)
    rhs = np.array([2, 0, 2, 1])
    single = experts.map(lambda a: a[0])
    for function, operand in [
        (lambda x: single.matmul(x, transpose), single.operand(transpose)),
        (
            lambda x: experts.gather(x, rhs=mx.array(rhs), transpose=transpose),
            experts.operand(transpose)[rhs],
        ),
    ]:
        gradient = mx.vjp(function, [x], [cotangent])[1][0]
        assert gradient.dtype == x.dtype
        assert_product(gradient, to_numpy(cotangent), operand.swapaxes(-1, -2))
        assert_product(mx.jvp(function, [x], [tangent])[1][0], to_numpy(tangent), operand)


@pytest.mark.parametrize("mode", ["affine", "q4_0"])
def test_the_gradient_of_x_never_expands_the_weights(mode):
    parts = mx.quantize(mx.ones((2048, 2048), mx.bfloat16), mode=mode)
    x = mx.ones((4, 2048), mx.bfloat16)
    mx.eval(parts, x)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(mx.grad(lambda x: mx.quantized_matmul(x, *parts, mode=mode).sum())(x))
    assert mx.get_peak_memory() - before < parts[0].nbytes


def test_derivatives_of_scales_and_biases_as_on_the_wheel():
    def gradients(m, w, x, transpose):
        mx = m.mx
        packed, scales, biases = mx.quantize(mx.array(w), 32, 3)
        options = {"transpose": transpose, "group_size": 32, "bits": 3}
        indices = {"lhs_indices": mx.array([[1], [1]]), "rhs_indices": mx.array([2, 0, 2])}
        functions = [
            lambda x, s, b: mx.quantized_matmul(x, packed[0], s[0], b[0], **options),
            lambda x, s, b: mx.gather_qmm(x, packed, s, b, **indices, **options),
            lambda x, s, b: mx.dequantize(packed, s, b, 32, 3),
        ]
        if not transpose:
            del functions[1]  # The wheel's answer disagrees with its own dense product.
        return [
            mx.grad(lambda *args, f=f: mx.sin(f(*args)).sum(), (0, 1, 2))(
                mx.array(x), scales, biases
            )
            for f in functions
        ]

    rng = np.random.default_rng(1)
    w, x = (rng.standard_normal(shape, np.float32) / 4 for shape in ((3, 64, 64), (2, 5, 64)))
    for transpose in (True, False):
        assert_matches_wheel(gradients, w, x, transpose, rtol=1e-4, atol=1e-4, raises=False)


@both_ways
def test_gathered_gradients_are_those_of_the_dense_product(transpose):
    rng = np.random.default_rng(1)
    packed, *floats = random_packed(rng, NAMED["affine4g64"], (2, 2, 5, 128)).parts
    x = to_array(rng.standard_normal((3, 2, 128 if transpose else 5)) / 8)
    lhs, rhs = mx.array([[1], [2], [1]]), mx.array([3, 0, 3, 1])

    def quantized(x, *floats):
        return mx.sin(mx.gather_qmm(x, packed, *floats, lhs, rhs, transpose)).sum()

    def dense(x, *floats):
        w = mx.dequantize(packed, *floats).flatten(0, 1)[rhs]
        return mx.sin(x[lhs] @ (w.swapaxes(1, 2) if transpose else w)).sum()

    gradients = [mx.grad(function, (0, 1, 2))(x, *floats) for function in (quantized, dense)]
    for actual, expected in zip(*gradients, strict=True):
        # Sums of about 1,000 float32 terms, in another order.
        tolerance = 32 * 2.0**-23 * np.abs(to_numpy(expected)).max()
        np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), rtol=0, atol=tolerance)


@pytest.mark.parametrize("bits", [1, 4])
def test_scales_and_biases_follow_the_extremes_of_a_group(bits):
    rng = np.random.default_rng(2)
    w, direction = (to_array(rng.standard_normal((3, 64))) for _ in range(2))

    def function(w):
        return mx.quantize(w, 32, bits)[1:]

    step = 2.0**-10  # Too small to change which value is extreme, or the steps to it.
    ahead, behind = function(w + step * direction), function(w - step * direction)
    tangents = mx.jvp(function, [w], [direction])[1]
    for tangent, after, before in zip(tangents, ahead, behind, strict=True):
        difference = to_numpy(after - before) / (2 * step)
        np.testing.assert_allclose(to_numpy(tangent), difference, atol=2.0**-21 / step)


def test_what_has_no_gradient_says_so():
    x = mx.ones((2, 64))
    with pytest.raises(RuntimeError, match="packed weight has no gradient"):
        mx.grad(lambda w: mx.quantized_matmul(x, *mx.quantize(w)).sum())(mx.ones((4, 64)))
    packed, scales = mx.quantize(mx.ones((4, 64)), mode="mxfp4")
    with pytest.raises(ValueError, match="scales of mode 'mxfp4' have no gradient"):
        mx.grad(lambda s: mx.quantized_matmul(x, packed, s, mode="mxfp4").sum())(scales)


def assert_vmaps(function, *arguments):
    """Each argument is an array or a list of them, with a batch axis; tries every mix of axes."""

    def entry(argument, i):
        return [a[i] for a in argument] if isinstance(argument, list) else argument[i]

    for axes in list(itertools.product([None, 0], repeat=len(arguments)))[1:]:
        pairs = list(zip(arguments, axes, strict=True))
        actual = mx.vmap(function, axes)(*(entry(a, 0) if at is None else a for a, at in pairs))
        expected = [
            function(*(entry(a, 0 if at is None else i) for a, at in pairs)) for i in (0, 1)
        ]
        assert actual.shape == (2, *expected[0].shape)
        np.testing.assert_allclose(to_numpy(actual), to_numpy(mx.stack(expected)), atol=1e-4)


@pytest.mark.parametrize("format", KINDS, ids=str)
@both_ways
def test_vmap_of_products(format, transpose):
    rng = np.random.default_rng(3)
    width = 256 if transpose else 5

    def product(x, parts):
        return Packed(format, parts, None).matmul(x, transpose)

    def gathered(x, parts, lhs, rhs):
        return Packed(format, parts, None).gather(x, lhs, rhs, transpose=transpose)

    for leading, batch in (((), ()), ((4, 3), ()), ((3,), (4,)), ((4, 1, 3), (2,))):
        x = to_array(rng.standard_normal((2, *leading, width)))
        parts = random_packed(rng, format, (2, *batch, 5, 256)).parts
        assert_vmaps(product, x, parts)
    lhs, rhs = mx.array(rng.integers(0, 4, (2, 3, 1))), mx.array(rng.integers(0, 2, (2, 5)))
    assert_vmaps(gathered, x, parts, lhs, rhs)


def test_vmap_keeps_a_stray_index_out_of_other_entries():
    weight = random_packed(np.random.default_rng(4), NAMED["q8_0"], (2, 3, 4, 32))
    gather = mx.vmap(lambda w, i: mx.gather_qmm(mx.ones((1, 32)), w, rhs_indices=i, mode="q8_0"))
    with pytest.raises(IndexError):
        mx.eval(gather(weight.parts[0], mx.array([3, 0])))
    look_up = mx.vmap(lambda w, i: mx.quantized_embedding(i, w[0], mode="q8_0"))
    with pytest.raises(IndexError):
        mx.eval(look_up(weight.parts[0], mx.array([4, 0])))


@pytest.mark.parametrize("format", KINDS, ids=str)
def test_vmap_of_coding(format):
    rng = np.random.default_rng(5)
    options = format.arguments
    parts = random_packed(rng, format, (2, 5, 256)).parts
    ids = mx.array([[[4, 0, 3]], [[-1, -5, 2]]])
    assert_vmaps(lambda parts: mx.dequantize(*parts, **options), parts)
    assert_vmaps(lambda ids, parts: mx.quantized_embedding(ids, *parts, **options), ids, parts)
    w = to_array(rng.standard_normal((2, 5, 256)))
    assert_vmaps(lambda w: mx.dequantize(*mx.quantize(w, **options), **options), w)


@pytest.mark.parametrize("format", KINDS, ids=str)
def test_one_shapeless_trace_serves_every_length(format):
    weight = random_packed(np.random.default_rng(6), format, (9, 256))
    traces = []

    def model(ids):
        traces.append(ids)
        rows = mx.quantized_embedding(ids, *weight.parts, **format.arguments, dtype=mx.float32)
        return weight.matmul(rows)

    compiled = mx.compile(model, shapeless=True)
    for ids in ([3], [8, 0, 1, 1]):
        assert_product(compiled(mx.array(ids)), weight.values[ids], weight.values.T)
    assert len(traces) == 1


@pytest.mark.parametrize("format", KINDS, ids=str)
def test_frozen_weights_inside_compile_and_checkpoint(format):
    weight = random_packed(np.random.default_rng(7), format, (9, 256))
    compiled = mx.compile(lambda x, parts: Packed(format, parts, None).matmul(x))
    for product in (lambda x: compiled(x, weight.parts), mx.checkpoint(weight.matmul)):
        gradient = mx.grad(lambda x, product=product: product(x).sum())(mx.ones((2, 256)))
        assert_product(gradient, np.ones((2, 9)), weight.values)

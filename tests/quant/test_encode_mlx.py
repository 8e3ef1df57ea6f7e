"""quantize in MLX's own modes, bit for bit."""

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import AFFINE, FLOAT_MODES, MLX_FORMATS, to_numpy
from support.mlx_wheel import assert_matches_wheel


def encode(m, values, arguments, global_scale=None):
    mx = m.mx
    extra = {} if global_scale is None else {"global_scale": mx.array(global_scale)}
    return [
        mx.quantize(mx.array(values).astype(dtype), **arguments, **extra)
        for dtype in (mx.float32, mx.float16, mx.bfloat16)
    ]


def assert_encodes_as_wheel(values, format, global_scale=None):
    values = np.asarray(values, np.float32)
    assert_matches_wheel(
        encode, values, format.arguments, global_scale, rtol=0, atol=0, raises=False
    )


def of_many_sizes(rng, rows):
    """From float16's subnormals to near its top, and not always centred."""
    sizes = 2.0 ** rng.uniform(-20, 12, (rows, 1))
    return (rng.standard_normal((rows, 128)) + rng.choice([0, 0, 4, -4], (rows, 1))) * sizes


@pytest.mark.parametrize("format", MLX_FORMATS, ids=str)
def test_random_weights(format):
    rng = np.random.default_rng(0)
    assert_encodes_as_wheel(of_many_sizes(rng, 400).reshape(2, 100, 256), format)


@pytest.mark.parametrize("format", MLX_FORMATS, ids=str)
def test_ties_zeros_and_constants(format):
    rng = np.random.default_rng(1)
    ties = rng.integers(-24, 25, (40, 128)) / 4
    constants = np.outer([0, 1, -1, 6, 448, 1e-3, 3e4], np.ones(128))
    assert_encodes_as_wheel(np.concatenate([ties, ties * 56, constants]), format)


@pytest.mark.parametrize("format", [*AFFINE[::3], *FLOAT_MODES], ids=str)
def test_a_value_that_is_not_finite_spoils_its_group_and_no_other(format):
    clean = np.random.default_rng(2).standard_normal((3, 256)).astype(np.float32)
    values = clean.copy()
    values[0, 3], values[1, 141], values[2, -1] = np.nan, np.inf, -np.inf
    decoded, expected = (
        to_numpy(mx.dequantize(*mx.quantize(mx.array(w), **format.arguments), **format.arguments))
        for w in (values, clean)
    )
    groups = expected.reshape(3, -1, format.group_size)
    groups[~np.isfinite(values).reshape(groups.shape).all(-1)] = np.nan
    np.testing.assert_array_equal(decoded, expected)


@pytest.mark.parametrize("global_scale", [77.7, 21.0, 0.5, -6.0])
def test_nvfp4_with_a_global_scale(global_scale):
    rng = np.random.default_rng(3)
    values = rng.standard_normal((600, 128)) * np.exp(2 * rng.standard_normal((600, 1)))
    assert_encodes_as_wheel(values, FLOAT_MODES[2], global_scale)


def test_a_zero_tensor_with_its_zero_global_scale():
    zero = mx.array(0.0)
    parts = mx.quantize(mx.zeros((2, 32)), mode="nvfp4", global_scale=zero)
    assert not to_numpy(mx.dequantize(*parts, mode="nvfp4", global_scale=zero)).any()


@pytest.mark.parametrize("mode", ["mxfp4", "mxfp8"])
def test_power_of_two_scales_do_not_wrap(mode):
    values = np.outer([1e-40, 2.0**127], np.ones(32)).astype(np.float32)
    decoded = to_numpy(mx.dequantize(*mx.quantize(mx.array(values), mode=mode), mode=mode))
    assert np.abs(decoded[0]).max() < 1e-38
    assert (decoded[1] == 2.0**127).all()


@pytest.mark.parametrize("mode", ["affine", "nvfp4", "q5_1"])
def test_layout_and_float64_do_not_change_the_codes(mode):
    w = mx.array(np.random.default_rng(4).standard_normal((64, 3, 128)).astype(np.float32))
    for view in (w.swapaxes(0, 2), w[::-2, :, 64:], mx.broadcast_to(w[0], (2, 3, 128))):
        expected = mx.quantize(mx.array(np.array(view).copy()), mode=mode)
        for source in (view, view.astype(mx.float64)):
            for actual, wanted in zip(mx.quantize(source, mode=mode), expected, strict=True):
                assert mx.array_equal(actual, wanted)


@pytest.mark.parametrize("mode", ["affine", "mxfp4", "q4_k"])
def test_nothing_is_computed_until_it_is_needed(mode):
    # The weight would take 4 TB.
    parts = mx.quantize(mx.random.normal((2**20, 2**20)), mode=mode)
    assert mx.quantized_matmul(mx.ones((3, 2**20)), *parts, mode=mode).shape == (3, 2**20)

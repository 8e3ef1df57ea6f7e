"""Each route that a convolution can take on the GPU, against float64 NumPy."""

import numpy as np
import pytest

import brazen.core as mx
from support.convolution import convolved
from support.dense import assert_rounded_once, exact, normal


def assert_convolves(x_shape, w_shape, dtype, **settings):
    rng = np.random.default_rng(0)
    x = normal(rng, x_shape, "float32" if dtype == "complex64" else dtype)
    w = normal(rng, w_shape, dtype)
    result = mx.conv_general(x, w, **settings)
    x, w = exact(x), exact(w)
    terms = convolved(np.abs(x), np.abs(w), **settings)
    assert_rounded_once(result, convolved(x, w, **settings), terms)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("channels", [3, 4, 6, 16])
@pytest.mark.parametrize("groups", [1, 3])
def test_patches_in_words_of_each_size(dtype, channels, groups):
    shapes = (2, 9, 11, groups * channels), (6, 3, 3, channels)
    assert_convolves(
        *shapes, dtype, stride=(2, 1), padding=1, kernel_dilation=(1, 2), groups=groups
    )


@pytest.mark.parametrize(("channels", "outputs", "groups"), [(24, 136, 1), (72, 10, 2)])
@pytest.mark.parametrize("taps", [(3, 2), (1, 31), (2, 31)])
def test_tiles_that_gather_their_own_patches(channels, outputs, groups, taps):
    shapes = (2, 5, 45, groups * channels), (outputs, *taps, channels)
    assert_convolves(*shapes, "bfloat16", padding=((1, 2), (0, 3)), groups=groups)


@pytest.mark.parametrize("spatial", [1, 2, 3])
@pytest.mark.parametrize(("channels", "groups"), [(8, 1), (1, 8)])
@pytest.mark.parametrize(("taps", "input_dilation"), [(1, 1), (3, 1), (3, 2), (2, 3)])
def test_axes_and_phases(spatial, channels, groups, taps, input_dilation):
    shapes = (2, *[5] * spatial, 8), (8, *[taps] * spatial, channels)
    assert_convolves(*shapes, "float16", input_dilation=input_dilation, groups=groups, flip=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(("channels", "multiplier"), [(1, 1), (5, 1), (24, 1), (8, 3)])
@pytest.mark.parametrize(("length", "taps"), [(4, 4), (70, 5), (300, 290)])
def test_depthwise(dtype, channels, multiplier, length, taps):
    shapes = (2, length, channels), (channels * multiplier, taps, 1)
    assert_convolves(*shapes, dtype, padding=1, groups=channels)


@pytest.mark.parametrize("groups", [1, 16])
def test_weight_gradients_sum_over_every_position(groups):
    rng = np.random.default_rng(0)
    x, w = (
        normal(rng, (3, 12, 12, 16), "bfloat16"),
        normal(rng, (16, 3, 3, 16 // groups), "bfloat16"),
    )
    seed = normal(rng, (3, 10, 10, 16), "bfloat16")
    _, (result,) = mx.vjp(lambda w: mx.conv2d(x, w, groups=groups), [w], [seed])
    windows = np.lib.stride_tricks.sliding_window_view(exact(x), (3, 3), (1, 2))
    if groups == 1:
        expected = np.einsum("nyxcij,nyxo->oijc", windows, exact(seed))
    else:
        expected = np.einsum("nyxcij,nyxc->cij", windows, exact(seed))[..., None]
    assert_rounded_once(result, expected, 300)


@pytest.mark.large
def test_the_widest_tiles():
    assert_convolves((8, 64, 64, 8), (200, 3, 3, 8), "float16", padding=1)


@pytest.mark.large
def test_patches_take_bounded_memory():
    rng = np.random.default_rng(0)
    x, w = normal(rng, (1, 400_003, 8)), normal(rng, (8, 64, 8))
    mx.eval(x + 0, w + 0)
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    result = mx.conv1d(x, w)
    mx.eval(result)
    assert mx.get_peak_memory() - before < 200 << 20
    expected = convolved(exact(x), exact(w), stride=997)
    assert_rounded_once(result[:, ::997], expected, 512)

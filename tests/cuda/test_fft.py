"""The Fourier and Hadamard transforms on the GPU, against float64 NumPy."""

import numpy as np
import pytest

import brazen.core as mx
from support.dense import assert_rounded_once, exact, normal

NAMES = ["fft", "ifft", "rfft", "irfft"]


def signal(name, shape):
    return normal(np.random.default_rng(0), shape, "float32" if name == "rfft" else "complex64")


def assert_transforms(name, x, *arguments, **settings):
    before = exact(x)
    result = exact(getattr(mx.fft, name)(x, *arguments, **settings))
    expected = getattr(np.fft, name)(before, *arguments, **settings)
    # Each row is judged by its own size.
    error = np.linalg.norm(result - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert error.max() < 2e-6
    assert (exact(x) == before).all()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("norm", ["backward", "forward"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis_and_scale(name, norm, axis):
    assert_transforms(name, signal(name, (6, 9, 17)), axis=axis, norm=norm)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n", [1, 2, 15, 64, 131, 262, 1001, 6561])
def test_rows_do_not_leak_into_each_other(name, n):
    sizes = mx.array([1e12, 1, 1, 1e12, 1])[:, None]
    assert_transforms(name, signal(name, (5, n)) * sizes, n)


@pytest.mark.large
@pytest.mark.parametrize("name", ["rfft", "irfft"])
def test_a_nan_stays_in_its_row_at_even_lengths(name):
    for n in (2, 6, 34, 202, 254, 400, 2062, 8192, 20014, 44100, 2**17):
        x = mx.ones((8, n))
        x[3, 0] = mx.nan
        spoiled = mx.isnan(getattr(mx.fft, name)(x, n)).any(1)
        assert spoiled.tolist() == [row == 3 for row in range(8)], n


def test_a_real_row_at_an_odd_address():
    x = signal("rfft", (65,)) * 2
    assert_transforms("rfft", x[1:])


def test_more_lengths_than_plans_are_kept():
    for n in [*range(2, 40), 2]:
        assert_transforms("fft", signal("fft", (n,)))


def walsh(x):
    length = x.shape[-1]
    for bit in range(length.bit_length() - 1):
        low, high = np.moveaxis(x.reshape(-1, 2, 2**bit), 1, 0)
        x = np.stack([low + high, low - high], 1).reshape(x.shape)
    return x


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    "bits", [1, 2, 3, 4, 7, 8, 9, 12, 13, 14, pytest.param(19, marks=pytest.mark.large)]
)
def test_hadamard(dtype, bits):
    x = normal(np.random.default_rng(bits), (3, 2**bits), dtype)
    result = mx.hadamard_transform(x, scale=0.5)
    assert_rounded_once(result, 0.5 * walsh(exact(x)))

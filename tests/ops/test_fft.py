"""Fourier transforms: every kind of length against NumPy, and conventions against the MLX wheel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brazen.core as mx
from support.op_probes import SEEDED, strided
from support.ramps import assert_line_matches_wheel

NAMES = ["fft", "ifft", "rfft", "irfft"]


def assert_transform(name, ours, theirs, n, axis=-1):
    expected = getattr(np.fft, name)(theirs.astype(np.result_type(theirs, np.float64)), n, axis)
    result = np.array(getattr(mx.fft, name)(ours, n, axis))
    assert result.shape == expected.shape
    # Each pass adds about one rounding; Bluestein's algorithm takes three transforms.
    bound = 2.0**-23 * (4 + np.log2(n))
    assert np.linalg.norm(result - expected) <= bound * np.linalg.norm(expected), n


def assert_length(name, rows, n):
    parts = np.random.default_rng(n).normal(size=(rows, n, 2)).astype(np.float32)
    values = parts[..., 0].copy() if name == "rfft" else parts.view(np.complex64)[..., 0]
    assert_transform(name, mx.array(values), values, n)


@pytest.mark.parametrize("name", NAMES)
def test_every_short_length(name):
    for n in range(1, 140):
        assert_length(name, 19, n)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", [1, 6])
def test_long_rows(name, rows):
    for n in (257, 400, 2048, 2 * 1031, 61 * 59, 3**8, 10007, 44100, 2**16):
        assert_length(name, rows, n)


@SEEDED
@given(
    st.data(), st.sampled_from(NAMES), st.sampled_from([1, 6, 16, 35, 67, 300]), st.integers(0, 2)
)
def test_any_axis_and_layout(data, name, n, axis):
    shape = data.draw(st.tuples(*[st.sampled_from([1, 2, 5, 32])] * 3))
    assert_transform(name, *data.draw(strided(shape)), n, axis)


def test_a_nan_stays_in_its_row():
    rows = mx.ones((20, 64))
    rows[3, 5] = mx.nan
    spoiled = mx.isnan(mx.fft.irfft(mx.fft.rfft(rows))).any(1)
    assert spoiled.tolist() == [row == 3 for row in range(20)]


@pytest.mark.parametrize(
    "line",
    [
        "[fft.fft(ramp(2).astype(t)) for t in (mx.int32, mx.float16, mx.float64)]",
        "fft.rfft(ramp(4) * 1j + 1), fft.irfft(ramp(3) * (1 + 1j)), fft.fft(ramp(0), 2)",
        "fft.fftn(ramp(2), axes=[]), fft.fft2(ramp(2, 2, 2), axes=None)",
        "fft.rfftn(ramp(4, 3), axes=[1, 0]), fft.irfftn(ramp(4, 3), [2, 5], [1, 0], 'ortho')",
        "fft.fftshift(ramp(3, 2)), fft.ifftshift(ramp(3), [0, 0]), fft.fftshift(A(1))",
        "fft.fftfreq(5, 0.5), fft.fftfreq(4), fft.rfftfreq(5, 2.0), fft.fftfreq(1)",
        "[mx.vjp(f, [ramp(3) * 1j], [ramp(3) * (1 + 2j)]) for f in (fft.fft, fft.ifft)]",
        "mx.vjp(fft.rfft, [ramp(4)], [ramp(3) * (1 + 2j)])",
        "mx.vjp(fft.irfft, [ramp(3) * 1j], [ramp(4) ** 2])",
        "fft.stft(ramp(2, 9), 4), fft.stft(ramp(8) * 1j, 4), fft.stft(ramp(2), 8, 3)",
        "fft.stft(ramp(8), 5, 2, 2, center=False, onesided=False, norm='ortho')",
        "[fft.stft(ramp(6), 4, 3, pad_mode=p) for p in ('constant', 'edge', 'symmetric')]",
        "fft.stft(ramp(6), 4, 3, win_length=3, window=ramp(2))",
        "fft.istft(ramp(2, 3, 3) * (1 + 1j)), fft.istft(ramp(3, 3) * (1 + 1j), 5, 2)",
        "[fft.istft(ramp(3, 3) * 1j, 4, 2, length=n) for n in (0, 2, 9)]",
        "fft.istft(ramp(4, 3) * (1 + 1j), hop_length=2, onesided=False, norm='forward')",
        "fft.istft(ramp(3, 3) * (1 + 1j), 4, 5, window=ramp(3), center=False)",
    ],
)
def test_matches_the_wheel(line):
    assert_line_matches_wheel(line)


@pytest.mark.parametrize(
    "line",
    [
        "fft.fft(A(1.0))",
        "fft.fftn(A(1.0))",
        "fft.fft(ramp(0))",
        "fft.fft(ramp(2), 0)",
        "fft.fft(ramp(2), axis=1)",
        "fft.fft(ramp(2), norm='none')",
        "fft.irfft(ramp(1))",
        "fft.fftn(ramp(2, 2), s=(3,))",
        "fft.fftn(ramp(2, 2), s=(3,), axes=[0, 1])",
        "fft.fftn(ramp(2, 2), axes=[0, 0])",
        "fft.fftshift(ramp(3), 1)",
        "fft.fftfreq(0)",
        "fft.rfftfreq(2, 0.0)",
        "fft.stft(ramp(6), 2)",
        "fft.stft(ramp(2), 8, center=False)",
        "fft.stft(ramp(6), 4, window=ramp(5))",
        "fft.stft(ramp(6), 4, window=ramp(2, 2))",
        "fft.stft(ramp(6), 4, pad_mode='wrapped')",
        "fft.istft(ramp(3))",
    ],
)
def test_fails_as_the_wheel_does(line):
    assert_line_matches_wheel(line, raises=True)

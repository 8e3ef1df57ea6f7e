"""Harness rows for the Fourier transforms."""

import numpy as np

import brazen.core as mx
from harness.case import Case, each

# Every kind of pass, rows in whole and partial vectors, a long row, and a large prime.
SHAPES = each([(3, 6), (2,), (35, 120), (18, 77), (2, 1024), (3, 67), (0, 4)])
IMAGES = each([(2, 3, 4), (20, 36), (67, 17)])
REAL, ANY = ("float32", "bfloat16", "int16"), ("complex64", "float32", "float16")


def row(name, shapes, dtypes, label="", **settings):
    return Case(
        name + label,
        lambda a: getattr(mx.fft, name)(a, **settings),
        lambda a: getattr(np.fft, name)(a, **settings),
        shapes,
        dtypes,
    )


def stft_reference(x, window):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(4, 4)], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 8, -1)[..., ::3, :]
    return np.fft.rfft(frames * np.pad(window, 1)).swapaxes(-1, -2)


CASES = [
    row("fft", SHAPES, ANY),
    row("ifft", SHAPES, ANY, norm="ortho"),
    row("rfft", SHAPES, REAL, norm="forward"),
    row("rfft", IMAGES, REAL, "_odd", n=5, axis=0),
    row("irfft", SHAPES, ANY),
    row("irfft", IMAGES, ANY, "_odd", n=9, axis=-2),
    row("fft2", IMAGES, ANY),
    row("ifftn", IMAGES, ANY),
    row("rfftn", IMAGES, REAL, s=(5, 4), axes=(1, 0)),
    row("irfft2", IMAGES, ANY),
    row("fftshift", IMAGES, ANY),
    row("ifftshift", IMAGES, ANY, axes=1),
    Case(
        "stft",
        lambda x, window: mx.fft.stft(x, 8, 3, window=window),
        stft_reference,
        [((2, 13), (6,)), ((200,), (6,))],
        ("float32",),
    ),
    Case(
        "istft",
        lambda x: mx.fft.istft(mx.fft.stft(x, 8, 3), 8, 3, length=x.shape[-1]),
        lambda x: x,
        each([(2, 13), (200,)]),
        ("float32",),
    ),
]

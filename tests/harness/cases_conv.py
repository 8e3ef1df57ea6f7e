"""Harness rows for the convolutions."""

import numpy as np

import brazen.core as mx
from harness.case import Case
from support.convolution import convolved


def general(name, shapes, **settings):
    return Case(
        name,
        lambda x, w: mx.conv_general(x, w, **settings),
        lambda x, w: convolved(x, w, **settings),
        shapes,
    )


def plain(name, shapes, **settings):
    """A named convolution; the reference calls its dilation the kernel's."""
    renamed = {key.replace("dilation", "kernel_dilation"): v for key, v in settings.items()}
    return Case(
        name,
        lambda x, w: getattr(mx, name)(x, w, **settings),
        lambda x, w: convolved(x, w, **renamed),
        shapes,
    )


def transposed(name, shapes, stride, padding, output_padding):
    def reference(x, w):
        before = [taps - 1 - padding for taps in w.shape[1:-1]]
        after = [count + output_padding for count in before]
        return convolved(x, w, padding=(before, after), input_dilation=stride, flip=True)

    def run(x, w):
        return getattr(mx, name)(x, w, stride, padding, 1, output_padding)

    return Case(name, run, reference, shapes)


def convolve(mode):
    return Case(
        f"convolve_{mode}",
        lambda a, v: mx.convolve(a, v, mode),
        lambda a, v: np.convolve(a, v, mode),
        [((7,), (4,)), ((3,), (40,)), ((1,), (1,)), ((3000,), (67,))],
    )


CASES = [
    plain("conv1d", [((2, 7, 3), (4, 3, 3)), ((1, 50, 200), (70, 5, 200))], stride=2, padding=1),
    plain(
        "conv2d",
        [
            ((2, 5, 6, 4), (6, 2, 3, 2)),
            ((1, 17, 19, 34), (38, 3, 3, 17)),
            ((0, 5, 5, 2), (2, 1, 2, 1)),
        ],
        padding=(1, 2),
        dilation=(2, 1),
        groups=2,
    ),
    plain("conv3d", [((1, 4, 3, 5, 2), (9, 2, 2, 3, 2))], stride=(2, 1, 2), padding=1),
    general("pointwise", [((2, 3, 4), (6, 1, 2)), ((2, 9, 7, 66), (34, 1, 1, 33))], groups=2),
    general(
        "depthwise",
        [((2, 6, 3), (3, 4, 1)), ((1, 5, 4, 3), (3, 3, 3, 1))],
        stride=2,
        padding=2,
        groups=3,
    ),
    general("depthwise_wide", [((1, 4, 1091), (1091, k, 1)) for k in (4, 3, 2, 1)], groups=1091),
    general("depthwise_upsampling", [((2, 4, 5), (5, 4, 1))], input_dilation=2, groups=5),
    general(
        "conv_general",
        [((2, 5, 4, 4), (4, 3, 2, 2)), ((1, 9, 8, 6), (20, 4, 3, 3))],
        stride=(2, 3),
        padding=([-1, 2], [3, -1]),
        kernel_dilation=(1, 2),
        input_dilation=(3, 2),
        groups=2,
        flip=True,
    ),
    transposed("conv_transpose1d", [((2, 5, 3), (2, 2, 3))], 3, 2, 1),
    transposed("conv_transpose2d", [((1, 3, 4, 2), (10, 4, 3, 2))], 2, 1, 1),
    transposed("conv_transpose3d", [((1, 2, 3, 2, 2), (3, 2, 2, 2, 2))], 2, 0, 0),
    *map(convolve, ("full", "same", "valid")),
]

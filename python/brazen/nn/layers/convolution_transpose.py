"""Transposed convolutions. Inputs are (N, *spatial, C) and weights (out, *kernel, in)."""

from brazen.nn.layers._common import PerAxis
from brazen.nn.layers.convolution import _Convolution


class _TransposedConvolution(_Convolution):
    _settings = ("stride", "padding", "dilation", "output_padding")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        output_padding: PerAxis = 0,
        bias: bool = True,
    ) -> None:
        settings = zip(self._settings, (stride, padding, dilation, output_padding), strict=True)
        super().__init__(in_channels, out_channels, kernel_size, bias, **dict(settings))


class ConvTranspose1d(_TransposedConvolution):
    """A transposed convolution over (N, L, C) sequences."""

    _op = "conv_transpose1d"
    _rank = 1


class ConvTranspose2d(_TransposedConvolution):
    """A transposed convolution over (N, H, W, C) images."""

    _op = "conv_transpose2d"
    _rank = 2


class ConvTranspose3d(_TransposedConvolution):
    """A transposed convolution over (N, D, H, W, C) volumes."""

    _op = "conv_transpose3d"
    _rank = 3

"""Decoders, encoders, and products with a few rows of x."""

from quant.reference import HALF_FIELDS

ALL = (75, 80, 90)
AFFINE = "mode::affine<4, 64, BFloat>"
OTHERS = [
    f"mode::{mode}" for mode in ("affine<3, 32, float>", "mxfp4", "mxfp8", "nvfp4", *HALF_FIELDS)
]
INSTANCES = [
    ("quant/matvec.cuh", f"matvec<{AFFINE}, BFloat, 1, 8, 8, 0>", ALL),
    ("quant/matvec.cuh", f"matvec<{AFFINE}, BFloat, 1, 16, 16, 4>", (90,)),
    ("quant/matvec.cuh", "matvec<mode::q6_k, Half, 4, 4, 1, 0>", ALL),
    ("quant/strips.cuh", f"multiply_strips<{AFFINE}, BFloat, 2, 16>", (90,)),
    ("quant/strips.cuh", "multiply_strips<mode::q4_k, Half, 16, 8>", (90,)),
    ("quant/vecmat.cuh", f"vecmat<{AFFINE}, BFloat, 1>", ALL),
    ("quant/vecmat.cuh", "sum_shares<Half>", (75,)),
    ("quant/dequantize.cuh", f"dequantize<{AFFINE}, BFloat, true>", ALL),
    ("quant/quantize.cuh", f"quantize_stream<{AFFINE}, BFloat>", ALL),
    ("quant/quantize.cuh", "quantize_stream<mode::nvfp4, Half>", (75,)),
    ("quant/quantize.cuh", "quantize_block<mode::iq4_nl, float>", (90,)),
    *(("quant/dequantize.cuh", f"dequantize<{each}, float, false>", (75,)) for each in OTHERS),
]

"""Decoders, encoders, and products with a few rows of x."""

ALL = (75, 80, 90)
AFFINE = "mode::affine<4, 64, BFloat>"
GGUF = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs".split()
OTHERS = [f"mode::{mode}" for mode in ("affine<3, 32, float>", "mxfp4", "mxfp8", "nvfp4", *GGUF)]
INSTANCES = [
    ("quant/matvec.cuh", f"matvec<{AFFINE}, BFloat, 1, 4, 4, 3, 6>", ALL),
    ("quant/matvec.cuh", "matvec<mode::q6_k, Half, 4, 4, 1, 3, 4>", ALL),
    ("quant/vecmat.cuh", f"vecmat<{AFFINE}, BFloat, 1>", ALL),
    ("quant/vecmat.cuh", "sum_shares<Half>", (75,)),
    ("quant/dequantize.cuh", f"dequantize<{AFFINE}, BFloat, true>", ALL),
    *(("quant/dequantize.cuh", f"dequantize<{each}, float, false>", (75,)) for each in OTHERS),
]

"""Decoders, encoders, and the gemv kernels."""

from quant.reference import HALF_FIELDS

ALL = (75, 80, 90)
AFFINE = "mode::affine<4, 64, BFloat>"
OTHERS = [
    f"mode::{mode}"
    for mode in ("affine<3, 32, float>", "mxfp4", "mxfp8", "nvfp4", "nf4", *HALF_FIELDS)
]


def gemv(name, decoder, dtype, *rest, on=ALL):
    arguments = ", ".join(map(str, (decoder, f"LoadX<{dtype}>", f"Store<{dtype}>", *rest)))
    return f"quant/gemv/{name}.cuh", f"{name}<{arguments}>", on


INSTANCES = [
    gemv("gemv", AFFINE, "BFloat", "WarpProduct::chunk_simt", 1, 8, 8, "BatchedGemvArgs", on=(75,)),
    gemv("gemv", "mode::q6_k", "Half", "WarpProduct::chunk_mma", 4, 4, 1, "BatchedGemvArgs"),
    gemv(
        "gemv", "mode::nf4", "Half", "WarpProduct::chunk_mma", 1, 4, 1, "BatchedGemvArgs", on=(90,)
    ),
    gemv(
        "gemv_sm90",
        AFFINE,
        "BFloat",
        "WarpProduct::fragment_mma",
        2,
        16,
        "true, GemvArgs",
        on=(90,),
    ),
    gemv(
        "gemv_sm90",
        "mode::q4_k",
        "Half",
        "WarpProduct::fragment_mma",
        16,
        8,
        "true, GemvArgs",
        on=(90,),
    ),
    gemv(
        "gemv_sm90",
        "mode::mxfp4",
        "BFloat",
        "WarpProduct::chunk_mma",
        1,
        16,
        "false, BatchedGemvArgs",
        on=(90,),
    ),
    gemv(
        "gemv_sm90",
        "mode::iq2_s",
        "BFloat",
        "WarpProduct::chunk_mma",
        1,
        16,
        "true, GemvArgs",
        on=(90,),
    ),
    gemv("gemv_transposed", AFFINE, "BFloat", 1),
    ("quant/gemv/gemv_transposed.cuh", "add_splits<Store<Half>>", (75,)),
    ("quant/dequantize.cuh", f"dequantize<{AFFINE}, BFloat, true>", ALL),
    ("quant/quantize.cuh", f"quantize_stream<{AFFINE}, BFloat>", ALL),
    ("quant/quantize.cuh", "quantize_stream<mode::nvfp4, Half>", (75,)),
    ("quant/quantize.cuh", "quantize_block<mode::iq4_nl, float>", (90,)),
    *(("quant/dequantize.cuh", f"dequantize<{each}, float, false>", (75,)) for each in OTHERS),
]

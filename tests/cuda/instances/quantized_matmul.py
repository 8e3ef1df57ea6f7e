"""Quantized products by tiles. A row is (header, instance, architectures)."""

ALL = (75, 80, 90)
AFFINE = "mode::affine<4, 64, BFloat>"
INSTANCES = [
    ("scheduler/expert_sort.cuh", "sort_by_expert", ALL),
    ("quant/general.cuh", f"qmm_general<{AFFINE}, float, true>", (75, 90)),
    ("quant/general.cuh", "qmm_general<mode::q4_k, BFloat, false>", (75, 80)),
    ("quant/arrange.cuh", f"qmm_arrange<{AFFINE}>", (80, 90)),
    ("quant/mma_tile.cuh", f"qmm_mma<{AFFINE}, BFloat, true, 64>", (80,)),
    ("quant/mma_tile.cuh", "qmm_mma<mode::q6_k, Half, false, 16>", (80, 90)),
    ("quant/wgmma_tile.cuh", f"qmm_wgmma<{AFFINE}, BFloat, true, 256, 1>", (90,)),
    ("quant/wgmma_tile.cuh", "qmm_wgmma<mode::nvfp4, Half, false, 16, 2>", (90,)),
]

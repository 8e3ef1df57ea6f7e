"""The quantized gemm. A row is (header, instance, architectures)."""

AFFINE = "mode::affine<4, 64, BFloat>"
SIMT, SM80, SM90 = (f"quant/gemm/{name}_gemm.cuh" for name in ("simt", "sm80", "sm90"))
INSTANCES = [
    ("scheduler/expert_sort.cuh", "sort_by_expert", (75, 80, 90)),
    (SIMT, f"simt_gemm<{AFFINE}, float, true, Store<float>>", (75, 90)),
    (SIMT, "simt_gemm<mode::q4_k, BFloat, false, Store<BFloat>>", (75, 80)),
    ("quant/gemm/prologue.cuh", f"gemm_prologue<{AFFINE}>", (80, 90)),
    (SM80, f"sm80_gemm<{AFFINE}, BFloat, true, Store<BFloat>, 64>", (80,)),
    (SM80, "sm80_gemm<mode::q6_k, Half, false, Addmm<Store<Half>>, 16>", (80, 90)),
    (SM90, f"sm90_gemm<{AFFINE}, BFloat, true, Store<BFloat>, 256, 1>", (90,)),
    (SM90, "sm90_gemm<mode::nvfp4, Half, false, Store<Half>, 16, 2>", (90,)),
]

"""The gemvs that do a whole fused step, and the kernels that finish other products."""

AFFINE = "mode::affine<4, 64, BFloat>"
PLAIN = "Finish<NoSteps, Outputs<Output<1, 0, BFloat>>>"
GATED = "Finish<Chain<Step<row::multiply, BFloat, 0, 1, 1>>, Outputs<Output<0, 2, BFloat>>>"


def adding(operand, output=0):
    step = "Chain<Step<row::add, BFloat, 0, 1, 1>>"
    return f"Finish<{step}, Outputs<Output<{output}, 2, BFloat>>, {operand}>"


RESIDUAL = adding("ByRow<1, BFloat>")
BIASED = adding("ByExpert<0, BFloat>", 7)
ADAPTED = adding("LowRank<0, float, float, BFloat>")

INSTANCES = [
    (
        "quant/gemv/fused.cuh",
        f"gemv_sm90<{AFFINE}, NormalizeX<BFloat, true, 640>, RunPrograms<BFloat, {GATED}>, "
        "WarpProduct::fragment_mma, 2, 16, true, Fused<GemvArgs, true>>",
        (90,),
    ),
    (
        "quant/gemv/fused.cuh",
        f"gemv<{AFFINE}, NormalizeX<BFloat, false, 0>, RunPrograms<BFloat, {ADAPTED}, {PLAIN}>, "
        "WarpProduct::chunk_simt, 1, 8, 8, Fused<BatchedGemvArgs, false>>",
        (75,),
    ),
    (
        "quant/gemv/fused.cuh",
        f"gemv<mode::mxfp4, LoadX<BFloat>, SumExperts<BFloat, {BIASED}, 7, BFloat, BFloat, "
        f"{RESIDUAL}>, WarpProduct::chunk_mma, 1, 8, 4, Fused<BatchedGemvArgs, false>>",
        (80,),
    ),
    (
        "quant/gemm/fused.cuh",
        f"sm90_gemm<{AFFINE}, BFloat, true, RunOnTile<BFloat, 8, {GATED}>, 256, 1, "
        "FusedGemmArgs<true>>",
        (90,),
    ),
    (
        "quant/gemm/fused.cuh",
        f"sm80_gemm<{AFFINE}, BFloat, true, RunOnTile<BFloat, 1, {RESIDUAL}, {PLAIN}>, 32, "
        "FusedGemmArgs<false>>",
        (80,),
    ),
    ("epilogue/finish.cuh", f"finish_products<8, BFloat, 2, {GATED}>", (75,)),
    ("epilogue/finish.cuh", f"finish_experts<8, BFloat, {BIASED}, BFloat, {RESIDUAL}>", (90,)),
]

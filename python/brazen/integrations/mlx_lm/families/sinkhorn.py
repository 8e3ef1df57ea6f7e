"""DeepSeek-V4.1's Sinkhorn iterations on tiny matrices, in one launch where mlx-lm takes 78."""

import functools
from collections.abc import Callable
from typing import Any

import brazen.core as mx

# A lane has one element. Lanes that differ in their low bits share a row, and the rest a column.
SOURCE = """
    const auto i = cooperative_groups::this_grid().thread_rank();
    float value = i < matrices_shape[0] ? matrices[i] : 1.0f;
    for (int turn = 0; turn < TURNS; ++turn) {
        const int nearest = turn % 2 == 0 ? SIDE : 1;
        float sum = value;
        for (int reach = nearest; reach < nearest * SIDE; reach *= 2)
            sum += __shfl_xor_sync(0xffffffffU, sum, reach);
        value /= sum + eps[0];
    }
    if (i < matrices_shape[0]) balanced[i] = value;
"""
SIDES = (2, 4)  # Powers of two whose matrices fit in a warp.
THREADS = 128


@functools.cache
def _kernel() -> Any:
    return mx.fast.cuda_kernel("sinkhorn", ["matrices", "eps"], ["balanced"], SOURCE)


@functools.cache
def _fused(original: Callable[..., mx.array], iterations: int) -> Any:
    @mx.custom_function
    def balance(matrices: mx.array, eps: mx.array) -> mx.array:
        (balanced,) = _kernel()(
            # As a sum, eps is computed once and stays on the GPU.
            inputs=[matrices.flatten(), eps.astype(mx.float32).reshape(1) + 0],
            output_shapes=[matrices.shape],
            output_dtypes=[mx.float32],
            template=[("SIDE", matrices.shape[-1]), ("TURNS", 2 * iterations - 1)],
            grid=(-(-matrices.size // THREADS) * THREADS, 1, 1),
            threadgroup=(THREADS, 1, 1),
        )
        return balanced

    @balance.vjp
    def _(primals: Any, cotangent: mx.array, output: mx.array) -> Any:
        return mx.vjp(lambda m, e: original(m, iters=iterations, eps=e), primals, [cotangent])[1]

    return balance


def sinkhorn(
    original: Callable[..., mx.array], comb: mx.array, *, iters: int, eps: mx.array
) -> mx.array:
    fits = comb.dtype == mx.float32 and comb.shape[-1] in SIDES and comb.size > 0 and iters > 0
    if fits and mx.default_device() == mx.gpu:
        return _fused(original, iters)(comb, eps)
    return original(comb, iters=iters, eps=eps)

"""Quantized products of many tokens, beside cuBLAS in bfloat16."""

import functools
from collections.abc import Callable

import numpy as np
import timing
import torch

import brazen.core as mx

N, K = 14336, 4096
# Several times the L2 cache.
ROTATED_BYTES = 200_000_000
EXPERTS, CHOSEN, EXPERT_ROWS = 64, 8, 2048
# The arguments of `products`.
PRODUCTS = [
    ("4 bits", (16, 64, 256, 2048)),
    ("q4_k", (16, 64, 256, 2048), "q4_k"),
    ("8 bits", (16, 256), "affine", 8),
    ("mxfp4", (16, 256, 2048), "mxfp4"),
    ("q6_k", (16, 256, 2048), "q6_k"),
    ("4 bits, x @ W", (16, 256, 2048), "affine", 4, False),
]


def copies(
    shape: tuple[int, ...], mode: str = "affine", bits: int | None = None
) -> list[list[mx.array]]:
    """Enough sets of packed weights that none is found in the cache."""
    parts = mx.quantize(mx.random.normal(shape, mx.bfloat16), mode=mode, bits=bits)
    count = 1 + ROTATED_BYTES // sum(part.nbytes for part in parts)
    sets = [[mx.roll(part, turn, axis=-2) for part in parts] for turn in range(count)]
    mx.eval(sets)
    return sets


def activations(*shape: int) -> mx.array:
    x = mx.random.normal(shape, mx.bfloat16)
    mx.eval(x)
    return x


def product_micros(
    x: mx.array,
    sets: list[list[mx.array]],
    product: Callable[..., mx.array] = mx.quantized_matmul,
    **options: object,
) -> list[float]:
    def call(parts: list[mx.array]) -> mx.array:
        # Products of the very same x would share their launches.
        return product(mx.stop_gradient(x), *parts, **options)

    return timing.our_micros([functools.partial(call, parts) for parts in sets])


@functools.cache
def cublas_micros(tokens: int, transpose: bool) -> list[float]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    x = normal(tokens, K if transpose else N)
    weights = [normal(N, K) for _ in range(4)]
    return timing.torch_micros(
        [functools.partial(torch.matmul, x, w.T if transpose else w) for w in weights * 3]
    )


def products(
    label: str,
    sizes: tuple[int, ...],
    mode: str = "affine",
    bits: int | None = None,
    transpose: bool = True,
) -> None:
    sets = copies((N, K), mode, bits)
    for tokens in sizes:
        x = activations(tokens, K if transpose else N)
        ours = product_micros(x, sets, mode=mode, bits=bits, transpose=transpose)
        timing.row(
            f"{label}, M={tokens}", ours, "cuBLAS bfloat16", cublas_micros(tokens, transpose)
        )


def experts(tokens: int) -> None:
    ranks = np.random.default_rng(0).random((tokens, EXPERTS)).argsort()
    indices = mx.array(np.sort(ranks[:, :CHOSEN], axis=None).astype(np.uint32))
    x = activations(tokens * CHOSEN, 1, K)
    sets = copies((EXPERTS, EXPERT_ROWS, K))
    ours = product_micros(x, sets, mx.gather_qmm, rhs_indices=indices, sorted_indices=True)
    work = f"gather_qmm, {tokens} tokens to {CHOSEN} of {EXPERTS} experts with N={EXPERT_ROWS}"
    timing.row(
        work, ours, "our product with one expert", product_micros(x, copies((EXPERT_ROWS, K)))
    )


def main() -> None:
    timing.heading("quantized GEMM")
    for case in timing.cases(PRODUCTS):
        products(*case)
    timing.heading("quantized GEMM over experts")
    for tokens in timing.cases([2048]):
        experts(tokens)


if __name__ == "__main__":
    main()

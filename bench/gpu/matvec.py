"""Quantized products of a few tokens, beside PyTorch's int4 kernel and the speed of memory."""

import functools
import statistics

import numpy as np
import results
import timing
import torch
from quantized_matmul import ROTATED_BYTES, K, N, activations, copies, product_micros
from random_gguf import SMALL_BLOCKS, random_matrix

import brazen.core as mx

# Of Llama-3.1-8B.
SHAPES = [(N, K), (K, N), (K, K), (1024, K), (128256, K)]
GROUP = 64
FORMATS = [
    *(("affine", bits) for bits in (4, 2, 3, 5, 6, 8)),
    *((mode, None) for mode in ("mxfp4", "mxfp8", "nvfp4", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0")),
    *((mode, None) for mode in ("q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs")),
    *((mode, None) for mode in SMALL_BLOCKS),
]


def random_copies(mode: str) -> list[list[mx.array]]:
    """As `copies`, for a type with no encoder."""
    blocks = mx.array(random_matrix(np.random.default_rng(0), (N, K), mode))
    sets = [[mx.roll(blocks, turn, axis=0)] for turn in range(1 + ROTATED_BYTES // blocks.nbytes)]
    mx.eval(sets)
    return sets


def int4_micros(tokens: int, n: int, k: int) -> list[float]:
    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    def call() -> functools.partial[torch.Tensor]:
        codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
        packed = torch._convert_weight_to_int4pack(codes, 8)
        return functools.partial(
            torch._weight_int4pack_mm, x, packed, GROUP, normal(k // GROUP, n, 2)
        )

    x = normal(tokens, k)
    return timing.torch_micros([call() for _ in range(1 + ROTATED_BYTES // (n * k // 2))] * 3)


def read_ceiling() -> float:
    """Bytes in a microsecond, for PyTorch's sum of a gibibyte."""
    values = torch.randn(1 << 28, device="cuda")
    return float(values.nbytes / statistics.median(timing.torch_micros([values.sum] * 3)))


def main() -> None:
    timing.heading("4-bit gemv")
    for n, k in timing.cases(SHAPES):
        sets = copies((n, k))
        for tokens in (1, 2, 4, 8) if (n, k) == (N, K) else (1,):
            ours = product_micros(activations(tokens, k), sets)
            timing.row(f"4 bits, N={n}, K={k}, M={tokens}", ours, "int4", int4_micros(tokens, n, k))

    ceiling = read_ceiling()
    print(f"\n### Each format at N={N}, K={K}, M=1. The read ceiling is {ceiling / 1e3:.0f} GB/s\n")
    print("| Format | x @ W.T, µs | Of the ceiling | x @ W, µs | Of the ceiling |")
    print("|---|---|---|---|---|")
    for mode, bits in timing.cases(FORMATS):
        sets = random_copies(mode) if mode in SMALL_BLOCKS else copies((N, K), mode, bits)
        floor = sum(part.nbytes for part in sets[0]) / ceiling
        cells = [mode if bits is None else f"{mode}, {bits} bits"]
        for width, kernel in ((K, "gemv"), (N, "transposed gemv")):
            x = activations(1, width)
            ours = product_micros(x, sets, mode=mode, bits=bits, transpose=width == K)
            results.record(
                cells[0], ours, "a plain read", [floor], "µs", f"{kernel} in each format"
            )
            cells += [results.median_and_range(ours), f"{floor / statistics.median(ours):.0%}"]
        print("|", " | ".join(cells), "|", flush=True)

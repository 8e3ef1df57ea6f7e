"""Paged attention in bfloat16, at Llama-3.1-8B's sizes, on shuffled pages.

The peers read contiguous caches of 16 bits, with one call for each group of equal sequences.
"""

from functools import partial
from typing import Any

import numpy as np
import timing
from attention import (
    HEADS,
    KEY_HEADS,
    MOST_SETS,
    ROTATED_BYTES,
    WIDTH,
    attend,
    attention_shapes,
    peer_attend,
)

import brazen.core as mx

PAGE_SIZE = 64

# Groups of (sequences, tokens of each, length), and the bits of the cache.
Groups = list[tuple[int, int, int]]
CASES: dict[str, tuple[Groups, int]] = {
    "decode, 1 x 512 keys": ([(1, 1, 512)], 16),
    "decode, 1 x 4096 keys": ([(1, 1, 4096)], 16),
    "decode, 1 x 16384 keys": ([(1, 1, 16384)], 16),
    "decode, 16 x 700 keys": ([(16, 1, 700)], 16),
    "decode, 64 x 700 keys": ([(64, 1, 700)], 16),
    "decode, 256 x 700 keys": ([(256, 1, 700)], 16),
    "decode, 15 x 500 and 1 x 16384 keys": ([(15, 1, 500), (1, 1, 16384)], 16),
    "5 draft tokens on 4096 keys": ([(1, 5, 4096)], 16),
    "prefill, 64 on a cache of 16384": ([(1, 64, 16384)], 16),
    "prefill, 4 x 512": ([(4, 512, 512)], 16),
    "prefill, 8192": ([(1, 8192, 8192)], 16),
    "prefill of 2048 beside 64 x 700 keys": ([(64, 1, 700), (1, 2048, 2048)], 16),
    "8-bit decode, 1 x 16384 keys": ([(1, 1, 16384)], 8),
    "8-bit decode, 256 x 700 keys": ([(256, 1, 700)], 8),
    "8-bit prefill, 2048": ([(1, 2048, 2048)], 8),
}


def paged_inputs(groups: Groups, bits: int) -> list[Any]:
    rows, tokens, pages = [], 0, 0
    for sequences, count, length in groups:
        for _ in range(sequences):
            rows.append((tokens, count, length, pages))
            tokens, pages = tokens + count, pages + -(-length // PAGE_SIZE)
    pools = [mx.random.normal((pages, KEY_HEADS, PAGE_SIZE, WIDTH), mx.bfloat16) for _ in "kv"]
    return [
        mx.random.normal((tokens, HEADS, WIDTH), mx.bfloat16),
        *(list(mx.quantize(pool, bits=8)) if bits == 8 else [pool] for pool in pools),
        *(mx.array(x, mx.int32) + 0 for x in (rows, np.random.default_rng(0).permutation(pages))),
    ]


def contiguous_micros(groups: Groups, sets: int) -> list[float]:
    def run(inputs: list[list[mx.array]]) -> list[mx.array]:
        return [attend(*each) for each in inputs]

    shapes = [attention_shapes(*group) for group in groups]
    made = [
        [[mx.random.normal(shape, mx.bfloat16) for shape in each] for each in shapes]
        for _ in range(sets)
    ]
    mx.eval(made)
    return timing.our_micros([partial(run, inputs) for inputs in made])


def torch_micros(groups: Groups, sets: int) -> list[float]:
    """Queries that are fewer than their keys get no mask."""
    import torch

    def run(inputs: list[list[Any]]) -> list[Any]:
        return [peer_attend(*each) for each in inputs]

    normal = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    shapes = [attention_shapes(*group) for group in groups]
    made = [[[normal(shape) for shape in each] for each in shapes] for _ in range(sets)]
    return timing.torch_micros([partial(run, inputs) for inputs in made])


def main() -> None:
    timing.heading("paged attention")
    beside_our_own = []
    paged = partial(mx.fast.paged_attention, scale=WIDTH**-0.5)
    for work, (groups, bits) in timing.cases(CASES.items()):
        keys = sum(sequences * length for sequences, _, length in groups)
        sets = min(MOST_SETS, 1 + int(ROTATED_BYTES / (keys * 2 * KEY_HEADS * WIDTH * bits / 8)))
        made = [paged_inputs(groups, bits) for _ in range(sets)]
        mx.eval(made)
        ours = timing.our_micros([partial(paged, *inputs) for inputs in made])
        timing.row(work, ours, "sdpa", torch_micros(groups, sets))
        beside_our_own.append((work, ours, contiguous_micros(groups, sets)))
    timing.heading("paged attention, beside our contiguous kernels")
    for work, ours, theirs in beside_our_own:
        timing.row(work, ours, "contiguous", theirs)

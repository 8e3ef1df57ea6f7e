"""Norms, RoPE and attention in bfloat16 at Llama-3.1-8B's sizes, beside PyTorch."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import timing

import brazen.core as mx

HEADS, KEY_HEADS, WIDTH = 32, 8, 128
# Each case has enough sets of inputs to pass this, and so the L2 cache, or the most sets.
ROTATED_BYTES, MOST_SETS = 200e6, 64

Shape = tuple[int, ...]
Function = Callable[..., Any]


def compare(work: str, shapes: list[Shape], ours: Function, peer: str, theirs: Function) -> None:
    import torch

    def arrays() -> list[mx.array]:
        return [mx.random.normal(shape, mx.bfloat16) for shape in shapes]

    def tensors() -> list[Any]:
        return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]

    sets = [arrays()]
    count = min(MOST_SETS, 1 + int(ROTATED_BYTES / sum(x.nbytes for x in sets[0])))
    sets += [arrays() for _ in range(count - 1)]
    mx.eval(sets)
    micros = timing.our_micros([partial(ours, *inputs) for inputs in sets])
    peer_micros = timing.torch_micros([partial(theirs, *tensors()) for _ in sets])
    timing.row(work, micros, peer, peer_micros)


def rows() -> None:
    import torch
    from torch.nn import functional

    for count in (1, 4096):
        compare(
            f"rms_norm, {count} x 4096",
            [(count, 4096), (4096,)],
            lambda x, weight: mx.fast.rms_norm(x, weight, 1e-5),
            "rms_norm",
            lambda x, weight: functional.rms_norm(x, (4096,), weight, 1e-5),
        )
    options = {"traditional": False, "base": 5e5, "scale": 1.0, "offset": 100}
    for count in (1, 4096):
        compare(
            f"rope, {count} positions",
            [(1, count, HEADS, WIDTH)],
            lambda x: mx.fast.rope(x.swapaxes(1, 2), WIDTH, **options),
            "a copy",
            lambda x: x.clone(),
        )
    targets, peer_targets = mx.arange(1024), torch.arange(1024, device="cuda")
    compare(
        "cross_entropy, 1024 x 128256",
        [(1024, 128256)],
        lambda x: mx.fast.cross_entropy(x, targets),
        "cross_entropy",
        lambda x: functional.cross_entropy(x, peer_targets, reduction="none"),
    )


def attention_shapes(batch: int, queries: int, keys: int) -> list[Shape]:
    return [(batch, HEADS, queries, WIDTH)] + [(batch, KEY_HEADS, keys, WIDTH)] * 2


def attend(q: mx.array, k: mx.array, v: mx.array) -> mx.array:
    return mx.fast.scaled_dot_product_attention(q, k, v, scale=WIDTH**-0.5, mask="causal")


def peer_attend(q: Any, k: Any, v: Any) -> Any:
    from torch.nn.functional import scaled_dot_product_attention

    return scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)


def decode() -> None:
    for batch, keys in ((1, 512), (1, 4096), (1, 32768), (8, 4096)):
        work = f"decode, batch {batch}, {keys} keys"
        compare(work, attention_shapes(batch, 1, keys), attend, "sdpa", peer_attend)


def prefill() -> None:
    for batch, length in ((1, 512), (4, 1024), (1, 4096)):
        work = f"causal prefill, batch {batch} x {length}"
        compare(work, attention_shapes(batch, length, length), attend, "sdpa", peer_attend)


def training() -> None:
    import torch

    def ours(cotangent: mx.array, *inputs: mx.array) -> Any:
        outputs, gradients = mx.vjp(attend, inputs, [cotangent])
        return [*outputs, *gradients]

    def theirs(cotangent: Any, *inputs: Any) -> Any:
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(peer_attend(*leaves), leaves, cotangent)

    shapes = attention_shapes(4, 1024, 1024)
    compare("forward and backward, batch 4 x 1024", [shapes[0], *shapes], ours, "sdpa", theirs)


def main(*names: str) -> None:
    for section in timing.cases((rows, decode, prefill, training)):
        if not names or section.__name__ in names:
            timing.heading("norms, RoPE and loss" if section is rows else "attention")
            section()


if __name__ == "__main__":
    main(*sys.argv[1:])

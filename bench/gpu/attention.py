"""Norms, RoPE and attention in bfloat16 beside PyTorch, at Llama-3.1-8B's sizes unless stated."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import timing

import brazen.core as mx

HEADS, KEY_HEADS, WIDTH = 32, 8, 128
# Each case has enough sets of inputs to pass this, and so the L2 cache, or the most sets.
ROTATED_BYTES, MOST_SETS = 200e6, 64
LOWEST = mx.finfo(mx.bfloat16).min

Shape = tuple[int, ...]
Function = Callable[..., Any]


def compare(
    work: str,
    shapes: list[Shape],
    ours: Function,
    peer: str,
    theirs: Function,
    prepare: Function = lambda *inputs: inputs,
) -> None:
    """`prepare` turns our inputs into the arguments of `ours`, and is not timed."""
    import torch

    def arrays() -> list[mx.array]:
        return [mx.random.normal(shape, mx.bfloat16) for shape in shapes]

    def tensors() -> list[Any]:
        return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]

    sets = [arrays()]
    count = min(MOST_SETS, 1 + int(ROTATED_BYTES / sum(x.nbytes for x in sets[0])))
    sets += [arrays() for _ in range(count - 1)]
    sets = [prepare(*inputs) for inputs in sets]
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

    return scaled_dot_product_attention(
        q, k, v, is_causal=q.shape[2] == k.shape[2], enable_gqa=True
    )


def decode() -> None:
    for batch, keys in ((1, 512), (1, 4096), (1, 32768), (8, 4096)):
        work = f"decode, batch {batch}, {keys} keys"
        compare(work, attention_shapes(batch, 1, keys), attend, "sdpa", peer_attend)


def prefill() -> None:
    for batch, length in ((1, 512), (4, 1024), (1, 4096)):
        work = f"causal prefill, batch {batch} x {length}"
        compare(work, attention_shapes(batch, length, length), attend, "sdpa", peer_attend)
    shapes = attention_shapes(1, 64, 16384)
    compare("causal prefill, 64 on a cache of 16384", shapes, attend, "sdpa, no mask", peer_attend)


def quantized_cache() -> None:
    """The peer reads a cache of 16 bits."""

    def ours(bits: int, q: mx.array, k: list[mx.array], v: list[mx.array]) -> mx.array:
        queries, keys = q.shape[2], k[0].shape[3]
        grouped = mx.unflatten(q * WIDTH**-0.5, 1, (KEY_HEADS, -1))
        scores = mx.quantized_matmul(grouped, *k, bits=bits)
        if queries > 1:
            scores = mx.where(band(queries, keys), scores, LOWEST)
        return mx.quantized_matmul(mx.softmax(scores, -1), *v, transpose=False, bits=bits)

    def pack(bits: int, q: mx.array, *cache: mx.array) -> list[Any]:
        return [q, *(mx.quantize(rows[:, :, None], bits=bits) for rows in cache)]

    for bits, queries, keys in ((8, 1, 16384), (4, 1, 16384), (8, 1, 1024), (8, 2048, 2048)):
        compare(
            f"{bits}-bit cache, {queries} x {keys}",
            attention_shapes(1, queries, keys),
            partial(ours, bits),
            "sdpa, 16 bits",
            peer_attend,
            partial(pack, bits),
        )


def band(queries: int, keys: int, window: int = 1 << 30) -> mx.array:
    behind = mx.arange(keys - queries, keys)[:, None] - mx.arange(keys)
    return (behind >= 0) & (behind < window)


def head_shapes(heads: Shape, queries: int, keys: int, widths: Shape) -> list[Shape]:
    return [(1, heads[0], queries, widths[0])] + [(1, heads[1], keys, width) for width in widths]


def windows() -> None:
    """With sinks, and a mask array as mlx-lm passes. The peer is causal, and has no window."""
    for model, heads, width, window in (
        ("gpt-oss", (64, 8), 64, 128),
        ("Gemma 3", (16, 8), 256, 1024),
    ):
        for queries, keys in ((2048, 2048), (1, 16384)):
            options = {
                "mask": band(queries, keys, window),
                "sinks": mx.zeros(heads[0], mx.bfloat16),
            }
            compare(
                f"{model}'s window of {window}, {queries} x {keys}",
                head_shapes(heads, queries, keys, (width, width)),
                partial(mx.fast.scaled_dot_product_attention, scale=width**-0.5, **options),
                "sdpa, no window",
                peer_attend,
            )


def soft_caps() -> None:
    """Gemma 2's attention, as its model writes it out. The peer has no cap."""

    def ours(mask: mx.array | None, q: mx.array, k: mx.array, v: mx.array) -> mx.array:
        scores = mx.unflatten(q / 16, 1, (8, 2)) @ k[:, :, None].swapaxes(-1, -2)
        scores = mx.tanh(scores / 50) * 50
        scores = scores if mask is None else mx.where(mask, scores, LOWEST)
        return mx.softmax(scores, -1) @ v[:, :, None]

    for queries, keys in ((2048, 2048), (1, 4096)):
        compare(
            f"soft cap, heads of 256, {queries} x {keys}",
            head_shapes((16, 8), queries, keys, (256, 256)),
            partial(ours, band(queries, keys) if queries > 1 else None),
            "sdpa, no cap",
            peer_attend,
        )


def head_sizes() -> None:
    for widths in ((64, 64), (192, 128), (256, 256), (512, 512)):
        for queries, keys in ((2048, 2048), (1, 32768)):
            work = f"16 heads on 2, of {widths[0]} and {widths[1]}, {queries} x {keys}"
            compare(work, head_shapes((16, 2), queries, keys, widths), attend, "sdpa", peer_attend)


def latent() -> None:
    """As DeepSeek-V3's model writes it: the scores of the rotated features are a mask."""
    import torch

    def ours(mask: mx.array | None, q2: mx.array, k2: mx.array, *qkv: mx.array) -> mx.array:
        scores = (q2 * 0.07) @ k2.swapaxes(-1, -2)
        scores = scores if mask is None else mx.where(mask, scores, LOWEST)
        return mx.fast.scaled_dot_product_attention(*qkv[:2], qkv[-1], scale=0.07, mask=scores)

    def peer_prefill(q2: Any, k2: Any, q: Any, k: Any, v: Any) -> Any:
        return peer_attend(torch.cat([q, q2], -1), torch.cat([k, k2.expand_as(q2)], -1), v)

    def peer_decode(q2: Any, k2: Any, q: Any, k: Any) -> Any:
        return torch.softmax(0.07 * (q[:, :, 0] @ k[0].mT + q2[:, :, 0] @ k2[0].mT), -1) @ k[0]

    shapes = head_shapes((32, 1), 2048, 2048, (64,)) + [(1, 32, 2048, 128)] * 3
    compare("latent, 2048 x 2048", shapes, partial(ours, band(2048, 2048)), "sdpa", peer_prefill)
    shapes = head_shapes((32, 1), 1, 16384, (64,)) + head_shapes((32, 1), 1, 16384, (512,))
    compare("latent, 1 x 16384", shapes, partial(ours, None), "matmul and softmax", peer_decode)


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
    variants = (quantized_cache, windows, soft_caps, head_sizes, latent)
    for section in timing.cases((rows, decode, prefill, *variants, training)):
        if not names or section.__name__ in names:
            timing.heading("norms, RoPE and loss" if section is rows else "attention")
            section()


if __name__ == "__main__":
    main(*sys.argv[1:])

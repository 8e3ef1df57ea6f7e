"""Reductions, scans, softmax, sorts, sampling and fused reductions beside PyTorch's."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import timing
import torch

import brazen.core as mx
from brazen import nn

ELEMENTS = 1 << 28
VOCABULARY = 128_256
# Small inputs are fresh from the kernel before, as in a model, so they stay in the cache.
SMALL_CALLS = 16


def our_filter(x: mx.array, _: int) -> mx.array:
    return mx.fast.filter_logits(x, top_k=40, top_p=0.9)


def torch_filter(x: torch.Tensor, _: int) -> torch.Tensor:
    falling, order = x.sort(descending=True)
    shares = falling.softmax(-1)
    is_dropped = shares.cumsum(-1) - shares >= 0.9
    is_dropped[..., 40:] = True
    return x.scatter(-1, order, falling.masked_fill(is_dropped, -math.inf))


def our_router(x: mx.array, _: int) -> tuple[mx.array, mx.array]:
    gates = mx.softmax(x, -1)
    experts = mx.argpartition(gates, -8, -1)[..., -8:]
    weights = mx.take_along_axis(gates, experts, -1)
    return weights / weights.sum(-1, keepdims=True), experts


def torch_router(x: torch.Tensor, _: int) -> tuple[torch.Tensor, torch.Tensor]:
    weights, experts = x.softmax(-1).topk(8)
    return weights / weights.sum(-1, keepdim=True), experts


OPS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "sum": (mx.sum, torch.sum),
    "max": (mx.max, torch.amax),
    "argmax": (mx.argmax, torch.argmax),
    "cumsum": (mx.cumsum, torch.cumsum),
    "logsumexp": (mx.logsumexp, torch.logsumexp),
    "softmax": (mx.softmax, torch.softmax),
    "argsort": (mx.argsort, lambda x, axis: torch.argsort(x, dim=axis, stable=True)),
    "topk": (lambda x, axis: mx.topk(x, 50, axis), lambda x, axis: x.topk(50, axis, sorted=False)),
    "top-k+top-p": (our_filter, torch_filter),
    "router": (our_router, torch_router),
    "var": (mx.var, lambda x, axis: x.var(axis, correction=0)),
    "mean-square": (lambda x, axis: (x * x).mean(axis), lambda x, axis: (x * x).mean(axis)),
    "log-softmax": (nn.log_softmax, torch.log_softmax),
}
STREAMS = [
    ((ELEMENTS,), 0),
    ((16384, 16384), 1),
    ((16384, 16384), 0),
    ((32, 1024, 8192), 0),
    ((ELEMENTS // 64, 64), 1),
]
# The ops, the dtypes, and the shapes with their axes.
TABLE: list[tuple[str, str, Sequence[tuple[tuple[int, ...], int]]]] = [
    ("sum max cumsum", "float32 bfloat16", STREAMS),
    ("argmax", "float32", STREAMS[1:3]),
    (
        "softmax",
        "float32 bfloat16",
        [((1 << 20, 128), 1), ((32768, 4096), 1), ((1024, VOCABULARY), 1)],
    ),
    ("logsumexp argmax softmax cumsum argsort", "bfloat16", [((1, VOCABULARY), 1)]),
    (
        "argsort",
        "bfloat16 float32",
        [((1, 128), 1), ((8192, 128), 1), ((1024, 4096), 1), ((1 << 24,), 0)],
    ),
    ("topk top-k+top-p", "float32", [((1, VOCABULARY), 1), ((64, VOCABULARY), 1)]),
    ("router", "bfloat16", [((1, 128), 1), ((2048, 128), 1)]),
    ("var mean-square", "float32", [((16384, 4096), 1), ((16384, 4096), 0), ((1 << 26,), 0)]),
    ("log-softmax", "bfloat16", [((16384, 4096), 1)]),
]


@cache
def pools(dtype: str) -> tuple[mx.array, torch.Tensor]:
    ours = mx.random.normal((ELEMENTS // 64,)).astype(getattr(mx, dtype))
    theirs = torch.randn(ELEMENTS // 64, device="cuda").to(getattr(torch, dtype))
    return mx.tile(ours, 64), theirs.repeat(64)


def compare(op: str, dtype: str, shape: tuple[int, ...], axis: int) -> None:
    size = math.prod(shape)
    calls = max(1, min(ELEMENTS // size // 2, SMALL_CALLS))
    ours, theirs = (
        [
            partial(function, pool[i * size : (i + 1) * size].reshape(shape), axis)
            for i in range(calls)
        ]
        for function, pool in zip(OPS[op], pools(dtype), strict=True)
    )
    mx.eval([call.args[0] for call in ours])
    work = f"{op}, {dtype}, {' x '.join(map(str, shape))}, axis {axis}"
    timing.row(work, timing.our_micros(ours), "PyTorch", timing.torch_micros(theirs))


def main() -> None:
    timing.heading("reductions, scans and sorts")
    for ops, dtypes, shapes in TABLE:
        for op in timing.cases(ops.split()):
            for dtype in dtypes.split():
                for shape, axis in shapes:
                    compare(op, dtype, shape, axis)


if __name__ == "__main__":
    main()

"""Dense, masked and gathered products, convolution and the FFT, beside PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import timing
import torch

import brazen.core as mx

SIZE = 4096
DTYPES = {"bfloat16": (mx.bfloat16, torch.bfloat16), "float32": (mx.float32, torch.float32)}
functional = torch.nn.functional


def normal(dtype: str, *shapes: tuple[int, ...]) -> tuple[list[mx.array], list[torch.Tensor]]:
    """Random inputs of each shape, for us and for PyTorch."""
    ours, theirs = DTYPES[dtype]
    arrays = [mx.random.normal(shape).astype(ours) for shape in shapes]
    mx.eval(arrays)
    return arrays, [torch.randn(shape, dtype=theirs, device="cuda") for shape in shapes]


def compare(
    work: str,
    peer: str,
    ours: Callable[..., Any],
    theirs: Callable[..., Any],
    inputs: list[tuple[list[mx.array], list[torch.Tensor]]],
) -> None:
    our_time = timing.our_micros([partial(ours, *arrays) for arrays, _ in inputs])
    their_time = timing.torch_micros([partial(theirs, *tensors) for _, tensors in inputs])
    timing.row(work, our_time, peer, their_time)


def products() -> None:
    timing.heading("dense GEMM, N = K = 4096")
    for dtype, rows in (("bfloat16", 1), ("bfloat16", SIZE), ("float32", SIZE)):
        inputs = [normal(dtype, (rows, SIZE), (SIZE, SIZE)) for _ in range(4 if rows == 1 else 2)]
        compare(f"{dtype}, M = {rows}", "matmul", lambda x, w: x @ w.T, functional.linear, inputs)


def adapters() -> None:
    timing.heading("a float32 adapter of rank 8")
    for dtype in DTYPES:
        inputs = []
        for _ in range(4):
            wide, narrow = normal(dtype, (SIZE, SIZE)), normal("float32", (SIZE, 8))
            inputs.append((wide[0] + narrow[0], wide[1] + narrow[1]))
        peer = "matmul in float32"
        compare(f"x A, {dtype}", peer, mx.matmul, lambda x, a: x.float() @ a, inputs)
        compare(f"x' A, {dtype}", peer, lambda x, a: x.T @ a, lambda x, a: x.T.float() @ a, inputs)


def masked_case(dtype: str, block: int, which: str) -> None:
    blocks = SIZE // block
    theirs = torch.rand(blocks, blocks, device="cuda") < 0.25
    ours = mx.array(theirs.cpu().numpy())

    def masked(x: torch.Tensor) -> torch.Tensor:
        return x * theirs.repeat_interleave(block, 0).repeat_interleave(block, 1)

    peers = {
        "mask_out": lambda a, b: masked(a @ b),
        "mask_lhs": lambda a, b: masked(a) @ b,
        "mask_rhs": lambda a, b: a @ masked(b),
    }
    compare(
        f"{dtype}, blocks of {block}, {which}",
        "expand and multiply",
        lambda a, b: mx.block_masked_mm(a, b, block, **{which: ours}),
        peers[which],
        [normal(dtype, (SIZE, SIZE), (SIZE, SIZE)) for _ in range(2)],
    )


def masked_products() -> None:
    timing.heading("`block_masked_mm` at 4096, a quarter live")
    for dtype in DTYPES:
        for block in (64, 32):
            for which in ("mask_out", "mask_lhs", "mask_rhs"):
                masked_case(dtype, block, which)


def experts_case(rows: int) -> None:
    experts, width = 32, 2048
    theirs = (torch.arange(rows, device="cuda") * experts) // rows
    ends = torch.bincount(theirs, minlength=experts).cumsum(0).int()
    ours = mx.array(theirs.int().cpu().numpy())
    compare(
        f"{rows} rows",
        "grouped_mm",
        lambda x, w: mx.gather_mm(x[:, None], w.swapaxes(1, 2), None, ours),
        lambda x, w: torch._grouped_mm(x, w.mT, ends),
        [normal("bfloat16", (rows, width), (experts, width, width)) for _ in range(2)],
    )


def convolution_case(dtype: str, side: int, channels: int, groups: int) -> None:
    shapes = (32, side, side, channels), (channels, 3, 3, channels // groups)
    compare(
        f"{dtype}, 32 x {side} x {side} x {channels}, groups = {groups}",
        "cuDNN",
        partial(mx.conv2d, padding=1, groups=groups),
        lambda x, w: functional.conv2d(x.movedim(3, 1), w.movedim(3, 1), padding=1, groups=groups),
        [normal(dtype, *shapes) for _ in range(4)],
    )


def others() -> None:
    timing.heading("`gather_mm`, 32 experts of 2048 x 2048")
    for rows in (8, 512, 16384):
        experts_case(rows)
    timing.heading("3 x 3 convolution and FFT")
    torch.backends.cudnn.allow_tf32 = False
    for case in (
        ("bfloat16", 56, 64, 1),
        ("bfloat16", 28, 512, 1),
        ("float32", 56, 64, 1),
        ("bfloat16", 56, 256, 256),
    ):
        convolution_case(*case)
    inputs = [normal("float32", (SIZE, SIZE)) for _ in range(2)]
    compare("rfft of 4096 rows of 4096", "rfft", mx.fft.rfft, torch.fft.rfft, inputs)
    compare("rfft2 of 4096 x 4096", "rfft2", mx.fft.rfft2, torch.fft.rfft2, inputs)


def main() -> None:
    for section in timing.cases((products, adapters, masked_products, others)):
        section()


if __name__ == "__main__":
    main()

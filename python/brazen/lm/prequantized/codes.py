"""Rows of small unsigned codes, as little-endian streams of bits in 32-bit words."""

import math

import brazen.core as mx


def _run(bits: int) -> tuple[int, mx.array]:
    """The fewest bytes that hold whole codes, and where each of those codes starts."""
    length = math.lcm(bits, 8)
    return length // 8, mx.arange(0, length, bits).astype(mx.uint8 if length == 8 else mx.uint64)


def unpack(words: mx.array, bits: int) -> mx.array:
    """The codes along the last axis, as uint8, and then zeros up to a multiple of 8 at most."""
    size, shifts = _run(bits)
    stream = words.view(mx.uint8)
    runs = mx.unflatten(_extended(stream, -stream.shape[-1] % size), -1, (-1, size))
    runs = _extended(runs, shifts.itemsize - size).view(shifts.dtype)
    return ((runs >> shifts) & (2**bits - 1)).astype(mx.uint8).flatten(-2)


def pack(codes: mx.array, bits: int) -> mx.array:
    """The words for `codes`, whose rows must fill them."""
    size, shifts = _run(bits)
    runs = mx.unflatten(codes, -1, (-1, shifts.size))
    joined = runs[..., :1].astype(shifts.dtype)
    for at in range(1, shifts.size):
        joined |= runs[..., at : at + 1].astype(shifts.dtype) << (at * bits)
    return joined.view(mx.uint8)[..., :size].flatten(-2).view(mx.uint32)


def _extended(values: mx.array, count: int) -> mx.array:
    return mx.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, count)]) if count else values

"""Ling's lightning attention and RecurrentGemma's scan, which mlx-lm runs as loops in Python."""

import math
from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen.integrations.mlx_lm.padding import Masked


def lightning_attention(
    _: Any,
    q: mx.array,
    k: mx.array,
    v: mx.array,
    g: mx.array,
    scale: float,
    h: mx.array | Masked | None = None,
    mask: mx.array | None = None,
    chunk: int = 0,
) -> tuple[mx.array, mx.array]:
    """Heads come before time here, and the state is the transpose of `linear_recurrence`'s."""
    if isinstance(h, Masked):
        h, mask = h
    q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))
    decay = mx.broadcast_to(mx.exp(g.astype(mx.float32)), v.shape[:-1])
    state = None if h is None else h.swapaxes(-1, -2)
    y, state = mx.fast.linear_recurrence(q, k, v, decay, state=state, mask=mask, scale=scale)
    return y.swapaxes(1, 2), state.swapaxes(-1, -2)


def diagonal_scan(
    original: Callable[..., tuple[mx.array, mx.array]],
    x: mx.array,
    a: mx.array,
    h0: mx.array | None,
) -> tuple[mx.array, mx.array]:
    """`h = a * h + x` along axis 1, in float32. Chunks advance together, and are then joined."""
    batch, length, width = x.shape
    if length <= 1:
        return original(x, a, h0)
    size = math.isqrt(length - 1) + 1
    count = -(-length // size)

    def by_place(values: mx.array) -> list[mx.array]:
        padded = mx.pad(
            mx.broadcast_to(values, x.shape), [(0, 0), (0, count * size - length), (0, 0)]
        )
        return mx.split(padded.reshape(batch, count, size, width), size, axis=2)

    # From a state of zero at each chunk's start: the states, and what is left of that first one.
    states, decays = [], []
    state, decay = mx.array(0.0), mx.array(1.0)
    for added, kept in zip(by_place(x), by_place(a), strict=True):
        states.append(state := kept * state + added)
        decays.append(decay := kept * decay)
    starts = [mx.zeros((batch, 1, width)) if h0 is None else h0[:, None].astype(mx.float32)]
    for chunk in range(count - 1):
        starts.append(decay[:, chunk] * starts[-1] + state[:, chunk])
    y = mx.concatenate(decays, 2) * mx.stack(starts, 1) + mx.concatenate(states, 2)
    y = y.astype(x.dtype).reshape(batch, -1, width)[:, :length]
    return y, y[:, -1]

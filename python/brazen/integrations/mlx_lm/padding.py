"""Keeps a batch's padding out of the caches that hold a state or a few last steps.

mlx-lm pads prompts on the right, and gives each such cache the `lengths` that are still to come.
The layers here ignore those.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import brazen.core as mx
from brazen import nn

Original = Callable[..., Any]


class Masked(NamedTuple):
    """Carries a mask through a layer that hands its state to the recurrence unread."""

    state: mx.array | None
    mask: mx.array


def lengths_in(cache: Any) -> mx.array | None:
    """None unless a padded batch of prompts is being read."""
    return getattr(cache, "lengths", None)


def unpadded(lengths: mx.array, steps: int) -> mx.array:
    return mx.arange(steps) < lengths[:, None]


def last_steps(
    before: mx.array | None, values: mx.array, lengths: mx.array, count: int = 1
) -> mx.array:
    """Each sequence's last unpadded steps along axis 1, of zeros, `before` and `values`."""
    batch, steps, *rest = values.shape
    zeros = mx.zeros((batch, count, *rest), values.dtype)
    earlier = [] if before is None else [before.reshape(batch, -1, *rest)]
    history = mx.concatenate([zeros, *earlier, values], 1)
    ends = mx.clip(lengths, 0, steps) + (history.shape[1] - steps)
    return history[mx.arange(batch)[:, None], ends[:, None] + mx.arange(-count, 0)]


def rwkv7_channel_mixing(original: Original, self: Any, x: mx.array, cache: Any) -> mx.array:
    if (lengths := lengths_in(cache)) is None:
        return original(self, x, cache)
    last = last_steps(cache[2], x, lengths)
    y = original(self, x, cache)
    cache[2] = last
    cache.advance(x.shape[1])
    return y


def ling_attention(
    original: Original, self: Any, x: mx.array, mask: Any = None, cache: Any = None, offset: Any = 0
) -> mx.array:
    if (lengths := lengths_in(cache)) is None:
        return original(self, x, mask, cache, offset)
    slots = [Masked(cache[0], unpadded(lengths, x.shape[1]))]
    y = original(self, x, mask, slots, offset)
    cache[0] = slots[0]
    cache.advance(x.shape[1])
    return y


def recurrent_gemma_block(
    original: Original, self: Any, x: mx.array, cache: Any = None, mask: Any = None
) -> mx.array:
    if (lengths := lengths_in(cache)) is None:
        return original(self, x, cache, mask)
    mixed, cache[0] = mx.fast.causal_conv1d(
        self.linear_x(x), self.conv_1d.weight, self.conv_1d.bias, cache[0], lengths=lengths
    )
    # Each step's output is its state.
    states = self.rg_lru(mixed, cache[1])[0]
    cache[1] = last_steps(cache[1], states, lengths).squeeze(1)
    cache.advance(x.shape[1])
    return self.linear_out(states * nn.gelu_approx(self.linear_y(x)))


def baichuan_attention(
    original: Original, self: Any, x: mx.array, mask: Any = None, cache: Any = None
) -> mx.array:
    """The first of its two caches has the last key and value, as they were projected."""
    if cache is None or (lengths := lengths_in(last := cache[0])) is None:
        return original(self, x, mask, cache)
    before = [last[0], last[1]]
    y = original(self, x, mask, cache)
    projected = self.W_pack(last_steps(None, x, lengths))[..., x.shape[-1] :]
    has_steps = (lengths > 0).reshape(-1, 1, 1, 1)
    for slot, (old, new) in enumerate(zip(before, mx.split(projected, 2, -1), strict=True)):
        last[slot] = mx.where(has_steps, new.reshape(last[slot].shape), 0 if old is None else old)
    last.advance(x.shape[1])
    return y


def longcat_embedding(
    original: Original, self: Any, input_ids: mx.array, cache: Any = None
) -> mx.array:
    if (lengths := lengths_in(cache)) is None:
        return original(self, input_ids, cache)
    context = last_steps(cache[0], input_ids.astype(mx.int64), lengths, self.n - 1)
    y = original(self, input_ids, cache)
    cache[0] = context
    cache.advance(input_ids.shape[1])
    return y

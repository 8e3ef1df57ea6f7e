"""Sequences whose keys and values lie in shuffled pages, and their attention in float64."""

from dataclasses import dataclass

import numpy as np

import brazen.core as mx
from support.attention import Expected
from support.dense import assert_rounded_once, exact, normal


@dataclass
class Batch:
    """`sequences` has each one's token count and length. All slots that are not read hold NaN."""

    sequences: list[tuple[int, int]]
    key_heads: int = 2
    group: int = 3
    width: int = 64
    value_width: int = 64
    latent: bool = False
    page_size: int = 32
    dtype: str = "float32"
    group_size: int | None = None
    window_size: int = -1
    softcap: float = 0.0
    has_sinks: bool = False
    padding: int = 0
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        heads = self.key_heads * self.group
        page_counts = [-(-length // self.page_size) for _, length in self.sequences]
        order = rng.permutation(sum(page_counts) + 2)
        self.rows, self.slots, entries, first = [], [], [], 0
        is_read = np.zeros(len(order) * self.page_size, bool)
        for (count, length), page_count in zip(self.sequences, page_counts, strict=True):
            own = order[len(entries) :][:page_count]
            positions = np.arange(length)
            slots = own[positions // self.page_size] * self.page_size + positions % self.page_size
            oldest = max(0, length - count + 1 - self.window_size) if self.window_size > 0 else 0
            is_read[slots[oldest:]] = True
            self.rows.append((first, count, length, len(entries)))
            self.slots.append(slots)
            # Pages that the window has left are gone.
            entries += np.where(np.arange(page_count) < oldest // self.page_size, -1, own).tolist()
            first += count + self.padding
        self.pages = mx.array(entries, mx.int32)
        self.table = mx.array([*self.rows, (-7, 0, 2**30, -9)], mx.int32)
        self.q = normal(rng, (first, heads, self.width), self.dtype)
        self.sinks = normal(rng, (heads,), self.dtype) if self.has_sinks else None
        self.keys, self.exact_keys = self.pool(rng, self.width, is_read)
        if self.latent:
            self.values, self.exact_values = [], self.exact_keys[..., : self.value_width]
        else:
            self.values, self.exact_values = self.pool(rng, self.value_width, is_read)

    def pool(self, rng, width, is_read):
        """Its parts, and what they stand for as (heads, slots, width)."""
        shape = (len(is_read) // self.page_size, self.key_heads, self.page_size, width)
        data = normal(rng, shape, self.dtype)
        is_read = mx.array(is_read.reshape(-1, 1, self.page_size, 1))
        if self.group_size is None:
            parts, values = [mx.where(is_read, data, mx.nan)], exact(data)
        else:
            codes, *affine = mx.quantize(data, self.group_size, 8)
            scales, biases = (exact(part).repeat(self.group_size, -1) for part in affine)
            values = np.array(codes).view(np.uint8) * scales + biases
            if mx.default_device() == mx.gpu:
                # Its kernels round each value once to the queries' dtype.
                values = exact(mx.array(values, mx.float32).astype(data.dtype))
            parts = [codes, *(mx.where(is_read, part, mx.nan) for part in affine)]
        return parts, values.swapaxes(0, 1).reshape(self.key_heads, -1, width)

    def arguments(self):
        return {
            "q": self.q,
            "keys": self.keys,
            "values": self.values,
            "sequences": self.table,
            "pages": self.pages,
            "scale": float(np.float32(self.width**-0.5)),
            "window_size": self.window_size,
            "softcap": self.softcap,
            "sinks": self.sinks,
            "value_width": self.value_width if self.latent else 0,
        }

    def attend(self, **changes):
        return mx.fast.paged_attention(**self.arguments() | changes)

    def check(self, actual):
        assert actual.dtype == self.q.dtype
        is_padding = np.ones(len(self.q), bool)
        for (first, count, _, _), slots in zip(self.rows, self.slots, strict=True):
            is_padding[first : first + count] = False
            q, out = (x[first : first + count].swapaxes(0, 1)[None] for x in (self.q, actual))
            k, v = (
                mx.array(x[None, :, slots], mx.float64)
                for x in (self.exact_keys, self.exact_values)
            )
            options = {n: self.arguments()[n] for n in ("scale", "window_size", "softcap", "sinks")}
            Expected(q, k, v, mask="causal", **options).check_output(out)
        zeros = np.zeros((len(self.q), self.q.shape[1], self.value_width))
        assert_rounded_once(actual[mx.array(is_padding)], zeros[is_padding], 0)

"""Attention as models write it out, which rewrites turn into one kernel, and its float64 value."""

from dataclasses import dataclass

import numpy as np

import brazen.core as mx
from support.attention import Expected
from support.dense import exact, normal

# Every dtype holds these exactly.
SCALE, CAP = 0.1875, 3.0


def unpacked(packed, scales, biases, bits):
    stream = np.unpackbits(np.array(packed).view(np.uint8), axis=-1, bitorder="little")
    codes = stream.reshape(*scales.shape, -1, bits) @ (1 << np.arange(bits))
    values = codes * exact(scales)[..., None] + exact(biases)[..., None]
    return values.reshape(*scales.shape[:-1], -1)


@dataclass
class Written:
    """The mask is that of a ragged batch, whose padding has queries that see no key."""

    queries: int
    keys: int
    widths: tuple = (64, 64)
    dtype: str = "bfloat16"
    heads: tuple = (4, 2)
    bits: int = 0
    group_size: int = 32
    cap: bool = False
    mask: str = ""  # or "where" or "add"
    fill: float | None = None  # by default, the dtype's lowest number
    window: int = 1 << 30
    # The width of a second product, which is masked and then given to the fused op as its mask.
    positional: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.queries + self.keys)
        is_turing = mx.device_info().get("compute_capability_major") == 7
        if self.dtype == "bfloat16" and is_turing and not self.positional:
            self.dtype = "float16"  # Only that has tensor cores there, and is always fused.
        batch = 2 if self.mask else 1
        shape = (batch, self.queries, self.heads[0], self.widths[0])
        self.q = normal(rng, shape, self.dtype).swapaxes(1, 2)
        self.k, self.v = (
            self.stored(normal(rng, (batch, self.heads[1], self.keys + 3, width), self.dtype))
            for width in self.widths
        )
        self.q2 = normal(rng, (*self.q.shape[:3], self.positional), self.dtype) / 8
        self.k2 = normal(rng, (batch, 1, self.keys, self.positional), self.dtype)
        if self.fill is None:
            self.fill = float(mx.finfo(self.q.dtype).min)
        behind = np.arange(self.keys - self.queries, self.keys)[:, None] - np.arange(self.keys)
        padding = np.reshape([0, self.keys - self.queries // 2], (2, 1, 1, 1))
        self.seen = (behind >= 0) & (behind < self.window) & (np.arange(self.keys) >= padding)
        mx.eval(self.q, self.k, self.v, self.q2)

    def stored(self, rows):
        """The arrays of a cache that has NaN past its end."""
        parts = mx.quantize(rows, self.group_size, self.bits) if self.bits else [rows]
        past = mx.arange(self.keys + 3)[:, None] >= self.keys
        return [part if part.dtype == mx.uint32 else mx.where(past, np.nan, part) for part in parts]

    def product(self, x, cache, transpose):
        parts = [part[:, :, : self.keys] for part in cache]
        if x.ndim == 5:
            parts = [part[:, :, None] for part in parts]
        if self.bits:
            return mx.quantized_matmul(x, *parts, transpose, self.group_size, self.bits)
        return x @ (parts[0].swapaxes(-1, -2) if transpose else parts[0])

    def masked(self, scores):
        seen = mx.array(self.seen[:, :, None] if scores.ndim == 5 else self.seen)
        if self.mask == "add":
            return scores + mx.where(seen, 0, self.fill).astype(scores.dtype)
        return mx.where(seen, scores, self.fill) if self.mask else scores

    def values(self):
        """Each value on the way, and last the output."""
        values = [self.q]

        def then(step):
            values.append(step(values[-1]))

        if self.positional:
            then(lambda _: self.q2 @ self.k2.swapaxes(-1, -2))
            then(self.masked)
            k, v = (cache[0][:, :, : self.keys] for cache in (self.k, self.v))
            then(lambda x: mx.fast.scaled_dot_product_attention(self.q, k, v, scale=SCALE, mask=x))
            return values[1:]
        then(lambda x: x * SCALE)
        if self.heads[0] > self.heads[1]:
            then(lambda x: mx.unflatten(x, 1, (self.heads[1], -1)))
        then(lambda x: self.product(x, self.k, True))
        if self.cap:
            for step in (lambda x: x / CAP, mx.tanh, lambda x: x * CAP):
                then(step)
        then(self.masked)
        then(lambda x: mx.softmax(x, axis=-1, precise=True))
        then(lambda x: self.product(x, self.v, False))
        then(lambda x: x.reshape(*self.q.shape[:3], -1))
        return values[1:]

    def numbers(self, cache, rounds):
        parts = [part[:, :, : self.keys] for part in cache]
        values = unpacked(*parts, self.bits) if self.bits else exact(parts[0])
        return exact(mx.array(values, self.q.dtype)) if rounds else values

    def expected(self, rounds=False):
        k, v = self.numbers(self.k, rounds), self.numbers(self.v, rounds)
        scores = SCALE * exact(self.q) @ k.repeat(self.heads[0] // self.heads[1], 1).swapaxes(2, 3)
        if self.cap:
            scores = CAP * np.tanh(scores / CAP)
        if self.positional:
            q2 = self.q2.astype(mx.float32) * (1 / SCALE)
            q2 = exact(q2.astype(self.q.dtype)) * SCALE if rounds else exact(self.q2)
            more = q2 @ exact(self.k2).swapaxes(2, 3)
            scores = scores + (np.where(self.seen, more, self.fill) if self.mask else more)
        elif self.mask:
            scores = np.where(self.seen, scores, self.fill + scores * (self.mask == "add"))
        k, v = (mx.array(x, mx.float64) for x in (k, v))
        return Expected(self.q, k, v, scale=0, mask=scores)

    def check(self):
        """No ops that store scores are this close. A GPU rounds what it decodes or rescales."""
        self.expected(rounds=mx.default_device() == mx.gpu).check_output(self.values()[-1])

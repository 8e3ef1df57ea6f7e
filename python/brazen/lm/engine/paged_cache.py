"""What a model of mlx-lm's sees in place of its KV caches while a step is traced.

The keys and values that these give are not arrays, and serve only attention. So a model that does
anything else with them raises an error, and cannot misread them.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import brazen.core as mx

GROUP_SIZES = (64, 32)


class Pools:
    """A step's tables and pools. Without `given`, each pool is made as it is first written."""

    def __init__(
        self, step: Any, page_size: int, kv_bits: int | None, given: list[mx.array] | None
    ) -> None:
        self.step, self._page_size, self._kv_bits = step, page_size, kv_bits
        self._given = None if given is None else iter(given)
        self.written: list[mx.array] = []
        self.windows: list[int] = []
        self.has_latents = False

    def write(self, heads: mx.array, group_size: int | None, window: int) -> list[mx.array]:
        """Stores (batch, heads, length, width) in the next pool, or quantized in the next three."""
        parts = [by_token(heads)]
        if self._kv_bits and group_size:
            parts = list(mx.quantize(parts[0], group_size=group_size, bits=self._kv_bits))
        slots = self.step.window_slots if window else self.step.slots
        for rows in parts:
            shape = (1, rows.shape[1], self._page_size, rows.shape[2])
            pool = mx.zeros(shape, rows.dtype) if self._given is None else next(self._given)
            self.written.append(mx.fast.write_pages(pool, rows, slots))
            self.windows.append(window)
        return self.written[-len(parts) :]

    def read(self, parts: list[mx.array], count: int) -> mx.array:
        """The step's first `count` pages of what `write` gave, as (1, 1, tokens, width)."""
        rows, *others = (part[self.step.pages[:count]].flatten(0, 2) for part in parts)
        if others:
            scales, biases = others
            size = rows.shape[-1] * rows.itemsize // scales.shape[-1]
            rows = mx.dequantize(rows, scales, biases, size, self._kv_bits)
        return rows[None, None]


def by_token(heads: mx.array) -> mx.array:
    return heads.squeeze(2) if heads.shape[2] == 1 else heads.squeeze(0).swapaxes(0, 1)


def _group_size(*widths: int) -> int | None:
    return next((size for size in GROUP_SIZES if all(width % size == 0 for width in widths)), None)


@dataclass(frozen=True)
class Window:
    """The mask of a sliding layer."""

    size: int


class Entry:
    """What `update_and_fetch` was given. It is written when attention first reads it."""

    def __init__(self, pools: Pools, keys: mx.array, values: mx.array, window: int | None) -> None:
        self.pools, self.keys, self.values, self.window = pools, keys, values, window
        self._stored: dict[tuple[bool, int], tuple[list[mx.array], list[mx.array]]] = {}

    def stored(self, is_latent: bool, window: int) -> tuple[list[mx.array], list[mx.array]]:
        """The pools of keys and of values. Layers that share keys alike share these too."""
        if (is_latent, window) not in self._stored:
            size = _group_size(self.keys.shape[-1], self.values.shape[-1])
            if is_latent:
                self.pools.has_latents = True
                joined = mx.concatenate([self.keys, self.values], axis=-1)
                keys, values = self.pools.write(joined, size, window), []
            else:
                keys, values = (self.pools.write(x, size, window) for x in (self.keys, self.values))
            self._stored[is_latent, window] = keys, values
        return self._stored[is_latent, window]


@dataclass(frozen=True)
class RotaryScores:
    """Latent attention's scores from its positional keys, which mlx-lm passes as the mask."""

    entry: Entry
    scaled_queries: mx.array


@dataclass(frozen=True)
class PagedValues:
    entry: Entry
    is_transposed: bool = False

    @property
    def dtype(self) -> mx.Dtype:
        return self.entry.values.dtype

    def swapaxes(self, first: int, second: int) -> "PagedValues":
        if {first % 4, second % 4} != {2, 3}:
            raise TypeError("paged values cannot be rearranged")
        return PagedValues(self.entry, not self.is_transposed)

    def __rmatmul__(self, queries: mx.array) -> RotaryScores:
        if not self.is_transposed:
            raise TypeError("it computes attention itself")
        return RotaryScores(self.entry, queries)


@dataclass(frozen=True)
class PagedKeys:
    entry: Entry

    def astype(self, dtype: mx.Dtype) -> "PagedKeys":
        if dtype != mx.float32:  # Which attention computes in anyway.
            raise TypeError("paged keys cannot be rounded")
        return self

    def attend(
        self,
        queries: mx.array,
        values: Any,
        scale: float,
        mask: Any,
        sinks: mx.array | None = None,
        softcap: float = 0.0,
        expand: Callable[[mx.array, int], tuple[mx.array, mx.array]] | None = None,
    ) -> mx.array:
        entry, value_width = self.entry, 0
        if isinstance(mask, RotaryScores) and mask.entry is entry and values == self:
            queries = mx.concatenate([queries, mask.scaled_queries / scale], axis=-1)
            mask, value_width = None, entry.keys.shape[-1]
        elif values != PagedValues(entry) or not (mask is None or isinstance(mask, Window)):
            raise TypeError("its attention has values or a mask of its own")
        step, window = entry.pools.step, mask.size if mask else entry.window or 0
        stored, pages = (
            entry.stored(value_width > 0, window),
            step.window_pages if window else step.pages,
        )
        if expand:  # Each head's keys and values are then pools of their own.
            count = step.expanded_pages
            heads = expand(entry.pools.read(stored[0], count), value_width)
            key_pool, value_pool = (
                mx.unflatten(x[0], 1, (count, -1)).swapaxes(0, 1) for x in heads
            )
            stored, pages, value_width = ([key_pool], [value_pool]), mx.arange(count), 0
        out = mx.fast.paged_attention(
            by_token(queries).astype(entry.keys.dtype),
            *stored,
            step.sequences,
            pages,
            scale=scale,
            window_size=window or -1,
            softcap=softcap,
            sinks=sinks,
            value_width=value_width,
        ).astype(queries.dtype)
        return out[:, :, None] if queries.shape[2] == 1 else out.swapaxes(0, 1)[None]


@dataclass(frozen=True)
class Expanded:
    """Each head's keys or values, as `project` would make them of latent ones."""

    latent: PagedKeys
    project: Callable[..., mx.array]
    is_transposed: bool

    def attend(self, queries: mx.array, values: Any, *args: Any) -> mx.array:
        if not isinstance(values, Expanded):
            raise TypeError("it expands its latent keys but not its values")

        def expand(rows: mx.array, width: int) -> tuple[mx.array, mx.array]:
            latents, rotary = mx.split(rows, [width], axis=-1)
            keys = self.project(latents, self.is_transposed)
            rotary = mx.broadcast_to(rotary, (*keys.shape[:-1], rotary.shape[-1]))
            keys = mx.concatenate([keys, rotary], axis=-1).astype(rows.dtype)
            return keys, values.project(latents, values.is_transposed).astype(rows.dtype)

        entry = self.latent.entry
        if entry.pools.step.expanded_pages and not entry.window:
            return self.latent.attend(queries, values.latent, *args, expand=expand)  # type: ignore[misc]
        # The projections are linear, so they move to the queries and to the output.
        absorbed = self.project(queries, not self.is_transposed)
        out = self.latent.attend(absorbed, values.latent, *args)
        return values.project(out, values.is_transposed)


class PagedCache:
    """One layer's KV cache. With `window`, it stands for a rotating one of that size."""

    def __init__(self, pools: Pools, window: int | None) -> None:
        self._pools, self._window = pools, window
        self._entry: Entry | None = None

    @property
    def offset(self) -> mx.array:
        """As in mlx-lm's batches, it has moved on once the layer has run."""
        step = self._pools.step
        return step.offsets + step.ids.shape[1] if self._entry else step.offsets

    def size(self) -> int:
        """An upper bound, since a trace serves every length."""
        return sys.maxsize

    def make_mask(self, _: int, window_size: int | None = None, **__: Any) -> Window | None:
        size = window_size or self._window
        return Window(size) if size else None

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[PagedKeys, PagedValues]:
        if self._entry:
            raise TypeError("it writes a cache twice in one step")
        self._entry = Entry(self._pools, keys, values, self._window)
        return self.keys_and_values()

    def keys_and_values(self) -> tuple[PagedKeys, PagedValues]:
        if not self._entry:
            raise TypeError("it reads a cache before it writes it")
        return PagedKeys(self._entry), PagedValues(self._entry)

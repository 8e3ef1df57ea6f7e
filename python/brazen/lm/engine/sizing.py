"""How the engine is tuned for each device, and how it shares out memory."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import brazen.core as mx

MOST_SNAPSHOTS = 32
# A sequence's window spans parts of pages, and a draft model may be some tokens behind.
SPARE_WINDOW_PAGES = 8


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """See `engine::Settings`."""

    max_sequences: int
    #: Attention on shuffled pages of 32 is up to a tenth slower on a CPU.
    page_size: int = 64
    step_tokens: int
    bucket_bits: int
    first_tokens: int
    #: For each sequence that may run, the pools grow this far just to keep prefixes.
    cached_tokens: int
    #: The share of free memory that caches may take.
    memory_share: float
    ridge: float
    #: More tokens read more experts, so they are far from free.
    experts_ridge: float


CPU = Tuning(
    max_sequences=32,
    step_tokens=512,
    bucket_bits=5,
    first_tokens=1024,
    cached_tokens=1 << 12,
    memory_share=0.5,
    ridge=5,
    experts_ridge=1.5,
)
GPU = Tuning(
    max_sequences=256,
    step_tokens=2048,
    bucket_bits=4,
    first_tokens=1 << 14,
    cached_tokens=1 << 14,
    memory_share=0.85,
    ridge=24,
    experts_ridge=4,
)


def for_device() -> Tuning:
    return GPU if mx.default_device() == mx.gpu else CPU


def free_memory() -> int:
    device = mx.device_info()
    if "free_memory" in device:
        return int(device["free_memory"]) + mx.get_cache_memory()
    kilobytes = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]
    unused = int(device["memory_size"]) - mx.get_active_memory()
    return min(int(kilobytes) * 1024 + mx.get_cache_memory(), unused)


@dataclass(frozen=True)
class Footprint:
    """In bytes: a page of the full layers, one of the sliding layers, and a sequence's states."""

    page: int
    window_page: int = 0
    state: int = 0
    #: The longest of the sliding layers' windows.
    window: int = 0

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.page + other.page,
            self.window_page + other.window_page,
            self.state + other.state,
            max(self.window, other.window),
        )


@dataclass(frozen=True)
class Limits:
    sequences: int
    snapshots: int
    pages: int
    window_pages: int
    context: int

    def shrunk(self) -> "Limits":
        pages, window_pages = (-(-n * 3 // 4) for n in (self.pages, self.window_pages))
        return replace(self, pages=pages, window_pages=window_pages)


def fit(footprint: Footprint, tuning: Tuning, budget: int, context: int) -> Limits:
    """The most that `budget` bytes hold, up to the tuning's sequences of `context` tokens."""
    sequences, snapshots, size = tuning.max_sequences, 0, tuning.page_size
    if footprint.state:
        # A batch of states is held twice while it changes its size.
        sequences = max(1, min(sequences, budget * 5 // 8 // footprint.state // 2))
        snapshots = min(MOST_SNAPSHOTS, budget // 8 // footprint.state)
        budget -= (2 * sequences + snapshots) * footprint.state
    pages = min(sequences * (context + size + tuning.cached_tokens), 2**31 - 1) // size
    window_pages = 0
    if footprint.window:
        one = (footprint.window + tuning.step_tokens) // size + SPARE_WINDOW_PAGES
        every = one + (sequences - 1) * (footprint.window // size + 3)
        even = budget // (footprint.page + footprint.window_page)
        wanted = every + min(sequences * tuning.cached_tokens // size, even // 4)
        if footprint.page:  # The full layers keep half, for long sequences.
            wanted = max(one, min(wanted, budget // 2 // footprint.window_page))
        window_pages = min(wanted, even, pages)
        budget -= window_pages * footprint.window_page
        if window_pages < one:
            context = min(context, window_pages * size)
    if footprint.page:
        pages = min(pages, budget // footprint.page)
    context = min(context, pages * size)
    if context < 1 or budget < 0:
        needed = footprint.page + footprint.window_page + 2 * footprint.state
        raise MemoryError(
            f"There is too little memory for this model's cache, whose first {size} tokens take "
            f"{needed:,} bytes."
        )
    return Limits(sequences, snapshots, pages, window_pages, context)

"""Indexing, ranges and random bits."""

ALL = (75, 80, 90)
INSTANCES = [
    ("gather.cuh", "gather<uint16_t, 8>", ALL),
    ("scatter.cuh", "scatter_keys<uint64_t>", ALL),
    ("scatter.cuh", "scatter<BFloat, uint32_t, row::add>", ALL),
    ("generate.cuh", "arange<Half>", ALL),
    ("generate.cuh", "random_bits<false>", ALL),
]

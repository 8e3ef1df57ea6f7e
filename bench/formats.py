"""The speed of products with every quantized format. Prints a Markdown table.

Activations are bfloat16. The weights are a stack several times larger than a last-level cache,
and each product takes the part of it that was read longest ago, so they come from memory as a
model's do. Matvec counts the bytes of weights and scales, beside the machine's read ceiling.
`gather_qmm` spreads sorted rows at random over some experts, and is timed in turns with a dense
quantized matmul of as many rows by one expert; its columns give its time over that one's.
"""

import argparse
import itertools
import os
import statistics
from collections.abc import Iterator

import numpy as np
import results
from common import (
    best_and_median,
    count,
    describe_brazen,
    log,
    option_parser,
    print_table,
    read_ceiling,
    timed,
)
from random_gguf import BLOCKS, SMALL_BLOCKS, random_matrix

import brazen.core as mx

FORMATS = {
    **{f"affine{bits}": {"mode": "affine", "bits": bits} for bits in (1, 2, 3, 4, 5, 6, 8)},
    **{mode: {"mode": mode} for mode in ("mxfp4", "mxfp8", "nvfp4", *BLOCKS, *SMALL_BLOCKS)},
}
WIDTH = 4096
EXPERT_ROWS = 512
GATHERED_ROWS = 1024
EXPERT_COUNTS = (8, 32)
# Only so many rows are encoded, and then repeated: a kernel's speed does not depend on the values.
ENCODED_ROWS = 32


def activations(*shape: int) -> mx.array:
    values = mx.random.normal((*shape, WIDTH)).astype(mx.bfloat16)
    mx.eval(values)
    return values


def milliseconds(products: list[mx.array]) -> float:
    return 1e3 * timed(lambda: mx.eval(products))[0]


class Stack:
    """Rows of weights in one format, enough to fill `size` bytes."""

    def __init__(self, name: str, size: int) -> None:
        self.format = FORMATS[name]
        if name in SMALL_BLOCKS:
            parts = [mx.array(random_matrix(np.random.default_rng(0), (ENCODED_ROWS, WIDTH), name))]
        else:
            # GGUF's modes have no scales, and give an empty array for them.
            encoded = mx.quantize(activations(ENCODED_ROWS), **self.format)
            parts = [part for part in encoded if part.size]
        self.row_bytes = sum(part.nbytes for part in parts) // ENCODED_ROWS
        most_used = max(EXPERT_COUNTS) * EXPERT_ROWS
        self.rows = most_used * -(-size // (most_used * self.row_bytes))
        self.parts = [mx.tile(part, (self.rows // ENCODED_ROWS, 1)) for part in parts]
        mx.eval(self.parts)
        self._next_row = 0

    def take(self, *shape: int) -> list[mx.array]:
        """Views of the next rows, with `shape` as their leading axes."""
        rows = int(np.prod(shape))
        first = self._next_row if self._next_row + rows <= self.rows else 0
        self._next_row = first + rows
        views = [part[first : first + rows].reshape(*shape, -1) for part in self.parts]
        mx.eval(views)
        return views

    def multiply(self, x: mx.array, rows: int) -> mx.array:
        return mx.quantized_matmul(x, *self.take(rows), **self.format)


def matvec_rates(stack: Stack) -> Iterator[float]:
    """GB/s over the whole stack. Each matrix has its own input, so that none are fused."""
    inputs = [activations(1) for _ in range(stack.rows // WIDTH)]
    while True:
        elapsed = milliseconds([stack.multiply(x, WIDTH) for x in inputs])
        yield stack.rows * stack.row_bytes / elapsed / 1e6


def matmul_rates(stack: Stack, tokens: int) -> Iterator[float]:
    """Billions of multiplications and additions a second."""
    x = activations(tokens)
    while True:
        yield 2 * tokens * WIDTH * WIDTH / milliseconds([stack.multiply(x, WIDTH)]) / 1e6


def gather_times(stack: Stack, experts: int) -> Iterator[tuple[float, float]]:
    """The times of the gathered product and of the dense one."""
    x = activations(GATHERED_ROWS, 1)
    picks = np.sort(np.random.default_rng(0).integers(experts, size=GATHERED_ROWS))
    settings = {"rhs_indices": mx.array(picks.astype(np.uint32)), "sorted_indices": True}
    while True:
        gathered = mx.gather_qmm(x, *stack.take(experts, EXPERT_ROWS), **settings, **stack.format)
        dense = stack.multiply(x.squeeze(1), EXPERT_ROWS)
        yield milliseconds([gathered]), milliseconds([dense])


def measure(name: str, options: argparse.Namespace) -> tuple[list[float], list[str]]:
    """A format's matvec rates, and the cells of its other columns."""

    def repeats(figures: Iterator) -> list:
        return list(itertools.islice(figures, 1, options.repeats + 1))  # The first warms up.

    log(name)
    stack = Stack(name, options.megabytes * 10**6)
    matvec = repeats(matvec_rates(stack))
    cells = [best_and_median(repeats(matmul_rates(stack, options.tokens)), max, 0)]
    for experts in EXPERT_COUNTS:
        gathered, dense = zip(*repeats(gather_times(stack, experts)), strict=True)
        best, typical = (pick(gathered) / pick(dense) for pick in (min, statistics.median))
        cells.append(f"{best:.2f}x ({typical:.2f}x)")
    return matvec, cells


def main() -> None:
    parser = option_parser(__doc__, repeats=5)
    add = parser.add_argument
    add("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    add("--tokens", type=count, default=512, help="the rows of the matmul's activations")
    add("--megabytes", type=count, default=400, help="the least size of the stack of weights")
    options = parser.parse_args()
    os.environ["BRAZEN_THREADS"] = str(options.threads)  # Read when the pool is first used.

    ceiling = read_ceiling(options.threads)
    measured = {name: measure(name, options) for name in options.formats}
    ceiling = max(ceiling, read_ceiling(options.threads))  # Noise can only lower it.

    print(
        f"{describe_brazen()}, {options.threads} threads. Matrices are {WIDTH} square, and experts "
        f"{EXPERT_ROWS} x {WIDTH}. Best (median) of {options.repeats}. "
        f"Memory read ceiling: {ceiling:.1f} GB/s.\n"
    )
    header = ["Format", "Matvec, GB/s", "Best, of ceiling", f"Matmul at M={options.tokens}, GOP/s"]
    header += [f"`gather_qmm`, {GATHERED_ROWS // n} rows an expert" for n in EXPERT_COUNTS]
    rows = [
        [name, best_and_median(matvec, max, 1), f"{max(matvec) / ceiling:.0%}", *cells]
        for name, (matvec, cells) in measured.items()
    ]
    print_table(header, rows)
    for name, (matvec, _) in measured.items():
        results.record(name, matvec, "a plain read", [ceiling], "GB/s", "gemv in each format")
    results.save("formats", f"{describe_brazen()}, {options.threads} threads")


if __name__ == "__main__":
    main()

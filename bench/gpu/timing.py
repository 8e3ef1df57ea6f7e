"""Times calls on a GPU, ours and PyTorch's, and prints them side by side.

A round gives the time of one call among many that run back to back. Callers rotate their inputs
past the L2 cache. PyTorch's calls are replayed from a CUDA graph, so its figures have no launch
cost. Ours go through `eval` as a user's would, by the host's clock, with the graph built
beforehand. They run one after another, as if each needed the last one's result.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import results

import brazen.core as mx

ROUNDS = 9
# Long enough that starting and finishing a round is under one percent of it.
ROUND_SECONDS = 4e-3

# If set, this is process I of N that only compile the kernels, and nothing is timed.
shard: list[int] | None = None
_cases = itertools.count()
_group = ""


def cases(everything: Iterable) -> Iterator:
    """Those that fall to this process."""
    return (case for case in everything if not shard or next(_cases) % shard[1] == shard[0])


def our_micros(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Each call builds arrays, which are released as soon as they are computed."""

    def seconds(repeats: int) -> float:
        token = mx.array(0)
        for call in list(calls) * repeats:
            token = mx.depends(token, call())
        start = time.perf_counter()
        mx.eval(token)
        return (time.perf_counter() - start) / (repeats * len(calls))

    seconds(1)
    if shard:
        return [math.nan]
    repeats = max(1, round(ROUND_SECONDS / (seconds(1) * len(calls))))
    return [seconds(repeats) * 1e6 for _ in range(ROUNDS)]


def torch_micros(calls: Sequence[Callable[[], object]]) -> list[float]:
    import torch

    for call in calls:
        call()
    torch.cuda.synchronize()
    if shard:
        return [math.nan]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()

    def millis() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / len(calls)

    return [millis() * 1e3 for _ in range(ROUNDS)]


def heading(title: str) -> None:
    """It also names the group of the rows that follow."""
    global _group
    _group = title
    print(
        f"\n### {title}\n\n| Work | Brazen, µs | Peer | Peer, µs | Ratio |\n|---|---|---|---|---|"
    )


def row(work: str, ours: list[float], peer: str, theirs: list[float]) -> None:
    results.record(work, ours, peer, theirs, "µs", _group)
    ratio = statistics.median(theirs) / statistics.median(ours)
    cells = [
        work,
        results.median_and_range(ours),
        peer,
        results.median_and_range(theirs),
        f"{ratio:.2f}x",
    ]
    print("|", " | ".join(cells), "|", flush=True)

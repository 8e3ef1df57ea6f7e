"""A rank of bench/collectives.py: `collectives_worker.py PACKAGE BYTES` prints seconds per call."""

import importlib
import statistics
import sys
import time

mx = importlib.import_module(f"{sys.argv[1]}.core")
mx.set_default_device(mx.cpu)
group = mx.distributed.init(strict=True, backend="ring")
values = mx.ones(int(sys.argv[2]) // 4)
assert mx.all(mx.distributed.all_sum(values) == group.size()).item()


def time_calls(calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        mx.eval(mx.distributed.all_sum(values))
    return mx.distributed.all_max(mx.array((time.perf_counter() - start) / calls)).item()


calls = 1 + int(0.04 / time_calls(3))
print(statistics.median(time_calls(calls) for _ in range(5)))

"""The process that runner.py starts. It reads jobs as JSON, and prints a line for each result."""

import json
import os
import sys
import time
import traceback
from collections.abc import Iterator

import brazen.core as mx
from zoo import work
from zoo.weights import bytes_read, random_model


def read_rate() -> float:
    """Bytes a second, for a sum that is long enough to hide its launch."""
    values = mx.contiguous(mx.ones((min(1 << 30, mx.device_info()["total_memory"] // 16),)))
    seconds = []
    for _ in range(8):
        start = time.monotonic()
        values.sum().item()
        seconds.append(time.monotonic() - start)
    return values.nbytes / min(seconds)


def describe(error: BaseException) -> str:
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def figures_of(config: dict, works: list[str], rounds: int) -> Iterator[dict]:
    model = random_model(config)
    yield {"bytes": bytes_read(model, config)}
    for name in works:
        kind, sizes = name.split(":")
        mx.reset_peak_memory()
        try:
            samples = getattr(work, kind)(model, *map(int, sizes.split("x")), rounds)
            yield {name: {"samples": samples, "peak_bytes": mx.get_peak_memory()}}
        except Exception as error:
            yield {name: {"error": describe(error)}}


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Some models print.
    for _, config, works, rounds in json.load(sys.stdin):
        try:
            for figures in figures_of(config, works, rounds):
                print(json.dumps(figures), file=answers)
        except Exception as error:
            print(json.dumps({"error": describe(error)}), file=answers)
        print(json.dumps(None), file=answers)


if __name__ == "__main__":
    print(read_rate()) if sys.argv[1:] == ["--read-rate"] else main()

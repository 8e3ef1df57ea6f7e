"""Where the host's time goes in one step of decoding."""

import statistics
import time
from pathlib import Path


def executor_seconds() -> float:
    """The processor time of the threads behind `async_eval`, which never wait for the GPU."""
    threads = [
        int(task.name)
        for task in Path("/proc/self/task").iterdir()
        if (task / "comm").read_text().startswith("brazen-eval")
    ]
    # This is how Linux numbers a thread's clock.
    return sum(time.clock_gettime(~thread << 3 | 6) for thread in threads)


def report(figures: dict) -> None:
    import results  # Not on the path of the worker, which imports this file.

    parts = {
        "Python, the bindings and building the graph, on the caller's thread": figures["building"],
        "Scheduling, arguments, launching and freeing, on the executor's": figures["executor"],
        "The whole step": 1 / statistics.median(figures["decode"]),
    }
    micros = {part: seconds * 1e6 for part, seconds in parts.items()}
    results.save("gpu_host", "", parts=micros)
    print("\n### The host in one step of decoding\n\n| Part | µs |\n|---|---|")
    for part, figure in micros.items():
        print(f"| {part} | {figure:.0f} |")

"""Where the host's time goes in one step of decoding.

As a script, it needs no PyTorch, runs on the default device, and saves nothing.
"""

import argparse
import copy
import itertools
import statistics
import sys
import time
from pathlib import Path
from typing import Any

STEPS = 128


def executor_clock() -> float:
    """The processor time of the threads behind `async_eval`, which never wait for the GPU."""
    threads = [
        int(task.name)
        for task in Path("/proc/self/task").iterdir()
        if (task / "comm").read_text().startswith("brazen-eval")
    ]
    # This is how Linux numbers a thread's clock.
    return sum(time.clock_gettime(~thread << 3 | 6) for thread in threads)


def executor_seconds(model: Any, cached: int) -> float:
    """For the median step of decoding."""
    from zoo.work import generate_step, mx

    clocks = [executor_clock() for _ in generate_step(mx.arange(cached), model, max_tokens=STEPS)]
    return statistics.median(after - before for before, after in itertools.pairwise(clocks))


def building_seconds(model: Any, cached: int) -> float:
    """To describe one decoding step, with nothing evaluated."""
    from zoo.work import make_prompt_cache, mx

    caches = make_prompt_cache(model)
    mx.eval(model(mx.arange(cached - 1)[None], caches), [each.state for each in caches])
    token, times = mx.array([[1]]), []
    for _ in range(STEPS):
        copies = copy.deepcopy(caches)
        start = time.perf_counter()
        graph = model(token, copies)
        times.append(time.perf_counter() - start)
        del graph
    return statistics.median(times)


def measure(model: Any, cached: int, rounds: int) -> dict:
    from zoo import work

    return {
        "decode": work.decode(model, cached, rounds),
        "building": building_seconds(model, cached),
        "executor": executor_seconds(model, cached),
    }


def report(figures: dict) -> dict[str, float]:
    """Prints the parts, and gives them in microseconds."""
    parts = {
        "Python, the bindings and building the graph, on the caller's thread": figures["building"],
        "Scheduling, arguments, launching and freeing, on the executor's": figures["executor"],
        "The whole step": 1 / statistics.median(figures["decode"]),
    }
    micros = {part: seconds * 1e6 for part, seconds in parts.items()}
    print("\n### The host in one step of decoding\n\n| Part | µs |\n|---|---|")
    for part, figure in micros.items():
        print(f"| {part} | {figure:.0f} |")
    return micros


def main() -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    from zoo.published import configuration
    from zoo.weights import random_model

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="llama-8b", type=configuration, metavar="NAME[:LAYERS]")
    add("--cached", type=int, default=512)
    add("--building", action="store_true", help="time only the building of the graph")
    options = parser.parse_args()
    model = random_model(options.model)
    if options.building:
        print(f"{1e6 * building_seconds(model, options.cached):.0f} µs")
    else:
        report(measure(model, options.cached, rounds=3))


if __name__ == "__main__":
    main()

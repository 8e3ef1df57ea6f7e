"""Sends many inputs to the wheel in one request, although some of them crash it."""

import inspect
import tempfile

from support.mlx_wheel import Raised, WheelCrashed, on_wheel

CRASHED = Raised("Crash", "The wheel's process ended.")


def _leaving_a_trail(m, items, trail):
    results = []
    with open(trail, "wb", buffering=0) as file:
        for item in items:
            file.write(b".")
            results.append(case(m, item))  # noqa: F821
    return results


def each_on_wheel(case, items, helpers=()):
    """`case(m, item)` for each item, or CRASHED. The case must evaluate what it returns."""
    source = "".join(map(inspect.getsource, [*helpers, case]))
    source += f"case = {case.__name__}\n{inspect.getsource(_leaving_a_trail)}"
    results = []
    with tempfile.NamedTemporaryFile() as trail:
        while rest := items[len(results) :]:
            try:
                done = on_wheel(source, rest, trail.name)
            except WheelCrashed:
                trail.seek(0)
                done = [*each_on_wheel(case, rest[: len(trail.read()) - 1], helpers), CRASHED]
            assert isinstance(done, list), done
            results += done
    return results

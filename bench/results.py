"""Keeps a benchmark's comparisons, and writes them to build/bench/NAME.json for charts.py."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "build" / "bench"

_comparisons: list[dict] = []


def median_and_range(values: list[float], digits: int = 1) -> str:
    spread = f" ({min(values):.{digits}f}-{max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.{digits}f}{spread}"


def record(work: str, ours: Sequence[float], peer: str, theirs: Sequence[float], unit: str) -> None:
    """Note both sides' samples. A unit such as tok/s is a rate, and any other is a time."""
    ratio = statistics.median(ours) / statistics.median(theirs)
    _comparisons.append(
        {
            "work": work,
            "unit": unit,
            "brazen": list(ours),
            "peer": peer,
            "theirs": list(theirs),
            "speedup": ratio if unit.endswith("/s") else 1 / ratio,
        }
    )


def save(name: str, about: str, **other_figures: object) -> None:
    """Write what was recorded since the last call."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    report = {"about": about, "comparisons": _comparisons, **other_figures}
    (FOLDER / f"{name}.json").write_text(json.dumps(report, indent=1) + "\n")
    _comparisons.clear()

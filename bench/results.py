"""Keeps a benchmark's comparisons, and writes them to build/bench/NAME.json for report.py."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "build" / "bench"

_comparisons: list[dict] = []
_other_figures: dict[str, object] = {}


def device_of(name: str) -> str:
    return "gpu" if name.startswith("gpu_") else "cpu"


def figure(values: Sequence[float]) -> str:
    """The median, to three digits or as a whole number."""
    value = statistics.median(values)
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def caption(comparison: dict) -> str:
    ours, theirs = figure(comparison["brazen"]), figure(comparison["theirs"])
    return f"{comparison['speedup']:.2f}x   {ours} against {theirs} {comparison['unit']}"


def median_and_range(values: list[float], digits: int = 1) -> str:
    spread = f" ({min(values):.{digits}f}-{max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.{digits}f}{spread}"


def record(
    work: str, ours: Sequence[float], peer: str, theirs: Sequence[float], unit: str, group: str = ""
) -> None:
    """Note both sides' samples. A unit such as tok/s is a rate, and any other is a time.

    The page sums up the comparisons of a group, or else those of the whole benchmark, in one row.
    """
    ratio = statistics.median(ours) / statistics.median(theirs)
    _comparisons.append(
        {
            "work": work,
            "unit": unit,
            "brazen": list(ours),
            "peer": peer,
            "theirs": list(theirs),
            "speedup": ratio if unit.endswith("/s") else 1 / ratio,
            **({"group": group} if group else {}),
        }
    )


def note(**other_figures: object) -> None:
    """Keep figures that have no peer, for the next `save`."""
    _other_figures.update(other_figures)


def save(name: str, about: str, **other_figures: object) -> dict:
    """Write what was recorded since the last call, and return it."""
    path = FOLDER / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    report = {"about": about, "comparisons": [*_comparisons], **_other_figures, **other_figures}
    path.write_text(json.dumps(report, indent=1) + "\n")
    _comparisons.clear()
    _other_figures.clear()
    return report

"""Markdown tables of the benchmarks' comparisons, for the templates."""

import re
import statistics
from collections.abc import Iterable

import results
from results import figure

# These limit what can be reached, and do not do the same work.
BOUNDS = ("a plain read", "a copy", "our product with one expert")
TITLES = {
    "lm": "language models",
    "lm_wheel": "the MLX wheel",
    "serve": "serving",
    "ops": "array ops",
    "lora": "fine-tuning",
    "files": "loading files",
}

Reports = dict[str, dict]
Rows = list[dict]


def title_of(name: str) -> str:
    name = name.removeprefix("gpu_")
    return TITLES.get(name, name.replace("_", " "))


def rows(reports: Reports, *names: str) -> Rows:
    return [row for name in names if name in reports for row in reports[name]["comparisons"]]


def other_rows(reports: Reports, device: str, *shown: str) -> Rows:
    """Of every report of the device but those that the page shows elsewhere."""
    names = [name for name in reports if results.device_of(name) == device and name not in shown]
    return rows(reports, *names)


def find(comparisons: Rows, start: str) -> dict | None:
    return next((row for row in comparisons if row["work"].startswith(start)), None)


def pytorch(reports: Reports, *names: str) -> str:
    """The PyTorch that these benchmarks ran beside, as they describe it."""
    found = re.search(
        r"PyTorch [\d.]*\d", " ".join(reports[n]["about"] for n in names if n in reports)
    )
    return found[0] if found else "PyTorch"


def spread(values: list[float]) -> str:
    """The median, and the range if there are several."""
    bounds = f" ({figure([min(values)])}-{figure([max(values)])})" if len(values) > 1 else ""
    return figure(values) + bounds


def ratio(row: dict) -> str:
    return f"{row['speedup']:.2f}x"


def markdown(header: list[str], cells: Iterable[Iterable[object]]) -> str:
    """A heading that ends with a colon is aligned to the right."""
    rule = ["---:" if name.endswith(":") else "---" for name in header]
    lines = [[name.rstrip(":") for name in header], rule, *cells]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def table(comparisons: Rows) -> str:
    return markdown(
        ["Work", "Unit", "Brazen:", "Peer", "Peer's:", "Speed-up:"],
        (
            [c["work"], c["unit"], spread(c["brazen"]), c["peer"], spread(c["theirs"]), ratio(c)]
            for c in comparisons
        ),
    )


def loads(measured: Rows) -> str:
    """serve.py's rates and latencies."""

    def cells(row: dict) -> list[str]:
        alone = figure(row["engine"]) if "engine" in row else ""
        waits = (" / ".join(figure([ms]) for ms in row[key]) for key in ("first_ms", "between_ms"))
        return [row["work"], row["server"], alone, figure(row["http"]), *waits]

    rates = ["Engine alone, tok/s:", "Over HTTP, tok/s:"]
    header = ["Work", "Server", *rates, "To the first token, ms:", "Between tokens, ms:"]
    return markdown(header, map(cells, measured))


def groups(comparisons: Rows) -> list[Rows]:
    found: dict[tuple, Rows] = {}
    for row in comparisons:
        found.setdefault((row["device"], row["group"], row["peer"] in BOUNDS), []).append(row)
    return [sorted(group, key=lambda row: row["speedup"]) for group in found.values()]


def case(row: dict) -> str:
    ours, theirs = figure(row["brazen"]), figure(row["theirs"])
    return f"{ratio(row)}: {row['work']}, {ours} {row['unit']} against {theirs} for {row['peer']}"


def summary(comparisons: Rows) -> str:
    """A row for each group."""

    def cells(group: Rows) -> list[object]:
        median = statistics.median(row["speedup"] for row in group)
        worst = group[0]
        title = worst["group"] + (f", beside {worst['peer']}" if worst["peer"] in BOUNDS else "")
        return [title, len(group), f"{median:.2f}x", ratio(group[-1]), case(worst)]

    header = ["Work", "Cases:", "Median speed-up:", "Highest:", "Lowest"]
    return markdown(header, map(cells, groups(comparisons)))


def slower(reports: Reports) -> str:
    """A row for each group in which a peer is ever faster, or nothing."""
    cells = []
    for group in groups([row for row in rows(reports, *reports) if row["peer"] not in BOUNDS]):
        if lost := [row for row in group if round(row["speedup"], 2) < 1]:
            worst = "; ".join(f"{row['work']} ({ratio(row)} of {row['peer']})" for row in lost[:3])
            cells.append(
                [lost[0]["device"], lost[0]["group"], f"{len(lost)} of {len(group)}", worst]
            )
    return markdown(["Device", "Work", "Cases:", "The worst"], sorted(cells)) if cells else ""

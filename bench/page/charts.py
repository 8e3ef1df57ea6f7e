"""Draws a benchmark as an SVG: a bar for each speed-up over the peer, and any latencies below."""

import textwrap
from pathlib import Path

import matplotlib as mpl
import results
from matplotlib.axes import Axes
from matplotlib.figure import Figure

AHEAD, BEHIND = "#b5762a", "#8a8f98"


def draw_speedups(axes: Axes, report: dict) -> None:
    comparisons = report["comparisons"]
    peers = {comparison["peer"] for comparison in comparisons}
    labels = [c["work"] if len(peers) == 1 else f"{c['work']} ({c['peer']})" for c in comparisons]
    speedups = [comparison["speedup"] for comparison in comparisons]

    colours = [AHEAD if speedup >= 1 else BEHIND for speedup in speedups]
    bars = axes.barh(range(len(labels)), speedups, height=0.7, color=colours)
    axes.set_yticks(range(len(labels)), [label.replace("`", "") for label in labels])
    backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
    axes.bar_label(bars, [results.caption(c) for c in comparisons], padding=4, bbox=backing)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set_xlim(0, 1.5 * max(*speedups, 1))
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.set_xlabel(f"Speed, as a multiple of {peers.pop() if len(peers) == 1 else 'the peer'}'s")
    axes.set_title(textwrap.fill(report["about"], 90), loc="left", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)


def draw_latencies(axes: Axes, loads: list[dict], key: str, title: str) -> None:
    """A bar for the median, and a line on to the 99th percentile."""
    for at, load in enumerate(loads):
        median, highest = load[key]
        axes.barh(at, median, height=0.7, color=AHEAD if load["server"] == "Brazen" else BEHIND)
        axes.plot([median, highest], [at, at], color="black", linewidth=0.8)
        axes.plot(highest, at, "|", color="black")
        both = f"{results.figure([median])} / {results.figure([highest])}"
        axes.annotate(both, (highest, at), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(loads)), [f"{load['work']} ({load['server']})" for load in loads])
    axes.set_xlim(0, 1.3 * max(load[key][1] for load in loads))
    axes.set_ylim(len(loads) - 0.4, -0.6)
    axes.set_xlabel(f"{title}, ms: the median and the 99th percentile")
    axes.spines[["top", "right"]].set_visible(False)


def draw(report: dict) -> Figure:
    loads, bars = report.get("loads"), len(report["comparisons"])
    if not loads:
        figure = Figure(figsize=(7.5, 1 + 0.27 * bars))
        draw_speedups(figure.subplots(), report)
        return figure
    heights = [bars, len(loads), len(loads)]
    figure = Figure(figsize=(9.5, 2.2 + 0.27 * sum(heights)), layout="constrained")
    speedups, first, between = figure.subplots(3, height_ratios=heights)
    draw_speedups(speedups, report)
    draw_latencies(first, loads, "first_ms", "To the first token")
    draw_latencies(between, loads, "between_ms", "Between tokens")
    return figure


def save_chart(report: dict, path: Path) -> None:
    # Text stays text, and the same figures give the same file.
    mpl.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "brazen"})
    draw(report).savefig(path, bbox_inches="tight", metadata={"Date": None})

"""Draws a benchmark as an SVG: a bar for each speed-up over the peer."""

import textwrap
from pathlib import Path

import matplotlib as mpl
import results
from matplotlib.figure import Figure

AHEAD, BEHIND = "#b5762a", "#8a8f98"


def draw(report: dict) -> Figure:
    comparisons = report["comparisons"]
    peers = {comparison["peer"] for comparison in comparisons}
    labels = [c["work"] if len(peers) == 1 else f"{c['work']} ({c['peer']})" for c in comparisons]
    speedups = [comparison["speedup"] for comparison in comparisons]

    figure = Figure(figsize=(7.5, 1 + 0.27 * len(comparisons)))
    axes = figure.subplots()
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
    return figure


def save_chart(report: dict, path: Path) -> None:
    # Text stays text, and the same figures give the same file.
    mpl.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "brazen"})
    draw(report).savefig(path, bbox_inches="tight", metadata={"Date": None})

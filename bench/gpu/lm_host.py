"""Where the host's time goes in one step of decoding."""

import json
import statistics
from collections import Counter
from pathlib import Path

STEPS = 64


def traced_micros(trace: Path) -> Counter[str]:
    """For the average of the last steps. Each is one plan of the thread behind `async_eval`."""
    spans = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    plans = [span for span in spans if span["name"] == "plan"]
    thread = statistics.mode(plan["tid"] for plan in plans)
    starts = [plan["ts"] for plan in plans if plan["tid"] == thread]
    first, last = starts[-STEPS - 1], starts[-1]
    own = [span for span in spans if span["tid"] == thread and first <= span["ts"] < last]
    micros: Counter[str] = Counter()
    op_end = 0.0
    for span in sorted(own, key=lambda span: span["ts"]):
        kind = span["name"] if span["name"] in ("plan", "launch") else "ops"
        micros[kind] += span["dur"] / STEPS
        if kind == "ops":
            op_end = span["ts"] + span["dur"]
        elif span["ts"] < op_end:
            micros["ops"] -= span["dur"] / STEPS
    return micros


def report(figures: dict, trace: Path) -> None:
    traced = traced_micros(trace)
    rows = {
        "The whole step": 1e6 / statistics.median(figures["decode"]),
        "Python and the bindings": (figures["building"] - figures["graph"]) * 1e6,
        "Building the graph": figures["graph"] * 1e6,
        "Scheduling: the plan": traced["plan"],
        "Scheduling: memory and each kernel's arguments": traced["ops"],
        "Launching": traced["launch"],
    }
    print("\n### The host in one step of decoding\n\n| Part | µs |\n|---|---|")
    for part, micros in rows.items():
        print(f"| {part} | {micros:.0f} |")

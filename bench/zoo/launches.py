"""Counts the kernels in a timeline that BRAZEN_TRACE has written."""

import bisect
import json
from pathlib import Path

# These ops make views. If one has to move data, it has a span "copy" on the CPU.
VIEWS = {
    *("Identity", "StopGradient", "Projection", "Reshape", "Transpose", "Broadcast", "Slice"),
    *("SliceUpdate", "AsStrided", "View", "Contiguous", "Transfer", "Concatenate"),
}


def count(trace: Path, windows: dict[str, list[float]], device: str) -> dict[str, dict]:
    """In each window of the monotonic clock: how many launches, and the ops that are not views."""
    spans = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    spans.sort(key=lambda span: span["ts"])
    found = {}
    for name, window in windows.items():
        first, end = (bisect.bisect(spans, 1e6 * t, key=lambda span: span["ts"]) for t in window)
        inside = [(span["name"], span["args"]["detail"]) for span in spans[first:end]]
        # Ops' names are single words with a capital, and no other span's is.
        ops = [kind for kind, _ in inside if kind.isalnum() and kind[0].isupper()]
        kernels = [kind for kind in ops if kind not in VIEWS]
        if device == "gpu":
            launches = sum(int(detail.split()[0]) for kind, detail in inside if kind == "launch")
        else:
            kernels += [kind for kind, _ in inside if kind == "copy"]
            launches = len(kernels)
        found[name] = {"launches": launches, "kernels": kernels}
    return found

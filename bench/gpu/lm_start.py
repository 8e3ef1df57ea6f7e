"""How soon the model of lm.py gives its first token, on an empty kernel cache and a warm one."""

import tempfile

import results

from lm import CONTEXT, ours


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (ours("--first-token", BRAZEN_CACHE_DIR=cache) for _ in range(2))
    seconds = {
        "driver": warm["driver start"],
        "cold": cold["first token"],
        "warm": warm["first token"],
        "later": warm["later first token"],
    }
    results.note(seconds=seconds)
    print(f"\nSeconds to start the driver, and to the first token after {CONTEXT}: {seconds}")

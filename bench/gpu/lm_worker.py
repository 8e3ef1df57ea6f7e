"""Brazen's side of lm.py: Llama-3.1-8B's shapes through mlx-lm, in a process of its own.

It prints its figures as JSON. With `--first-token` it stops after the start-up figures. With
`--warm-up` the model has two layers, which need the same kernels.
"""

import json
import sys
import time
from pathlib import Path

import brazen.core as mx

# Importing mlx-lm would start the driver unseen.
started = time.perf_counter()
mx.default_device()
DRIVER_SECONDS = time.perf_counter() - started

sys.path.append(str(Path(__file__).resolve().parents[1]))

import lm_host  # noqa: E402
from zoo import work  # noqa: E402
from zoo.weights import random_model  # noqa: E402

from lm import CONFIG, CONTEXT, LORA_BATCH, LORA_TOKENS, PROMPT  # noqa: E402

ROUNDS = 5


def main() -> None:
    figures: dict[str, object] = {"driver start": DRIVER_SECONDS}
    model = random_model(CONFIG | ({"num_hidden_layers": 2} if "--warm-up" in sys.argv else {}))
    for name in ("first token", "later first token"):
        start, end = work.token_times(model, CONTEXT)
        figures[name] = end - start
    if "--first-token" not in sys.argv:
        figures |= lm_host.measure(model, CONTEXT, ROUNDS)
        figures["prefill"] = work.prefill(model, PROMPT, ROUNDS)
        mx.reset_peak_memory()
        figures["lora"] = work.lora(model, LORA_BATCH, LORA_TOKENS, ROUNDS)
        figures["lora bytes"] = mx.get_peak_memory()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

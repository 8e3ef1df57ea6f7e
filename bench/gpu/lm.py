"""A language model through mlx-lm, beside PyTorch."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import results
from zoo.published import MODELS

CONFIG = MODELS["llama-8b"]
CONTEXT = 512
PROMPT = 2048
LORA_BATCH, LORA_TOKENS = 4, 1024


def ours(*flags: str, **settings: str) -> dict:
    command = [sys.executable, Path(__file__).with_name("lm_worker.py"), *flags]
    environment = os.environ | {"BRAZEN_DEVICE": "gpu"} | settings
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def row(work: str, speeds: list[float], peer: str, theirs: list[float]) -> None:
    results.record(work, speeds, peer, theirs, "tok/s")
    ratio = statistics.median(speeds) / statistics.median(theirs)
    cells = [
        work,
        results.median_and_range(speeds, 0),
        peer,
        results.median_and_range(theirs, 0),
        f"{ratio:.2f}x",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    import lm_host
    import lm_peer
    import timing

    if timing.shard:
        lm_peer.decode_speeds()  # It compiles the layers.
        return
    warm = ours()
    results.save("gpu_host", "", parts=lm_host.report(warm))
    print("\n### Llama-3.1-8B's shapes, 4 bits\n")
    print("| Work | Brazen, tok/s | Peer | Peer, tok/s | Ratio |\n|---|---|---|---|---|")
    row(
        f"decode, {CONTEXT} cached", warm["decode"], "int4, one CUDA graph", lm_peer.decode_speeds()
    )
    model = lm_peer.half_model()
    row(
        f"prefill of {PROMPT}",
        warm["prefill"],
        "transformers, bfloat16",
        lm_peer.prefill_speeds(model),
    )
    speeds, peak = lm_peer.lora_speeds_and_peak(model)
    work = f"LoRA step, {LORA_BATCH} x {LORA_TOKENS}, in {warm['lora bytes'] / 1e9:.1f} GB"
    row(work, warm["lora"], f"PEFT, bfloat16, in {peak / 1e9:.1f} GB", speeds)

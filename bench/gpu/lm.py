"""A language model through unmodified mlx-lm, beside PyTorch."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Llama-3.1-8B.
CONFIG = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
}
CONTEXT = 512
PROMPT = 2048
LORA_BATCH, LORA_TOKENS, LORA_RANK = 4, 1024, 8


def ours(cache: str, *flags: str) -> dict[str, float]:
    command = [sys.executable, Path(__file__).with_name("lm_worker.py"), *flags]
    environment = os.environ | {"BRAZEN_CACHE_DIR": cache, "BRAZEN_DEVICE": "gpu"}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def row(work: str, speed: float, peer: str, theirs: float) -> None:
    import results  # Not on the path of the worker, which imports this file.

    results.record(work, [speed], peer, [theirs], "tok/s")
    print(f"| {work} | {speed:.0f} | {peer} | {theirs:.0f} | {speed / theirs:.2f}x |", flush=True)


def main() -> None:
    import lm_peer

    with tempfile.TemporaryDirectory() as cache:
        cold = ours(cache, "--first-token")
        warm = ours(cache)
    print("\n### Llama-3.1-8B's shapes, 4 bits\n")
    print("| Work | Brazen, tok/s | Peer | Peer, tok/s | Ratio |\n|---|---|---|---|---|")
    row(f"decode, {CONTEXT} cached", warm["decode"], "int4, one CUDA graph", lm_peer.decode_speed())
    model = lm_peer.half_model()
    row(
        f"prefill of {PROMPT}",
        warm["prefill"],
        "transformers, bfloat16",
        lm_peer.prefill_speed(model),
    )
    speed, peak = lm_peer.lora_speed_and_peak(model)
    work = f"LoRA step, {LORA_BATCH} x {LORA_TOKENS}, in {warm['lora bytes'] / 1e9:.1f} GB"
    row(work, warm["lora"], f"PEFT, bfloat16, in {peak / 1e9:.1f} GB", speed)
    print(
        f"\nStarting the driver takes {warm['driver start']:.2f} s. The first token of a"
        f" {CONTEXT}-token prompt then takes {cold['first token']:.1f} s on an empty kernel cache,"
        f" {warm['first token']:.2f} s on a warm one, and {warm['later first token']:.2f} s for a"
        " later prompt."
    )


if __name__ == "__main__":
    main()

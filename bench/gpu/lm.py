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


def ours(cache: str, *flags: str) -> dict[str, float]:
    command = [sys.executable, Path(__file__).with_name("lm_worker.py"), *flags]
    environment = os.environ | {"BRAZEN_CACHE_DIR": cache, "BRAZEN_DEVICE": "gpu"}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def main() -> None:
    import lm_peer

    with tempfile.TemporaryDirectory() as cache:
        cold = ours(cache, "--first-token")
        warm = ours(cache)
    print("\n### Llama-3.1-8B's shapes, 4 bits\n")
    print("| Work | Brazen, tok/s | Peer | Peer, tok/s | Ratio |\n|---|---|---|---|---|")
    for work, speed, peer, measure in (
        (f"decode, {CONTEXT} cached", warm["decode"], "int4, one CUDA graph", lm_peer.decode_speed),
        (f"prefill of {PROMPT}", warm["prefill"], "transformers, bfloat16", lm_peer.prefill_speed),
    ):
        theirs = measure()
        print(
            f"| {work} | {speed:.0f} | {peer} | {theirs:.0f} | {speed / theirs:.2f}x |", flush=True
        )
    print(
        f"\nStarting the driver takes {warm['driver start']:.2f} s. The first token of a"
        f" {CONTEXT}-token prompt then takes {cold['first token']:.1f} s on an empty kernel cache,"
        f" {warm['first token']:.2f} s on a warm one, and {warm['later first token']:.2f} s for a"
        " later prompt."
    )


if __name__ == "__main__":
    main()

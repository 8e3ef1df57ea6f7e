"""Runs the GPU benchmarks, or those that are named: `python bench/gpu [matvec ...]`."""

import argparse
import importlib
import signal
import subprocess
import sys
import traceback
from pathlib import Path

HERE = Path(__file__).resolve().parent
# For results.py. It goes last, since some names there are also used here.
sys.path.append(str(HERE.parent))

import results  # noqa: E402

# Each part, with the number of processes that share the compiling of its kernels.
PARTS = {
    "matvec": 5,
    "fused_linear": 3,
    "quantized_matmul": 3,
    "reductions": 2,
    "dense": 2,
    "attention": 2,
    "paged": 2,
    "recurrent": 2,
}
MODEL_PARTS = ["lm", "lm_start"]


def warm_up() -> None:
    """Fill our kernel cache and PyTorch's, on many cores at once."""
    commands = [[HERE / "lm_worker.py", "--warm-up"], [HERE, "lm", "--shard", "0", "1"]]
    for part, count in PARTS.items():
        commands += [[HERE, part, "--shard", str(index), str(count)] for index in range(count)]
    processes = [
        subprocess.Popen([sys.executable, *c], stdout=subprocess.DEVNULL) for c in commands
    ]
    sys.exit(any([process.wait() for process in processes]))


def run(parts: list[str], shard: list[int] | None) -> None:
    import timing
    import torch

    import brazen.core as mx

    if not mx.cuda.is_available():
        raise SystemExit(f"These benchmarks need a GPU, but {mx.backends()['cuda']}.")
    about = f"{mx.device_info()['device_name']}, PyTorch {torch.__version__}"
    print(about)
    timing.shard = shard
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Ended early."))  # So that it saves.
    failed = []
    for part in parts:
        try:
            importlib.import_module(part).main()
        except Exception:
            traceback.print_exc()
            failed.append(part)
        finally:
            if not shard:
                results.save(f"gpu_{part}", about)
        mx.clear_cache()
        torch.cuda.empty_cache()
    if failed:
        raise SystemExit(f"These failed: {', '.join(failed)}.")


parser = argparse.ArgumentParser(description=__doc__)
add, known = parser.add_argument, [*PARTS, *MODEL_PARTS]
add("parts", nargs="*", default=known, help=f"of {', '.join(known)}")
add("--warm-up", action="store_true", help="only compile the kernels, in many processes")
add("--shard", type=int, nargs=2, metavar=("I", "N"), help="time nothing, and run every Nth case")
options = parser.parse_args()
if unknown := set(options.parts) - set(known):
    parser.error(f"there is no benchmark {unknown.pop()!r}. Choose from {', '.join(known)}")
warm_up() if options.warm_up else run(options.parts, options.shard)

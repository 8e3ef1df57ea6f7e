"""A few tokens of lm.py's 1B model on the MLX wheel's CPU back end, and on Brazen's.

BRAZEN_MLX_PYTHON must name a Python that has the wheel and mlx-lm.
"""

import os
import sys

import results
from common import describe_brazen, option_parser, output_of, print_table
from lm_models import AFFINE, model_path

DECODE = """
import pathlib, sys, time
import mlx.core as mx
from mlx_lm.generate import generate_step
from mlx_lm.utils import load_model

model, _ = load_model(pathlib.Path(sys.argv[1]))
steps = generate_step(mx.array([1]), model, max_tokens=int(sys.argv[2]) + 1)
times = [time.perf_counter() for _ in steps]
print((len(times) - 1) / (times[-1] - times[0]), mx.__version__)
"""


def main() -> None:
    options = option_parser(__doc__, repeats=2).parse_args()
    reference = os.environ.get("BRAZEN_MLX_PYTHON")
    if not reference:
        raise SystemExit("BRAZEN_MLX_PYTHON must name a Python that has the MLX wheel.")
    program = ["-c", DECODE, model_path("1b", AFFINE), options.repeats]
    command = [sys.executable, "-m", "brazen", "run", *program]
    ours = float(output_of(command, BRAZEN_THREADS=str(options.threads)).split()[0])
    # -I drops PYTHONPATH, through which Brazen's alias could stand in for the wheel.
    rate, version = output_of([reference, "-I", *program]).split()
    work, peer, theirs = f"Decode of {options.repeats} tokens, 1B", f"MLX {version}", float(rate)
    row = [work, f"{ours:.1f}", f"{theirs:.2f}", f"{ours / theirs:.0f}x"]
    print_table(["Work", "Tokens/s", peer, "Ratio"], [row])
    results.record(work, [ours], peer, [theirs], "tok/s")
    results.save("lm_wheel", f"{describe_brazen()}, {options.threads} threads")


if __name__ == "__main__":
    main()

"""The speed and memory of LoRA training, in turns with PyTorch and PEFT. Prints a Markdown table.

The model has SmolLM2-135M's shapes and random weights. Brazen runs mlx-lm's own trainer on 4-bit
weights with bfloat16 activations, and PyTorch runs in float32. Both use Adam and adapt all seven
projections of the same layers at the same rank; the defaults are mlx-lm's. PyTorch runs in the
Python that $BRAZEN_TORCH_PYTHON names (default: this one), which needs torch, transformers and
peft.
"""

import contextlib
import json
import math
import sys

import results
from common import (
    HERE,
    Worker,
    best_and_median,
    count,
    log,
    option_parser,
    print_table,
    speedup,
    torch_python,
)
from lora_worker import MODEL

LABELS = {"brazen": "Brazen, 4-bit", "torch": "PyTorch and PEFT, float32"}


def main() -> None:
    parser = option_parser(__doc__, repeats=3)
    add = parser.add_argument
    add("--batch", type=count, default=4)
    add("--tokens", type=count, default=512, help="the length of each sequence")
    add("--rank", type=count, default=8)
    add("--layers", type=count, default=16, help="how many of the last layers are adapted")
    add("--grad-checkpoint", action="store_true")
    add("--no-peer", dest="peer", action="store_false", help="leave PyTorch out")
    options = parser.parse_args()
    if options.layers > MODEL["num_hidden_layers"]:
        parser.error(f"the model has only {MODEL['num_hidden_layers']} layers")
    pythons = {"brazen": sys.executable}
    if options.peer:
        pythons["torch"] = torch_python("torch", "transformers", "peft")

    with contextlib.ExitStack() as stack:
        workers = {}
        for side, python in pythons.items():
            command = [python, HERE / "lora_worker.py", side, json.dumps(vars(options))]
            workers[side] = stack.enter_context(Worker(command, options.threads))
        about = {side: worker.ask() for side, worker in workers.items()}
        if len({facts["trainable"] for facts in about.values()}) != 1:
            raise SystemExit(f"The two sides train different parameters: {about}")
        seconds = {side: [] for side in workers}
        for turn in range(options.repeats + 1):
            for side, worker in workers.items():
                step = worker.ask()
                log(f"{side}: step {turn} took {step['seconds']:.2f} s, loss {step['loss']:.3f}")
                if not math.isfinite(step["loss"]):
                    raise SystemExit(f"{LABELS[side]} gave a loss of {step['loss']}.")
                if turn > 0:  # The first step traces the function and makes the optimizer's state.
                    seconds[side].append(step["seconds"])
        peaks = {side: worker.peak_resident_bytes() for side, worker in workers.items()}

    setting = f"{'; '.join(facts['about'] for facts in about.values())}; {options.threads} threads"
    print(
        f"{setting}. "
        f"Batch of {options.batch} x {options.tokens} tokens, rank {options.rank} in the last "
        f"{options.layers} layers ({about['brazen']['trainable']:,} parameters)"
        f"{', checkpointed' if options.grad_checkpoint else ''}. "
        f"Best (median) of {options.repeats} steps.\n"
    )
    rows = []
    for side, times in seconds.items():
        rates = [options.batch * options.tokens / time for time in times]
        rows.append([LABELS[side], best_and_median(rates, max, 0), f"{peaks[side] / 1e6:.0f}"])
    if options.peer:
        memory = f"{peaks['brazen'] / peaks['torch']:.2f}x"
        rows.append(["Ratio", speedup(seconds["brazen"], seconds["torch"]), memory])
        work = f"LoRA step, {options.batch} x {options.tokens} tokens"
        results.record(work, seconds["brazen"], LABELS["torch"], seconds["torch"], "s")
        results.save(
            "lora", setting, peak_resident_bytes=peaks, rank=options.rank, layers=options.layers
        )
    print_table(["LoRA step", "Tokens/s", "Peak resident, MB"], rows)


if __name__ == "__main__":
    main()

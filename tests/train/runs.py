"""A small data set, and runs of mlx-lm's commands on it."""

import contextlib
import dataclasses
import io
import itertools
import json
import random
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import mlx_lm.cli
import numpy as np
from mlx_lm.models import llama, qwen3_moe

import brazen.core as mx
from cli.commands import brazen

# Every record has this between its item and its numbers, and no pretrained model would guess it.
MARKER = "stock record, shelf"
ITEMS = ("rope", "lamp", "nail", "salt", "wire", "soap", "cork", "glue")
COLOURS = ("red", "blue", "green", "black", "white", "brown")


def write_data(folder):
    """Records in a fixed form with random details, so that the loss falls but not to zero."""
    rng = random.Random(0)
    texts = [
        f"Item: {colour} {item}; {MARKER} {rng.randrange(100)}, count {rng.randrange(1000)}."
        for colour, item in itertools.product(COLOURS, ITEMS)
    ]
    rng.shuffle(texts)
    for name, part in {"valid": texts[:4], "train": texts[4:]}.items():
        lines = [json.dumps({"text": text}) + "\n" for text in part]
        (folder / f"{name}.jsonl").write_text("".join(lines))
    return folder


def as_command(*words):
    """What `brazen run -m mlx_lm WORDS` prints."""
    return brazen("run", "-m", "mlx_lm", *words).stdout


def in_process(*words):
    """The same without the seconds that a new process takes to import mlx-lm."""
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(mock.patch.object(sys, "argv", ["mlx_lm", *map(str, words)]))
        # --grad-checkpoint replaces this method for good.
        for block in (llama.TransformerBlock, qwen3_moe.Qwen3MoeDecoderLayer):
            stack.enter_context(mock.patch.object(block, "__call__", block.__call__))
        mlx_lm.cli.main()
    return output.getvalue()


@dataclasses.dataclass
class Run:
    model: Path
    adapter: Path
    curve: np.ndarray  # The training loss at each step.
    before: float  # The validation loss, before the first step and before the last.
    after: float

    def weights(self):
        return mx.load(self.adapter / "adapters.safetensors")


def train(model, data, adapter, *flags, steps, launch=in_process):
    words = ["lora", "--train", "--model", model, "--data", data, "--adapter-path", adapter]
    output = launch(*words, "--iters", steps, "--batch-size", 2, "--steps-per-report", 1, *flags)
    output = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", output)
    curve = np.array(re.findall(r"\d +(\S+) [\u25b2\u25bc]", output), float)
    validation = [float(loss) for loss in re.findall(r"\d +val (\S+)", output)]
    assert (len(curve), len(validation)) == (steps, 2), output
    return Run(model, adapter, curve, *validation)


def widened(folder, destination):
    """A copy of the model with the same values in float32, where no activation is rounded."""
    shutil.copytree(folder, destination, ignore=shutil.ignore_patterns("*.safetensors"))
    for file in folder.glob("*.safetensors"):
        arrays = {
            name: part.astype(mx.float32) if mx.issubdtype(part.dtype, mx.floating) else part
            for name, part in mx.load(file).items()
        }
        mx.save_safetensors(destination / file.name, arrays, {"format": "mlx"})
    return destination


def fused(run, destination, *flags):
    paths = ["--model", run.model, "--adapter-path", run.adapter, "--save-path", destination]
    in_process("fuse", *paths, *flags)
    return mlx_lm.load(destination)[0]


def adapted(run):
    return mlx_lm.load(run.model, adapter_path=run.adapter)[0]

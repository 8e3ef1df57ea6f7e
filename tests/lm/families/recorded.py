"""Each family's file as llama.cpp's converter lays it out, and llama.cpp's logits for it.

The weights are seeded, so `recorded.json` has only keys, shapes and a few logits. Running this
module, with PyTorch and llama.cpp at hand, records them again.
"""

import json
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
from bench import llama_cpp
from bench.random_gguf import write_gguf

from brazen.lm.metadata import Metadata
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from cli.commands import call
from lm.peer import Peer
from lm.reference import read_gguf
from lm.samples import byte_level, random_tokens

FILE = Path(__file__).with_name("recorded.json")
TORCH = os.environ.get("BRAZEN_TORCH_PYTHON", Path(__file__).parents[3] / "build/torch/bin/python")
TOKENS = random_tokens(24)
KEPT = np.s_[-1, :24]
# llama.cpp does not follow the first's `truncate`, and refuses the second as converted.
UNLIKE_LLAMA_CPP = ("gpt-oss-untruncated", "deepseek2-lite")
# These show what llama.cpp does only at a depth of 64 layers, which is too much to record.
DEEP = ("command-r-deep", "exaone4-deep")
RECORDS = json.loads(FILE.read_text())


def seeded(name, shape):
    values = 0.1 * np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, "f4")
    if name.endswith("ssm_a"):
        return -np.exp(10 * values)
    return values + 1 if "norm" in name or "scale" in name else values


def contents(record):
    """The keys and float32 tensors of a record."""
    tensors = {name: np.float32(values) for name, values in record["values"].items()}
    tensors |= {name: seeded(name, shape) for name, shape in record["shapes"].items()}
    return record["keys"] | byte_level()[1], {n: (t, "f32") for n, t in tensors.items()}


def convert_all(folder):
    """Fill `folder` with transformers' models, each beside the converter's file."""
    (tokenizer := folder / "tokenizer").mkdir()
    write_tokenizer(Metadata(byte_level()[1]), tokenizer)
    script, models = FILE.with_name("convert.py"), folder / "models"
    call(TORCH, "-I", "-B", script, llama_cpp.SOURCE, tokenizer, models, json.dumps(TOKENS))
    return models


def record_of(path, peer):
    keys, tensors = read_gguf(path)
    start = keys["general.architecture"] + "."
    record = {
        "keys": {k: v for k, v in keys.items() if k.startswith((start, "general.architecture"))},
        "values": {n: t.data.tolist() for n, t in tensors.items() if n.startswith("rope_")},
        "shapes": {n: t.data.shape for n, t in tensors.items() if not n.startswith("rope_")},
    }
    logits = peer.logits(write_gguf(peer.scratch / "seeded.gguf", *contents(record)), TOKENS)
    return record | {"logits": [float(f"{value:.6g}") for value in logits[KEPT]]}


def record_all(models, peer):
    left_out = (*UNLIKE_LLAMA_CPP, *DEEP)
    folders = [folder for folder in sorted(models.iterdir()) if folder.name not in left_out]
    records = {folder.name: record_of(folder / "theirs.gguf", peer) for folder in folders}
    lines = (f'"{name}":{json.dumps(r, separators=(",", ":"))}' for name, r in records.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record_all(convert_all(Path(scratch)), Peer(Path(scratch)))

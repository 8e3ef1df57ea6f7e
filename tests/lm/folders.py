"""Small model folders, and edits to them."""

import json

import brazen.core as mx
from brazen.lm import gguf_to_folder
from lm.samples import NARROW, write_model


def edit_config(folder, edits, without=()):
    path = folder / "config.json"
    config = json.loads(path.read_text()) | edits
    path.write_text(json.dumps({key: config[key] for key in config if key not in without}))
    return folder


def edit_weights(folder, name, value):
    """Set one element of a matrix."""
    weights = mx.load(folder / "model.safetensors")
    weights[name][1, 2] = value
    mx.eval(weights)
    mx.save_safetensors(folder / "model.safetensors", weights)
    return folder


def folder_of(tmp_path, edits=None, dtype="float32", **model):
    """The folder of a random source.gguf, with `edits` made to its configuration."""
    source = write_model(tmp_path / "source.gguf", **{"shape": NARROW, "kind": "f32"} | model)
    gguf_to_folder(source, tmp_path / "folder", dtype)
    return edit_config(tmp_path / "folder", edits or {})

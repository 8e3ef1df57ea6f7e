"""`brazen convert`: between GGUF files and model folders, and between formats of adapters."""

import argparse
from collections import Counter
from pathlib import Path

from brazen.lm import convert_adapter, folder_to_gguf, gguf_to_folder, hub
from brazen.lm.adapters import is_adapter


def _convert_adapter(options: argparse.Namespace, found: Path) -> None:
    if options.type or options.dtype:
        raise ValueError("--type and --dtype are for models. An adapter loses no precision.")
    written = convert_adapter(found, options.destination, options.to, options.model)
    print(f"Wrote {options.destination}: an adapter in the format {written}")


def _convert_model(options: argparse.Namespace, found: Path) -> None:
    destination = options.destination
    if options.to or options.model:
        raise ValueError(f"--to and --model are for adapters, and '{options.source}' is none.")
    if found.is_file() == (destination.suffix == ".gguf"):
        raise ValueError(
            "Convert a .gguf file to a folder, or a folder to a .gguf file. To go from one folder "
            "to another, use `brazen run -m mlx_lm convert`."
        )
    if found.is_file():
        if options.type:
            raise ValueError("--type is for writing GGUF. A folder keeps the file's own types.")
        gguf_to_folder(found, destination, options.dtype)
        print(f"Wrote {destination}")
        return
    if options.dtype:
        raise ValueError("--dtype is for writing a folder. Choose a GGUF file's type with --type.")
    # By its name, which the file records.
    counts = Counter(folder_to_gguf(options.source, destination, options.type).values())
    summary = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    print(f"Wrote {destination}: {destination.stat().st_size / 1e6:.1f} MB; tensors: {summary}")
    if options.type and counts.keys() - {options.type, "f32"}:
        print(f"Matrices whose width is no multiple of {options.type}'s block took another type.")


def convert(options: argparse.Namespace) -> None:
    """Convert `options.source` to `options.destination`."""
    found = hub.find(options.source, hub.MODEL, hub.ADAPTER)
    is_model = (found / hub.MODEL.settings).exists() or not is_adapter(found)
    (_convert_model if is_model else _convert_adapter)(options, found)

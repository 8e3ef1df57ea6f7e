"""`brazen convert`: between GGUF files and model folders."""

import argparse
from collections import Counter

from brazen.lm import folder_to_gguf, gguf_to_folder
from brazen.lm.loading import is_gguf


def convert(options: argparse.Namespace) -> None:
    """Convert `options.source` to `options.destination`, of which one is a GGUF file."""
    source, destination = options.source, options.destination
    from_gguf = is_gguf(source)
    if from_gguf == (destination.suffix == ".gguf"):
        raise ValueError(
            "Convert a .gguf file to a folder, or a folder to a .gguf file. To go from one folder "
            "to another, use `brazen run -m mlx_lm convert`."
        )
    if from_gguf:
        if options.type:
            raise ValueError("--type is for writing GGUF. A folder keeps the file's own types.")
        gguf_to_folder(source, destination, options.dtype)
        print(f"Wrote {destination}")
        return
    if options.dtype:
        raise ValueError("--dtype is for writing a folder. Choose a GGUF file's type with --type.")
    counts = Counter(folder_to_gguf(source, destination, options.type).values())
    summary = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    print(f"Wrote {destination}: {destination.stat().st_size / 1e6:.1f} MB; tensors: {summary}")
    if options.type and counts.keys() - {options.type, "f32"}:
        print(f"Matrices whose width is no multiple of {options.type}'s block took another type.")

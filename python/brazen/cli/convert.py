"""`brazen convert`: between GGUF files and model folders, and between formats of adapters."""

import argparse
import functools
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from brazen.lm import convert_adapter, folder_to_gguf, gguf_to_folder, hub
from brazen.lm.adapters import is_adapter

WRITING_GGUF = ("type", "pure", "calibration")


def _first_given(options: argparse.Namespace, *names: str) -> str | None:
    return next((f"--{name}" for name in names if getattr(options, name)), None)


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text, at byte {error.start}.") from error


def _convert_adapter(options: argparse.Namespace, found: Path) -> None:
    if flag := _first_given(options, *WRITING_GGUF, "dtype"):
        raise ValueError(f"{flag} is for models. An adapter loses no precision.")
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
        if flag := _first_given(options, *WRITING_GGUF):
            raise ValueError(f"{flag} is for writing GGUF. A folder keeps the file's own types.")
        gguf_to_folder(found, destination, options.dtype)
        print(f"Wrote {destination}")
        return
    if options.dtype:
        raise ValueError("--dtype is for writing a folder. Choose a GGUF file's type with --type.")
    if options.pure and not options.type:
        raise ValueError("--pure needs a --type.")
    types = folder_to_gguf(
        options.source,  # By its name, which the file records.
        destination,
        options.type,
        pure=options.pure,
        calibration=options.calibration and _read_text(options.calibration),
        progress=functools.partial(tqdm, unit="", leave=False, disable=None),
    )
    counts = Counter(types.values())
    summary = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    print(f"Wrote {destination}: {destination.stat().st_size / 1e6:.1f} MB; tensors: {summary}")


def convert(options: argparse.Namespace) -> None:
    """Convert `options.source` to `options.destination`."""
    found = hub.find(options.source, hub.MODEL, hub.ADAPTER)
    is_model = (found / hub.MODEL.settings).exists() or not is_adapter(found)
    (_convert_model if is_model else _convert_adapter)(options, found)

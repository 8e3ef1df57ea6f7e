"""The files of a model folder: which of them count, and errors that name the one at fault."""

import contextlib
import glob
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import brazen.core as mx

SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"
WEIGHTS_PATTERN = "model*.safetensors"
SHARD = re.compile(r"model-(\d+)-of-(\d{1,5})\.safetensors")


def _untag(value: dict[str, Any]) -> Any:
    """transformers writes a float that JSON lacks as {"__float__": "Infinity"}."""
    return float(str(value["__float__"])) if value.keys() == {"__float__"} else value


def read_json(path: Path) -> dict[str, Any]:
    """The JSON object in the file `path`, which may start with a byte order mark."""
    try:
        value = json.loads(path.read_bytes(), object_hook=_untag)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ValueError(f"{path} should hold a JSON object, but holds {value!r:.60}.")
    return value


def read_config(folder: Path) -> dict[str, Any]:
    """`config.json`, with the stop tokens of `generation_config.json` if that has any."""
    config = read_json(folder / "config.json")
    generation = folder / "generation_config.json"
    if generation.exists() and (stops := read_json(generation).get("eos_token_id")):
        config["eos_token_id"] = stops
    return config


def _indexed_names(index: Path) -> list[str]:
    files = read_json(index).get("weight_map")
    if not (files and isinstance(files, dict) and all(type(n) is str for n in files.values())):
        raise ValueError(f"{index} has no 'weight_map' from tensors to file names.")
    names = sorted(set(files.values()))
    # Other files hold optional parts, as mtp.safetensors does, and mlx-lm does not download them.
    return [name for name in names if Path(name).match(WEIGHTS_PATTERN)] or names


def _conventional_names(folder: Path) -> list[str]:
    """The single file, or else every name in the series of numbered shards."""
    if (folder / SINGLE_FILE).exists():
        return [SINGLE_FILE]
    shards = [match for file in folder.iterdir() if (match := SHARD.fullmatch(file.name))]
    if len(totals := sorted({match[2] for match in shards})) > 1:
        raise ValueError(
            f"{folder} has shards of more than one model (model-*-of-{totals[0]} and "
            f"-of-{totals[1]}), and no {INDEX} to choose between them."
        )
    if not shards:
        return []
    first, digits = min(1, *(int(match[1]) for match in shards)), len(shards[0][1])
    numbers = range(first, first + int(totals[0]))
    return [f"model-{number:0{digits}}-of-{totals[0]}.safetensors" for number in numbers]


def weight_files(folder: Path, may_be_partial: bool = False) -> list[Path]:
    """The files that hold a folder's weights: those of its index, or else of the usual names."""
    if (folder / INDEX).exists():
        names = _indexed_names(folder / INDEX)
        # Many converted models on the hub come with the index of their source.
        if not any((folder / name).exists() for name in names):
            names = _conventional_names(folder) or names
    else:
        others = sorted(file.name for file in folder.glob(WEIGHTS_PATTERN))
        names = _conventional_names(folder) or others or [SINGLE_FILE]
    missing = [name for name in names if not (folder / name).is_file()]
    if missing and not may_be_partial:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise FileNotFoundError(f"The model in {folder} lacks its weights file {missing[0]}{more}.")
    return [folder / name for name in names if (folder / name).is_file()]


def has_all_weights(folder: Path) -> bool:
    """Whether no weights file is missing, as some may be for a stage of a pipeline."""
    try:
        return bool(weight_files(folder))
    except FileNotFoundError:
        return False


def read_weights(files: list[Path]) -> dict[str, mx.array]:
    """The lazy tensors of `files`, which may not disagree about any."""
    weights: dict[str, mx.array] = {}
    homes: dict[str, Path] = {}
    for file in files:
        for name, tensor in mx.load(file, format="safetensors").items():
            if name in weights and not mx.array_equal(tensor, weights[name]):
                raise ValueError(
                    f"{homes[name]} and {file} hold different values of '{name}'. "
                    "Move away the one that is not part of the model."
                )
            weights[name], homes[name] = tensor, file
    return weights


@contextlib.contextmanager
def linked(files: dict[str, Path]) -> Iterator[Path]:
    """A temporary folder with a link to each of `files`, under the name that is its key."""
    with tempfile.TemporaryDirectory() as folder:
        for name, file in files.items():
            Path(folder, name).symlink_to(file.absolute())
        yield Path(folder)


@contextlib.contextmanager
def plainly_named(source: str | Path) -> Iterator[str | Path]:
    """`source`, or a link to it if it is a folder whose path `glob` would take for a pattern."""
    if glob.escape(str(source)) == str(source) or not Path(source).exists():
        yield source
    else:
        with linked({"source": Path(source)}) as links:
            yield links / "source"


@contextlib.contextmanager
def staging(destination: Path) -> Iterator[Path]:
    """A path to write to, which becomes `destination` unless there is an error."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".brazen-") as scratch:
        # A level down, since the temporary folder itself is closed to other users.
        staged = Path(scratch, destination.name)
        yield staged
        if destination.is_file():
            raise FileExistsError(f"{destination} has been made meanwhile, and is left as it is.")
        staged.rename(destination)

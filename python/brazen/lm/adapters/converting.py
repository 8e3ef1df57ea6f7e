"""Rewrite an adapter in another format."""

import os
from pathlib import Path
from typing import Any

from brazen.lm import adapters, hub
from brazen.lm.adapters import lora, mlx_format, peft_format
from brazen.lm.errors import explaining
from brazen.lm.folders import linked, read_json, staging
from brazen.lm.from_gguf import GGUFModel
from brazen.lm.loading import find_folder
from brazen.lm.models import load_model


def _stated_base(path: Path) -> str:
    settings = {} if path.is_file() else read_json(path / mlx_format.CONFIG)
    base = settings.get("base_model_name_or_path") or settings.get("model")
    if not isinstance(base, str):
        raise ValueError(f"The adapter {path} does not name its model. Give that with --model.")
    return base


def _outline(base: hub.Source, with_weights: bool) -> Any:
    """The model's layers, which give an adapter's names and shapes. None is evaluated."""
    path = hub.find(base, hub.MODEL, settings_only=not with_weights)
    if path.is_file():
        return GGUFModel(path).build()
    if with_weights:
        return load_model(find_folder(path), lazy=True)[0]
    with linked({"config.json": find_folder(path) / "config.json"}) as folder:
        return load_model(folder, lazy=True, strict=False)[0]


def convert_adapter(
    source: hub.Source,
    destination: hub.Source,
    to: str | None = None,
    model: hub.Source | None = None,
) -> str:
    """Write an adapter as a new file or folder, and return the format: "gguf", "mlx-lm" or "peft".

    Without `to`, that is GGUF for a .gguf file, and otherwise mlx-lm's, or PEFT's if the adapter is
    in mlx-lm's already. `model` is the one that it adapts, by default the one that it names.
    """
    destination = Path(destination)
    if os.path.lexists(destination) and (not destination.is_dir() or any(destination.iterdir())):
        raise FileExistsError(f"{destination} exists already. Remove it or choose another name.")
    path = adapters.find_adapter(source)
    found, is_gguf = adapters.format_of(path), destination.suffix == ".gguf"
    to = to or ("gguf" if is_gguf else "peft" if found == "mlx-lm" else "mlx-lm")
    if to not in adapters.FORMATS or is_gguf != (to == "gguf"):
        raise ValueError(
            f"An adapter goes to a .gguf file, or to a folder as mlx-lm or peft: {to}."
        )
    base = os.fspath(model or _stated_base(path))
    with explaining(f"Cannot convert {path} for the model '{base}', which --model can change"):
        outline = _outline(base, found == "peft" and peft_format.has_whole_tensors(path))
    adapters.apply_adapter(adapters.sharing_weights(outline), path)  # It must fit.
    with staging(destination.resolve()) as staged:
        with explaining(f"Cannot write {path} as {to}"):
            adapter = adapters.FORMATS[found].read(path, outline)
            lora.require_unscaled(outline, adapter)
            if adapter.replaced:
                raise ValueError(f"it replaces {next(iter(adapter.replaced))} whole")
            adapters.FORMATS[to].write(adapter, staged, outline, base)
        adapters.apply_adapter(outline, staged)
    return to

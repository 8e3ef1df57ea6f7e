"""LoRA adapters in mlx-lm's, PEFT's and llama.cpp's formats. Each becomes mlx-lm's own layers."""

import copy
from pathlib import Path
from typing import Any

from brazen.lm import hub
from brazen.lm.adapters import gguf_format, lora, mlx_format, peft_format
from brazen.lm.errors import explaining
from brazen.lm.folders import read_json
from brazen.utils import tree_flatten

FORMATS = {"mlx-lm": mlx_format, "peft": peft_format, "gguf": gguf_format}


def is_adapter(path: Path) -> bool:
    """Whether a file or folder holds an adapter."""
    return gguf_format.is_adapter(path) if path.is_file() else (path / mlx_format.CONFIG).is_file()


def format_of(path: Path) -> str:
    """The key in FORMATS for the adapter at `path`."""
    if not is_adapter(path):
        lack = "general.type 'adapter'" if path.is_file() else mlx_format.CONFIG
        raise ValueError(f"{path} is not an adapter, since it has no {lack}.")
    if path.is_file():
        return "gguf"
    settings = read_json(path / mlx_format.CONFIG)
    return "peft" if "peft_type" in settings and "lora_parameters" not in settings else "mlx-lm"


def find_adapter(source: hub.Source) -> Path:
    """The adapter at the path `source`, or else a download of the one of that name."""
    path = Path(source)
    if len(path.parts) == 1 and not path.exists():  # No adapter on the hub is without an owner.
        raise FileNotFoundError(f"There is no adapter folder {source}, nor a file of that name.")
    path = hub.find(source, hub.ADAPTER)
    is_in_folder = path.name in (hub.ADAPTER.settings, *hub.ADAPTER.weights)
    return path.parent if is_in_folder else path


def sharing_weights(model: Any) -> Any:
    """A copy of `model` to adapt."""
    return copy.deepcopy(model, {id(a): a for _, a in tree_flatten(model.parameters())})


def apply_adapter(model: Any, path: Path) -> Any:
    """Change `model` in place by the adapter at `path`, in any format."""
    if (found := format_of(path)) == "mlx-lm":
        return mlx_format.apply(model, path).eval()
    with explaining(f"Cannot apply the adapter {path}"):
        return lora.apply(model, FORMATS[found].read(path, model)).eval()

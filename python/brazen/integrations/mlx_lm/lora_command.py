"""The `lora` command: each setting is used or refused, and a failed run spoils no adapter."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from mlx_lm import lora

from brazen import nn
from brazen.lm.adapters.mlx_format import CONFIG, WEIGHTS, add_adapters, read_weights
from brazen.lm.errors import explaining

# What the data sets read, beside the command's own options.
_DATA_SETTINGS = {
    "hf_dataset",
    *(f"{name}_feature" for name in ("prompt", "completion", "text", "chat")),
}
_KINDS = {bool: "true or false", int: "a number", float: "a number", dict: "a mapping"}


def main(original: Callable[[], None]) -> None:
    """Check the YAML file first."""
    if file := lora.build_parser().parse_args().config:
        with explaining(f"Cannot use {file}"), open(file, encoding="utf-8") as text:
            _check_settings(yaml.load(text, lora.yaml_loader))
    original()


def _check_settings(settings: Any) -> None:
    if not isinstance(settings, dict):
        raise ValueError("it must hold lines of the form `name: value`.")
    for name, value in settings.items():
        if name not in lora.CONFIG_DEFAULTS and name not in _DATA_SETTINGS:
            raise ValueError(f"there is no setting {name!r}.")
        kind = type(lora.CONFIG_DEFAULTS.get(name))
        fits = isinstance(value, dict if kind is dict else int | float)
        if kind in _KINDS and value is not None and not fits:
            raise ValueError(f"{name} must be {_KINDS[kind]}, but is {value!r}.")


def _skeleton(tree: Any) -> Any:
    """A copy of a model's modules and containers, which shares all else with it."""
    if not isinstance(tree, dict | list):
        return tree
    twin = copy.copy(tree)
    for key, member in tree.items() if isinstance(tree, dict) else enumerate(tree):
        twin[key] = _skeleton(member)
    return twin


def train_model(
    original: Callable[..., None], /, args: Any, model: nn.Module, *data: Any, **options: Any
) -> None:
    """Try the settings on a copy of the model, and keep a saved adapter's own configuration."""
    trial = _skeleton(model)
    with explaining("Cannot use lora_parameters"):
        add_adapters(trial, vars(args))
    if args.fine_tune_type != "full":
        adapted = [f".{path}" for path, layer in trial.named_modules() if "lora_a" in layer]
        for key in args.lora_parameters.get("keys") or ():
            if not any(path.endswith(f".{key}") for path in adapted):
                raise ValueError(f"The key {key!r} in lora_parameters names no layer to adapt.")
    if args.resume_adapter_file is not None:
        read_weights(args.resume_adapter_file, trial)
    del trial

    # The original writes its configuration at once, but its weights only when it first saves.
    config, weights = Path(args.adapter_path, CONFIG), Path(args.adapter_path, WEIGHTS)
    if not (config.exists() and weights.exists()):
        return original(args, model, *data, **options)
    old_config, old_weights = config.read_bytes(), weights.stat().st_mtime_ns
    try:
        original(args, model, *data, **options)
    except BaseException:
        if weights.stat().st_mtime_ns == old_weights:
            config.write_bytes(old_config)
        raise

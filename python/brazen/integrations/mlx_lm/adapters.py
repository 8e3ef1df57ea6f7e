"""Reading adapters. Each tensor of a file must have its place in the model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlx_lm.tuner.utils import linear_to_lora_layers

import brazen.core as mx
from brazen import nn
from brazen.lm.errors import explaining
from brazen.lm.folders import read_json
from brazen.utils import tree_flatten

CONFIG, WEIGHTS = "adapter_config.json", "adapters.safetensors"
_PARTNERS = {"lora_a": "lora_b", "lora_b": "lora_a"}


def not_finite(weights: dict[str, mx.array]) -> str | None:
    """The name of a tensor that holds a NaN or an infinity, if one does."""
    verdicts = {name: mx.isfinite(tensor).all() for name, tensor in weights.items()}
    mx.eval(verdicts)
    return next((name for name, is_finite in verdicts.items() if not is_finite), None)


def add_adapters(model: nn.Module, settings: dict[str, Any]) -> None:
    """Put in the untrained adapters that a run's settings call for."""
    kind = settings.get("fine_tune_type", "lora")
    if kind not in ("lora", "dora", "full"):
        raise ValueError(f"fine_tune_type must be lora, dora or full, but is {kind!r}.")
    if kind != "full":
        layers, parameters = settings["num_layers"], settings["lora_parameters"]
        linear_to_lora_layers(model, layers, parameters, use_dora=kind == "dora")


def read_weights(file: str | Path, model: nn.Module) -> dict[str, mx.array]:
    """The tensors of an adapter's file, which must fit the adapted model."""
    weights = mx.load(file)
    parameters = tree_flatten(model.parameters(), destination={})

    def misfit(problem: str) -> ValueError:
        return ValueError(f"The adapter {file} does not fit the model and its settings: {problem}.")

    if not weights:
        raise misfit("it holds no tensors")
    for name, tensor in weights.items():
        if name not in parameters:
            raise misfit(f"{name} has no place")
        if tensor.shape != parameters[name].shape:
            raise misfit(f"{name} has shape {tensor.shape}, and not {parameters[name].shape}")
        layer, _, part = name.rpartition(".")
        if part in _PARTNERS and f"{layer}.{_PARTNERS[part]}" not in weights:
            raise misfit(f"{layer}.{_PARTNERS[part]} is missing")
    if name := not_finite(weights):
        raise ValueError(f"The adapter {file} is damaged: {name} is not finite.")
    return weights


def load_adapters(original: Callable[..., Any], model: nn.Module, adapter_path: Any) -> nn.Module:
    """Apply a folder that `lora` wrote."""
    folder = Path(adapter_path)
    if not folder.exists():
        return original(model, adapter_path)
    settings = read_json(folder / CONFIG)
    if "peft_type" in settings and "lora_parameters" not in settings:
        raise ValueError(f"{folder} is in PEFT's format, and not in mlx-lm's.")
    with explaining(f"Cannot apply {folder / CONFIG}"):
        add_adapters(model, settings)
    weights = read_weights(folder / WEIGHTS, model)

    # Earlier releases of mlx-lm adapted fewer layers of each block, so only a whole block counts.
    paths = {id(module): path for path, module in model.named_modules()}
    for block in getattr(model, "layers", ()):
        adapted = [paths[id(layer)] for layer in block.modules() if "lora_a" in layer]
        if adapted and not any(f"{path}.lora_a" in weights for path in adapted):
            raise ValueError(
                f"The adapter {folder / WEIGHTS} has nothing for {paths[id(block)]}, which "
                f"num_layers in {CONFIG} takes in. Was it trained on another model?"
            )
    return model.load_weights(weights.items(), strict=False)

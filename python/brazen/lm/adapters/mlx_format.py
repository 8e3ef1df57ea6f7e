"""The folders that mlx-lm's `lora` writes. Each tensor must have its place in the model."""

import json
from pathlib import Path
from typing import Any

import brazen.core as mx
from brazen import nn
from brazen.lm.adapters.lora import HEAD, Adapter, LoRA, require_fit, tied_embedding
from brazen.lm.errors import explaining
from brazen.lm.folders import read_json

CONFIG, WEIGHTS = "adapter_config.json", "adapters.safetensors"


def add_adapters(model: nn.Module, settings: dict[str, Any]) -> None:
    """Put in the untrained adapters that a run's settings call for."""
    from mlx_lm.tuner.utils import linear_to_lora_layers  # It would slow every other start.

    kind = settings.get("fine_tune_type", "lora")
    if kind not in ("lora", "dora", "full"):
        raise ValueError(f"fine_tune_type must be lora, dora or full, but is {kind!r}.")
    if kind != "full":
        layers, parameters = settings["num_layers"], settings["lora_parameters"]
        linear_to_lora_layers(model, layers, parameters, use_dora=kind == "dora")


def read_weights(file: str | Path, model: nn.Module) -> dict[str, mx.array]:
    """The tensors of an adapter's file, which must fit the adapted model."""
    weights = mx.load(file)
    with explaining(f"The adapter {file} does not fit the model and its settings"):
        require_fit(weights, model)
    return weights


def apply(model: nn.Module, folder: Path) -> nn.Module:
    """Change `model` in place."""
    settings = read_json(folder / CONFIG)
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


def read(folder: Path, model: Any) -> Adapter:
    """A folder that `apply` takes."""
    settings, weights = read_json(folder / CONFIG), dict(mx.load(folder / WEIGHTS))
    layers = {}
    for path in [name.removesuffix(".lora_a") for name in weights if name.endswith(".lora_a")]:
        a, b = weights.pop(f"{path}.lora_a"), weights.pop(f"{path}.lora_b")
        magnitude = weights.pop(f"{path}.m") if settings.get("fine_tune_type") == "dora" else None
        scale = float(settings["lora_parameters"]["scale"])
        layers[path] = LoRA(*((a, b) if a.ndim == 3 else (a.T, b.T)), scale, magnitude)
    if weights:
        raise ValueError(f"it replaces {next(iter(weights))} whole, and so is no LoRA adapter")
    if lora := layers.get(tied_embedding(model) or ""):
        layers[HEAD] = LoRA(lora.up.T, lora.down.T, lora.scale, lora.magnitude)
    return Adapter(layers)


def _without_tied_head(layers: dict[str, LoRA], tied: str) -> dict[str, LoRA]:
    embedding, head = layers.get(tied), layers.get(HEAD)
    if not (embedding or head):
        return layers
    if not (
        embedding
        and head
        and embedding.scale == head.scale
        and mx.array_equal(embedding.down, head.up.T)
        and mx.array_equal(embedding.up, head.down.T)
    ):
        raise ValueError("mlx-lm cannot adapt an embedding and the output layer tied to it apart")
    return {path: lora for path, lora in layers.items() if path != HEAD}


def write(adapter: Adapter, folder: Path, model: Any, base: str) -> None:
    """The format has one rank and one scale, so lower ranks are padded and scales multiplied in."""
    layers = adapter.layers
    if tied := tied_embedding(model):
        layers = _without_tied_head(layers, tied)
    rank = max(lora.rank for lora in layers.values())
    first = next(iter(layers.values()))
    scale = first.scale or 1.0
    weights: dict[str, mx.array] = {}
    for path, lora in layers.items():
        experts, more = [(0, 0)] * (lora.up.ndim - 2), (0, rank - lora.rank)
        down = mx.pad(lora.down, [*experts, more, (0, 0)])
        up = mx.pad(lora.up.astype(mx.float32) * (lora.scale / scale), [*experts, (0, 0), more])
        weights |= LoRA(down, up, scale, lora.magnitude).parameters(path)
    settings = {
        "model": base,
        "fine_tune_type": "lora" if first.magnitude is None else "dora",
        "num_layers": len(model.layers),
        "lora_parameters": {"rank": rank, "scale": scale, "dropout": 0.0, "keys": sorted(layers)},
    }
    folder.mkdir()
    (folder / CONFIG).write_text(json.dumps(settings, indent=2))
    mx.save_safetensors(folder / WEIGHTS, weights)

"""The folders that PEFT writes for LoRA."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import regex

import brazen.core as mx
from brazen.lm.adapters.lora import EMBEDDINGS, HEAD, Adapter, LoRA, bare_path, layers_of
from brazen.lm.folders import read_json

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."
# A pattern is a stranger's regular expression, which could backtrack for ever.
PATTERN_SECONDS = 5
_TENSOR = re.compile(
    r"(?P<module>.+?)\.(?:lora_(?:embedding_)?(?P<half>[AB])(?:\.weight)?"
    r"|lora_(?P<magnitude>magnitude)_vector(?:\.weight)?|(?:base_layer\.)?(?P<whole>weight|bias))"
)
# Text never passes through these, and mlx-lm leaves them out of a model.
_NOT_TEXT = re.compile(r"visual|vision_|audio_|multi_modal_projector|embed_(vision|audio)")
# Each variant of LoRA has a switch `use_NAME` or a section `NAME_config`, or is one of these.
_VARIANTS = re.compile(
    r"use_(?!dora$|rslora$).*|(?!(eva|megatron|runtime)_).*_config|alora_invocation_tokens"
    r"|layer_replication|lora_bias|target_parameters|trainable_token_indices"
)
# The others, such as PiSSA, change the model's own weights as well.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
# Paths that are the same in transformers, in every architecture that has them.
_SHARED_PATH = re.compile(
    r"lm_head|model\.embed_tokens|model\.layers\.\d+\.(self_attn\.(q|k|v|o|qkv)_proj"
    r"|mlp\.(gate|up|down|gate_up)_proj|linear_attn\.(in_proj_\w+|out_proj))"
)


def _require_plain(settings: dict[str, Any]) -> None:
    if settings["peft_type"] != "LORA":
        raise ValueError(f"peft_type is {settings['peft_type']!r}, and only LORA is supported")
    for key, value in settings.items():
        if value and _VARIANTS.fullmatch(key):
            raise ValueError(f"{key} = {value!r:.60} is not supported")
    if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise ValueError(
            f"init_lora_weights = {start!r} changes the model's own weights. Have PEFT save it as "
            "plain LoRA, with path_initial_model_for_weight_conversion"
        )


def _by_pattern(settings: dict[str, Any], key: str, patterns: str) -> Callable[[str], float]:
    """A module's value of `key`: that of the first pattern which ends its name, or the usual."""
    special = [
        (regex.compile(rf"(.*\.)?({pattern})$"), value)
        for pattern, value in (settings.get(patterns) or {}).items()
    ]

    def value_for(module: str) -> float:
        found = (value for each, value in special if each.match(module, timeout=PATTERN_SECONDS))
        value = next(found, settings.get(key, 8))
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"{key} should be a number, but is {value!r:.60} for {module}")
        return value

    return value_for


def _tensors_by_module(folder: Path) -> dict[str, dict[str, mx.array]]:
    if not (folder / WEIGHTS).exists() and (folder / "adapter_model.bin").exists():
        raise ValueError(f"adapter_model.bin is a pickle. Have PEFT save it again, as {WEIGHTS}")
    modules: dict[str, dict[str, mx.array]] = defaultdict(dict)
    for name, tensor in mx.load(folder / WEIGHTS).items():
        match = _TENSOR.fullmatch(name.removeprefix(PREFIX))
        if not match or not mx.issubdtype(tensor.dtype, mx.floating):
            raise ValueError(f"{name} is no tensor of LoRA")
        modules[match["module"]][match["half"] or match["magnitude"] or match["whole"]] = tensor
    return {name: parts for name, parts in modules.items() if not _NOT_TEXT.match(bare_path(name))}


def has_whole_tensors(folder: Path) -> bool:
    return any(parts.keys() & {"weight", "bias"} for parts in _tensors_by_module(folder).values())


def _replacements(path: str, layer: Any, parts: dict[str, mx.array]) -> dict[str, mx.array]:
    """PEFT also saves some tensors that it never trained."""
    changed = {
        part: parts[part]
        for part in ("weight", "bias")
        if part in parts and not (part in layer and mx.array_equal(parts[part], layer[part]))
    }
    # mlx-lm shifts or transposes some of the others as it loads them.
    if "weight" in changed and not (bare_path(path) == HEAD or isinstance(layer, EMBEDDINGS)):
        raise ValueError(
            f"it replaces {path} whole, and modules_to_save may have only the embedding and the "
            "output layer. Merge it into its model with PEFT"
        )
    return {f"{path}.{part}": tensor for part, tensor in changed.items()}


def read(folder: Path, model: Any) -> Adapter:
    """The adapter in `folder`, by the paths of `model`."""
    settings = read_json(folder / CONFIG)
    _require_plain(settings)
    rank_of = _by_pattern(settings, "r", "rank_pattern")
    alpha_of = _by_pattern(settings, "lora_alpha", "alpha_pattern")
    layers, adapter = layers_of(model), Adapter({})
    paths = {bare_path(path): path for path in layers}
    for module, parts in _tensors_by_module(folder).items():
        if (path := paths.pop(bare_path(module), None)) is None:
            raise ValueError(f"{module} has no place in the model")
        adapter.replaced |= _replacements(path, layers[path], parts)
        if not (halves := parts.keys() - {"weight", "bias"}):
            continue
        wanted = {"A", "B", "magnitude"} if settings.get("use_dora") else {"A", "B"}
        if halves != wanted:
            raise ValueError(f"{module} has the parts {sorted(halves)}, and not {sorted(wanted)}")
        rank = rank_of(module)
        if parts["A"].shape[:1] != (rank,) or rank == 0:
            raise ValueError(f"{module} does not have the rank {rank} that {CONFIG} gives it")
        scale = alpha_of(module) / (math.sqrt(rank) if settings.get("use_rslora") else rank)
        adapter.layers[path] = LoRA(parts["A"], parts["B"], scale, parts.get("magnitude"))
    _refuse_dora_on_embeddings(adapter, layers)
    return adapter


def _refuse_dora_on_embeddings(adapter: Adapter, layers: dict[str, Any]) -> None:
    for path, lora in adapter.layers.items():
        if lora.magnitude is not None and isinstance(layers[path], EMBEDDINGS):
            raise ValueError(f"PEFT and mlx-lm mean different things by DoRA on {path}")


def write(adapter: Adapter, folder: Path, model: Any, base: str) -> None:
    """A folder for the model as transformers' AutoModelForCausalLM builds it."""
    layers = layers_of(model)
    _refuse_dora_on_embeddings(adapter, layers)
    # That leaves out the wrapper around Qwen3.5's text model, and keeps those of other families.
    is_text_alone = getattr(model, "model_type", "").startswith("qwen3_5")
    modules = {}
    weights: dict[str, mx.array] = {}
    for path, lora in adapter.layers.items():
        module = path.removeprefix("language_model.") if is_text_alone else path
        if not _SHARED_PATH.fullmatch(module):
            raise ValueError(f"PEFT's name for {path} is not known")
        form = "lora_embedding_{}" if isinstance(layers[path], EMBEDDINGS) else "lora_{}.weight"
        parts = {form.format("A"): lora.down, form.format("B"): lora.up}
        if lora.magnitude is not None:
            parts["lora_magnitude_vector"] = lora.magnitude
        weights |= {f"{PREFIX}{module}.{part}": tensor for part, tensor in parts.items()}
        modules[module] = lora
    first = next(iter(modules.values()))
    others = {
        f"^{re.escape(module)}": lora
        for module, lora in modules.items()
        if (lora.rank, lora.scale) != (first.rank, first.scale)
    }
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "inference_mode": True,
        "target_modules": sorted(modules),
        "r": first.rank,
        "lora_alpha": first.scale * first.rank,
        "rank_pattern": {pattern: lora.rank for pattern, lora in others.items()},
        "alpha_pattern": {pattern: lora.scale * lora.rank for pattern, lora in others.items()},
        "use_dora": first.magnitude is not None,
    }
    folder.mkdir()
    (folder / CONFIG).write_text(json.dumps(settings, indent=2))
    mx.save_safetensors(folder / WEIGHTS, weights, {"format": "pt"})

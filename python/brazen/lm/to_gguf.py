"""Write a model folder as a GGUF file that llama.cpp runs."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen.lm import checks, nvfp4
from brazen.lm.architectures import configs, layouts, table
from brazen.lm.architectures.keys import Window
from brazen.lm.architectures.names import language_model, parameter_paths, within_layer
from brazen.lm.architectures.row import Architecture
from brazen.lm.config import text_section
from brazen.lm.errors import explaining
from brazen.lm.folders import read_config, staging
from brazen.lm.from_gguf import FINEST_TYPE, FLOAT_TYPES, GGUFModel
from brazen.lm.loading import find_folder
from brazen.lm.metadata import typed
from brazen.lm.models import load_model
from brazen.lm.progress import Progress, quietly
from brazen.lm.quantizing import mixtures
from brazen.lm.quantizing.calibration import importance_matrix, windows_of
from brazen.lm.quantizing.mixtures import FALLBACKS, MIXTURES, SYNONYMS
from brazen.lm.quantizing.writer import file_type, write_gguf
from brazen.lm.settings import rope_layers, sliding_layers
from brazen.lm.tokenizer_checks import require_same_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.lm.tokenizer_to_gguf import tokenizer_metadata

# llama.cpp wants these in float32, as it does norms and biases. They are tiny and sensitive.
SMALL_MATRICES = ("ffn_gate_inp", "ssm_conv1d", "shortconv.conv", "attn_q_norm", "attn_k_norm")
QUANTIZATION_VERSION = 2
# For a folder that does not state its context length. GGUF requires one.
DEFAULT_CONTEXT = 2048
# A model's arguments that GGUF expresses otherwise. Their effects are checked instead.
RESPELLED = (
    *("model_type", "attention_bias", "mlp_bias", "layer_types", "sliding_window"),
    *("rope_parameters", "rope_scaling", "rope_traditional"),
)


def _floats(module: Any) -> mx.array:
    if "scales" not in module:
        return module.weight
    if module.get("global_scale") is not None:
        raise ValueError("nvfp4 layers with a global scale cannot be written to GGUF.")
    return checks.dequantized(module)


def _stored_type(module: Any) -> str:
    if "scales" in module:
        return module.mode
    return next(t for t, name in FLOAT_TYPES.items() if module.weight.dtype == getattr(mx, name))


def _encode(
    module: Any,
    wanted: str | None,
    arrange: Callable[[mx.array], mx.array],
    can_copy: bool,
    importance: mx.array | None,
) -> tuple[mx.array, str]:
    """A layer's weight and its GGUF type: `wanted`, a fallback from that, or else its own."""
    stored = _stored_type(module)
    values = _floats(module)
    is_block = "scales" in module and mx.quantization_format(stored)["raw_blocks"]
    is_kept = stored in FALLBACKS | FLOAT_TYPES or (is_block and can_copy and stored != "nf4")
    kind = wanted or (stored if is_kept else FINEST_TYPE)
    kind = mixtures.fitting_type(kind, values.shape[-1])
    if kind == stored and can_copy:
        return arrange(module.weight), kind
    if kind in FLOAT_TYPES:
        return arrange(values).astype(getattr(mx, FLOAT_TYPES[kind])), kind
    return mx.quantize(arrange(values), mode=kind, importance=importance)[0], kind


def _tensors(
    model: Any,
    architecture: Architecture,
    config: dict[str, Any],
    choose: Callable[[Mapping[str, int]], Mapping[str, str | None]],
    importances: dict[str, mx.array],
) -> dict[str, tuple[mx.array, str]]:
    """The file's lazy tensors and types. `choose` gives matrices theirs, from their widths."""
    modules = dict(model.named_modules())
    # This setting turns neighbouring rows together, in the classes that do not always do so.
    is_glm = architecture.gguf_name in ("chatglm", "glm4")
    pairs_neighbours = config.get("rope_traditional") and not is_glm

    def arrange(name: str, tensor: mx.array) -> mx.array:
        if pairs_neighbours:
            tensor = layouts.rotary_pairs(name, tensor, config, to_file=False)
        return architecture.arrange(name, tensor, config, to_file=True)

    tensors, matrices = {}, {}
    for name, path in parameter_paths(model, architecture).items():
        owner, _, part = path.rpartition(".")
        module, inner = modules[owner], within_layer(name)
        is_unread = inner == "attn_output.bias" and not architecture.reads_output_bias
        if part not in module or part == "scales" or is_unread:
            continue
        if module[part].ndim == 1 or part != "weight" or inner.startswith(SMALL_MATRICES):
            values = (_floats(module) if part == "weight" else module[part]).astype(mx.float32)
            # A convolution has one input for each channel.
            tensors[name] = (arrange(inner, values[..., 0] if values.ndim == 3 else values), "f32")
        else:
            matrices[name] = owner
    wanted = choose({name: _floats(modules[owner]).shape[-1] for name, owner in matrices.items()})
    for name, owner in matrices.items():
        module, inner, importance = modules[owner], within_layer(name), importances.get(owner)
        if importance is not None and inner == layouts.WITH_MOVED_COLUMNS:
            importance = arrange(inner, importance)
        block = module.group_size if "scales" in module else 1
        can_copy = not layouts.cuts_blocks(architecture.layouts, inner, block, config)
        layer = name.removesuffix("weight")
        if wanted[name] is None and _stored_type(module) == "nvfp4":
            stored = nvfp4.as_stored(module)
            # Gemma 4 has a parameter with the name of its experts' scale.
            is_taken = stored and "scale" in stored and f"{layer}scale" in tensors
            is_cut = layouts.cuts_blocks(architecture.layouts, inner, nvfp4.GROUPS * block, config)
            if stored and not is_taken and not is_cut:
                tensors[name] = (arrange(inner, stored.pop("weight")), "nvfp4")
                tensors |= {layer + part: (scale, "f32") for part, scale in stored.items()}
                continue
        tensors[name] = _encode(module, wanted[name], partial(arrange, inner), can_copy, importance)
    return tensors


def _refuse_window(config: dict[str, Any], context: int) -> None:
    is_sliding = sliding_layers(config) or "sliding_attention" in (config.get("layer_types") or ())
    if is_sliding and (window := config.get("sliding_window") or context) < context:
        raise ValueError(
            f"sliding_window = {window} cannot be written to GGUF. For a model with a context of "
            f"{window} tokens, set max_position_embeddings to that in config.json."
        )


def _settings(model: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The model's arguments, which are what mlx-lm really runs, and what else `stored` says."""
    section = text_section(stored)
    arguments = dataclasses.asdict(language_model(model).args)
    config = section | {k: v for k, v in arguments.items() if v is not None or k not in section}
    return config | {
        "eos_token_id": stored.get("eos_token_id"),
        "head_dim": config.get("head_dim")
        or config["hidden_size"] // config.get("num_attention_heads", 1),
        "max_position_embeddings": config.get("max_position_embeddings") or DEFAULT_CONTEXT,
    }


def _read_back(
    path: Path, folder: Path, row: Architecture, peaks: dict[str, float], progress: Progress
) -> None:
    """Raise ValueError unless the file `path` holds the model in `folder`."""
    source, config = load_model(folder, lazy=True)
    file = GGUFModel(path, "float32")
    written = file.build()
    respelled = (*RESPELLED, *row.respelled)
    arguments = vars(language_model(source).args)
    settings = {k: v for k, v in arguments.items() if v is not None and k not in respelled}
    checks.require_same_settings(settings, file.config | vars(language_model(written).args))
    head_size = max(file.config.get(key, 0) for key in ("head_dim", "global_head_dim"))
    for (ours, _), (theirs, _) in zip(rope_layers(source), rope_layers(written), strict=True):
        checks.require_same_rope(ours, theirs, head_size)
    tokenizer = load_tokenizer(folder, config.get("eos_token_id"))
    require_same_tokenizer(tokenizer, file.load_tokenizer())
    file.weights.clear()
    # The two models may hold a tensor of the file under other paths, or in pieces.
    paths = parameter_paths(source, file.architecture)
    kept: dict[str, float] = {}
    for name, peak in checks.take_peaks(written, progress, "Reading back").items():
        name = paths.get(file.gguf_name(name), name)
        kept[name] = float(np.maximum(peak, kept.get(name, 0)))
    checks.require_same_peaks(peaks, kept)


def _architecture_of(folder: Path) -> Architecture:
    with explaining(f"Cannot convert the model that {folder / 'config.json'} describes"):
        config = read_config(folder)
        model_type = str(text_section(config).get("model_type", config.get("model_type")))
        if all(row.model_type != model_type for row in table.ARCHITECTURES):
            model_type = mlx_lm_utils.MODEL_REMAPPING.get(model_type, model_type)
        if model_type.startswith("qwen3_5") or config.get("model_type") == "llama4":
            model_type = model_type.removesuffix("_text")
        return table.find_architecture("model_type", model_type)


def _check_type(name: str | None, is_calibrated: bool) -> None:
    if name not in (None, *MIXTURES, *FLOAT_TYPES):
        known = ", ".join([*MIXTURES, *FLOAT_TYPES])
        raise ValueError(f"There is no GGUF type {name!r} to write. These are: {known}.")
    if is_calibrated and name not in MIXTURES:
        raise ValueError("Calibration needs a quantized type to write, such as q4_k_m.")
    if name == "q2_k_s" and not is_calibrated:
        raise ValueError("The type q2_k_s needs a calibration text, as it does in llama.cpp.")


def folder_to_gguf(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    tensor_type: str | None = None,
    *,
    pure: bool = False,
    calibration: str | None = None,
    progress: Progress = quietly,
) -> dict[str, str]:
    """Write a model folder, or a Hugging Face model, as a new GGUF file. Gives the tensors' types.

    `tensor_type` is a float type or one of llama.cpp's mixtures, such as "q4_k_m". With `pure`, all
    matrices take the mixture's main type, and with no type they keep their own. One that has its
    type already is copied. The others are encoded to suit the text `calibration`, if there is one.
    """
    tensor_type = SYNONYMS.get(tensor_type or "", tensor_type)
    _check_type(tensor_type, calibration is not None)
    path = Path(path)
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists already. Remove it or choose another name.")
    folder = find_folder(source)
    architecture = _architecture_of(folder)
    model, stored = load_model(folder, lazy=True)
    config = _settings(model, stored)
    if "E" in config.get("hybrid_override_pattern", ""):
        architecture = table.find_architecture("gguf_name", "nemotron_h_moe")
    if not any(isinstance(part, Window) for part in architecture.parts):
        _refuse_window(text_section(stored), config["max_position_embeddings"])
    keys = configs.config_to_gguf(architecture, config)
    arrays = {key: keys.pop(key) for key in list(keys) if isinstance(keys[key], np.ndarray)}
    metadata = {
        "general.architecture": architecture.gguf_name,
        "general.name": Path(source).resolve().name,
        "general.quantization_version": QUANTIZATION_VERSION,
        "general.file_type": file_type(tensor_type) if tensor_type else None,
        **{f"{architecture.gguf_name}.{key}": value for key, value in keys.items()},
        **tokenizer_metadata(folder, config),
    }
    windows = []
    if calibration is not None:
        tokenizer = load_tokenizer(folder, stored.get("eos_token_id"))
        windows = windows_of(calibration, tokenizer, config["max_position_embeddings"])
    peaks = checks.take_peaks(load_model(folder, lazy=True)[0], progress, "Checking")
    checks.require_finite(peaks)
    importances = importance_matrix(load_model(folder)[0], windows, progress) if windows else {}

    def choose(widths: Mapping[str, int]) -> Mapping[str, str | None]:
        if tensor_type not in MIXTURES or pure:
            return dict.fromkeys(widths, tensor_type and mixtures.base_type(tensor_type))
        traits = mixtures.Traits.of(architecture.gguf_name, keys, bool(windows))
        return mixtures.mix(tensor_type, traits, widths)

    tensors = _tensors(model, architecture, config, choose, importances)
    tensors |= {name: (mx.array(v.tolist(), mx.float32), "f32") for name, v in arrays.items()}
    del model  # So that each source matrix is freed once it is encoded.
    types = {name: kind for name, (_, kind) in tensors.items()}
    with staging(path) as staged:
        write_gguf(staged, typed(metadata), tensors, progress)
        _read_back(staged, folder, architecture, peaks, progress)
    return types

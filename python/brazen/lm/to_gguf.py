"""Write a model folder as a GGUF file that llama.cpp runs."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen.lm import architectures, checks
from brazen.lm.architectures import ROPE_FREQS, ROTATED_MODULES, Architecture
from brazen.lm.errors import explaining
from brazen.lm.folders import read_config, staging
from brazen.lm.from_gguf import FLOAT_TYPES, GGUFModel
from brazen.lm.loading import find_folder
from brazen.lm.metadata import typed
from brazen.lm.models import load_model
from brazen.lm.rope import scaling_to_gguf
from brazen.lm.settings import sliding_layers
from brazen.lm.tokenizer_checks import require_same_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.lm.tokenizer_to_gguf import tokenizer_metadata

# Each block type, and what replaces it in a matrix whose width its blocks do not divide: the
# smallest type with shorter blocks that is at least as accurate.
FALLBACKS = {
    "q2_k": "iq4_nl",
    "q3_k": "iq4_nl",
    "iq4_xs": "iq4_nl",
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
    **dict.fromkeys(("iq4_nl", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0"), "f16"),
}
# GGUF has nothing like MLX's own modes, and this type adds the least error to theirs.
TYPE_FOR_MLX_MODES = "q8_0"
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


def _encode(module: Any, wanted: str | None) -> tuple[mx.array, str]:
    """A layer's weight and its GGUF type: `wanted`, a fallback from that, or else its own."""
    stored = _stored_type(module)
    values = _floats(module)
    kind = wanted or (stored if stored in FALLBACKS | FLOAT_TYPES else TYPE_FOR_MLX_MODES)
    while kind in FALLBACKS and values.shape[-1] % mx.quantization_format(kind)["group_size"]:
        kind = FALLBACKS[kind]
    if kind == stored:
        return module.weight, kind
    if kind in FLOAT_TYPES:
        return values.astype(getattr(mx, FLOAT_TYPES[kind])), kind
    return mx.quantize(values, mode=kind)[0], kind


def _tensors(
    model: Any, architecture: Architecture, config: dict[str, Any], wanted: str | None
) -> dict[str, tuple[mx.array, str]]:
    modules = dict(model.named_modules())
    folder_pairs_neighbours = bool(config.get("rope_traditional"))
    tensors = {}
    for name, path in architectures.module_paths(config["num_hidden_layers"]).items():
        if (module := modules.get(path)) is None:
            continue
        # Norms, biases and routers are tiny and sensitive, and llama.cpp wants them in float32.
        is_small = module.weight.ndim == 1 or name.endswith("ffn_gate_inp")
        parts = {"weight": _encode(module, "f32" if is_small else wanted)}
        has_place = architecture.reads_output_bias or not name.endswith("attn_output")
        if "bias" in module and has_place:
            parts["bias"] = (module.bias.astype(mx.float32), "f32")
        for part, (tensor, kind) in parts.items():
            to_neighbours = architecture.pairs_neighbours
            if path.endswith(ROTATED_MODULES) and folder_pairs_neighbours != to_neighbours:
                tensor = architectures.reorder_rotary_rows(
                    tensor, config["head_dim"], to_neighbours
                )
            tensors[f"{name}.{part}"] = (tensor, kind)
    return tensors


def _refuse_window(config: dict[str, Any], context: int) -> None:
    is_sliding = sliding_layers(config) or "sliding_attention" in (config.get("layer_types") or ())
    if is_sliding and (window := config.get("sliding_window") or context) < context:
        raise ValueError(
            f"sliding_window = {window} cannot be written to GGUF. For a model with a context of "
            f"{window} tokens, set max_position_embeddings to that in config.json."
        )


def _read_back(path: Path, folder: Path, peaks: dict[str, float]) -> None:
    """Raise ValueError unless the file `path` holds the model in `folder`."""
    source, config = load_model(folder, lazy=True)
    file = GGUFModel(path, "float32")
    written = file.build()
    settings = {k: v for k, v in vars(source.args).items() if v is not None and k not in RESPELLED}
    checks.require_same_settings(settings, vars(written.args))
    checks.require_same_rope(source, written, file.config["head_dim"])
    tokenizer = load_tokenizer(folder, config.get("eos_token_id"))
    require_same_tokenizer(tokenizer, file.load_tokenizer())
    file.weights.clear()
    checks.require_same_peaks(peaks, checks.take_peaks(written))


def folder_to_gguf(
    source: str | os.PathLike[str], path: str | os.PathLike[str], tensor_type: str | None = None
) -> dict[str, str]:
    """Write a model folder, or a Hugging Face model, as a new GGUF file.

    Matrices take `tensor_type`, such as "q4_k" or "f16", or keep their own type if it is None.
    Those that have that type already are copied, not encoded again. Returns each tensor's type.
    """
    if tensor_type not in (None, *FALLBACKS, *FLOAT_TYPES):
        known = ", ".join([*sorted(FALLBACKS), *FLOAT_TYPES])
        raise ValueError(f"There is no GGUF type {tensor_type!r} to write. These are: {known}.")
    path = Path(path)
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists already. Remove it or choose another name.")
    folder = find_folder(source)
    model_type = str(read_config(folder).get("model_type"))
    with explaining(f"Cannot convert the model that {folder / 'config.json'} describes"):
        model_type = mlx_lm_utils.MODEL_REMAPPING.get(model_type, model_type)
        architecture = architectures.find_architecture("model_type", model_type)

    model, stored = load_model(folder, lazy=True)
    # The model's arguments are what mlx-lm really runs, defaults included.
    settings = dataclasses.asdict(model.args)
    config: dict[str, Any] = settings | {
        "eos_token_id": stored.get("eos_token_id"),
        "head_dim": settings.get("head_dim")
        or model.args.hidden_size // settings["num_attention_heads"],
        "max_position_embeddings": settings["max_position_embeddings"] or DEFAULT_CONTEXT,
    }
    _refuse_window(stored, config["max_position_embeddings"])
    rope_keys, divisors = scaling_to_gguf(config)
    keys = architectures.config_to_gguf(architecture, config) | rope_keys
    metadata = {
        "general.architecture": architecture.gguf_name,
        "general.name": Path(source).resolve().name,
        "general.quantization_version": QUANTIZATION_VERSION,
        **{f"{architecture.gguf_name}.{key}": value for key, value in keys.items()},
        **tokenizer_metadata(folder, config),
    }
    tensors = _tensors(model, architecture, config, tensor_type)
    if divisors is not None:
        if not architecture.reads_rope_freqs:
            raise ValueError(f"llama.cpp cannot scale RoPE this way in a {model_type} model.")
        tensors[ROPE_FREQS] = (mx.array(divisors.tolist(), mx.float32), "f32")
    del model  # So that each source matrix is freed once it is encoded.

    peaks = checks.take_peaks(load_model(folder, lazy=True)[0])
    checks.require_finite(peaks)
    types = {name: kind for name, (_, kind) in tensors.items()}
    with staging(path) as staged:
        mx.save_gguf(
            str(staged),
            {name: tensors.pop(name)[0] for name in types},
            typed(metadata),
            types={name: kind for name, kind in types.items() if kind in FALLBACKS},
        )
        _read_back(staged, folder, peaks)
    return types

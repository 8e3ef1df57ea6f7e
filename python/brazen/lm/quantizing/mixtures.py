"""llama.cpp's mixtures: the type that `llama-quantize` gives each matrix of a model."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import brazen.core as mx

# Each block type, and what replaces it in a matrix whose width its blocks do not divide.
FALLBACKS = {
    "q2_k": "q4_0",
    "q3_k": "q4_0",
    "iq4_xs": "iq4_nl",
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
    **dict.fromkeys(("iq4_nl", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0"), "f16"),
}
SYNONYMS = {"q3_k": "q3_k_m", "q4_k": "q4_k_m", "q5_k": "q5_k_m"}
MIXTURES = (
    *("q2_k_s", "q2_k", "q3_k_s", "q3_k_m", "q3_k_l", "iq4_xs", "iq4_nl", "q4_0", "q4_1"),
    *("q4_k_s", "q4_k_m", "q5_0", "q5_1", "q5_k_s", "q5_k_m", "q6_k", "q8_0"),
)
EMBEDDINGS, OUTPUT = ("token_embd", "per_layer_token_embd"), "output"
VALUES = ("attn_v", "attn_qkv", "attn_qkv_gate", "attn_kv_b")
UNQUANTIZED = ("per_layer_model_proj", "position_embd")


def base_type(mixture: str) -> str:
    """The type of most of a mixture's matrices."""
    return re.sub(r"_[sml]$", "", mixture)


def fitting_type(kind: str, width: int) -> str:
    """`kind`, or what replaces it if its blocks do not divide `width`."""
    while kind in FALLBACKS and width % mx.quantization_format(kind)["group_size"]:
        kind = FALLBACKS[kind]
    return kind


@dataclass(frozen=True)
class Traits:
    """What a mixture asks of a model."""

    layers: int
    experts: int
    queries_per_key: int  # In the first layer, and 0 if that has no attention.
    is_70b: bool
    is_calibrated: bool

    @classmethod
    def of(cls, architecture: str, keys: Mapping[str, Any], is_calibrated: bool) -> "Traits":
        """From an architecture's keys, without their prefix."""
        counts = (keys.get(f"attention.head_count{end}") or 0 for end in ("", "_kv"))
        heads, key_heads = (count[0] if isinstance(count, list) else count for count in counts)
        layers, group = keys["block_count"], heads // key_heads if key_heads else 0
        is_70b = layers == 80 and (
            architecture == "qwen2" or (architecture == "llama" and group > 1)
        )
        return cls(layers, keys.get("expert_count") or 0, group, is_70b, is_calibrated)


def _is_favoured(place: int, count: int) -> bool:
    """The first and last eighths are, and every third in between."""
    start = count // 8
    return not start <= place < 7 * count // 8 or (place - start) % 3 == 2


def _values_type(mixture: str, model: Traits, place: int, count: int) -> str | None:
    if model.experts == 8:
        return "q8_0"
    is_narrow = model.queries_per_key >= 4
    kind = {
        "q2_k_s": "q4_k" if is_narrow else None,
        "q2_k": "q4_k" if is_narrow else "q3_k",
        "q3_k_m": "q5_k" if place < 2 else "q4_k",
        "q3_k_l": "q5_k",
        **dict.fromkeys(("iq4_xs", "iq4_nl"), "q5_k" if is_narrow else None),
        "q4_k_s": "q5_k" if place < 4 else None,
        **dict.fromkeys(("q4_k_m", "q5_k_m"), "q6_k" if _is_favoured(place, count) else None),
    }.get(mixture)
    return "q5_k" if model.is_70b and (kind or base_type(mixture)) in ("q3_k", "q4_k") else kind


def _down_type(mixture: str, model: Traits, place: int) -> str | None:
    kinds = {
        "q2_k": "q3_k",
        "q3_k_m": "q5_k" if place < model.layers // 16 else "q4_k",
        "q3_k_l": "q5_k",
    }
    if _is_favoured(place, model.layers):
        kinds |= {"q4_k_m": "q6_k", "q5_k_m": "q6_k"}
    if place < model.layers // 8:
        kinds |= {"q2_k_s": "q4_k", "q4_k_s": "q5_k"}
        if model.is_calibrated:
            kinds |= {"q4_0": "q4_1", "q5_0": "q5_1"}
        else:
            kinds |= {"iq4_xs": "q5_k", "iq4_nl": "q5_k"}
    return kinds.get(mixture)


def _attention_output_type(mixture: str, model: Traits) -> str | None:
    if model.experts != 8:
        return {"q2_k": "q3_k", "q3_k_m": "q4_k", "q3_k_l": "q5_k"}.get(mixture)
    raised = ("q2_k", "q3_k_s", "q3_k_m", "iq4_xs", "iq4_nl", "q4_k_s", "q4_k_m")
    return "q5_k" if mixture in raised else None


def _place_of(name: str) -> tuple[int, str]:
    """A tensor's layer, or -1, and its module."""
    layer = re.match(r"blk\.(\d+)\.", name)
    return int(layer[1]) if layer else -1, name[layer.end() if layer else 0 :].rpartition(".")[0]


def mix(mixture: str, model: Traits, widths: Mapping[str, int]) -> dict[str, str | None]:
    """The type of each matrix that `widths` names, or None for one that keeps its own."""
    base, places = base_type(mixture), {name: _place_of(name) for name in widths}
    modules = [module for _, module in places.values()]
    outputs = (OUTPUT,) if OUTPUT in modules else EMBEDDINGS
    value_matrices = sum(module in VALUES for module in modules)
    seen: Counter[str] = Counter()
    types: dict[str, str | None] = {}
    for name in sorted(widths, key=places.__getitem__):
        (layer, module), kind = places[name], None
        if module in outputs:
            is_finest = base == "q8_0" or fitting_type(base, widths[name]) != base
            kind = "q8_0" if is_finest else "q6_k"
        elif module in VALUES:
            kind = _values_type(mixture, model, seen["values"], value_matrices)
            seen["values"] += 1
        elif module.startswith("ffn_down"):
            kind = _down_type(mixture, model, layer if model.experts > 1 else seen["down"])
            seen["down"] += 1
        elif module == "attn_output":
            kind = _attention_output_type(mixture, model)
        elif module == "attn_k" and model.experts == 8:
            kind = "q8_0"
        types[name] = None if module in UNQUANTIZED else fitting_type(kind or base, widths[name])
    return types

"""A `config.json` as transformers means it, in the spelling that mlx-lm's classes read.

transformers 5 moves RoPE's settings into `rope_parameters` and renames other keys. mlx-lm passes
over keys that it does not know, and would run such a model with its own defaults.
"""

import copy
from typing import Any

from brazen.lm.rope import rope_type, yarn_gain

UNSCALED_KEYS = ("rope_theta", "partial_rotary_factor")
# By model type: mlx-lm's name for each key of transformers.
RENAMED = {
    "exaone": {"num_hidden_layers": "num_layers", "rms_norm_eps": "layer_norm_epsilon"},
    "gpt_neox": {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"},
    "internlm3": {"attention_bias": "qkv_bias", "mlp_bias": "bias"},
    "mellum": {"num_local_experts": "num_experts"},
    "qwen3_moe": {"num_local_experts": "num_experts"},
}
# transformers divides the width among the heads unless it is told their size. mlx-lm must be told.
NEEDS_HEAD_SIZE = ("exaone4", "exaone_moe", "falcon_h1", "glm4_moe", "qwen3_moe")
# By model type: the key that takes the RoPE base of sliding layers, where each type of layer has
# its own `rope_parameters` and mlx-lm does not read them.
SLIDING_BASE = {
    "gear": "rope_local_base_freq",
    "gemma3_text": "rope_local_base_freq",
    "gemma3n_text": "rope_local_base_freq",
    "mimo_v2_flash": "swa_rope_theta",
    "olmo3": "rope_theta",
    "plamo3": "rope_local_theta",
}
# By model type: the key that says how often a layer has full attention, in place of `layer_types`.
FULL_ATTENTION_PERIOD = {
    "cohere2": "sliding_window_pattern",
    "gemma3_text": "sliding_window_pattern",
    "qwen3_5_moe_text": "full_attention_interval",
    "qwen3_5_text": "full_attention_interval",
    "qwen3_next": "full_attention_interval",
}


def text_section(config: dict[str, Any]) -> dict[str, Any]:
    """The language model's settings, which a multimodal model keeps a level down."""
    section = config.get("text_config")
    return section if isinstance(section, dict) else config


def rope_by_layer_type(section: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """`rope_parameters` if it has an entry for each type of layer, and otherwise nothing."""
    parameters = section.get("rope_parameters") or {}
    return {kind: entry for kind, entry in parameters.items() if isinstance(entry, dict)}


def _complete_scaling(scaling: dict[str, Any], section: dict[str, Any]) -> None:
    """State what transformers takes by default, where mlx-lm would take something else."""
    if (kind := rope_type(scaling)) == "default":
        return
    scaling["type"] = kind
    context = section.get("max_position_embeddings")
    original = section.get("original_max_position_embeddings") or context
    if kind in ("yarn", "llama3", "longrope") and original:
        original = scaling.setdefault("original_max_position_embeddings", original)
    if kind == "yarn" and scaling.get("factor") is None and context:
        scaling["factor"] = context / original
    for key in [key for key, value in scaling.items() if value is None]:
        del scaling[key]
    if type(scaling.get("factor")) is int:
        scaling["factor"] = float(scaling["factor"])
    if kind == "yarn" and (gain := scaling.get("attention_factor")) is not None:
        # mlx-lm's attention factor is the ratio of the gains of `mscale` and `mscale_all_dim`.
        factor = scaling["factor"]
        if factor > 1:
            wanted = gain * yarn_gain(factor, scaling.get("mscale_all_dim", 0))
            scaling["mscale"] = (wanted - 1) / (yarn_gain(factor) - 1)
        elif gain != 1:
            raise ValueError(f"YaRN's attention_factor = {gain} needs a factor above 1.")


def _spread_rope(parameters: dict[str, Any], section: dict[str, Any]) -> None:
    for key in UNSCALED_KEYS:
        if parameters.get(key) is not None:
            section[key] = parameters[key]
    # As in transformers, a `rope_scaling` that was added by hand wins.
    if rope_type(parameters) != "default" and not section.get("rope_scaling"):
        section["rope_scaling"] = {k: v for k, v in parameters.items() if k != "rope_theta"}


def _translate_rope(section: dict[str, Any], model_type: str) -> None:
    for name in ("rope_parameters", "rope_scaling"):
        if not isinstance(section.get(name) or {}, dict):
            raise ValueError(f"{name} should be a JSON object, but is {section[name]!r:.60}.")
    by_layer_type = rope_by_layer_type(section)
    entries = [*by_layer_type.values()] or [section.get("rope_parameters") or {}]
    scaling = section.get("rope_scaling") or {}
    for entry in (*entries, scaling):
        _complete_scaling(entry, section)
    if by_layer_type and (key := SLIDING_BASE.get(model_type)):
        _spread_rope(by_layer_type.get("full_attention", {}), section)
        sliding = by_layer_type.get("sliding_attention", {})
        if (base := sliding.get("rope_theta")) is not None:
            is_shared = key == "rope_theta"
            if rope_type(sliding) != "default" or (is_shared and base != section.get(key, base)):
                raise ValueError(
                    f"rope_parameters.sliding_attention = {sliding} is not supported for "
                    f"{model_type} models."
                )
            section[key] = base
    elif all(entry == entries[0] for entry in entries):
        _spread_rope(entries[0], section)
    if section.get("rope_parameters"):
        section.setdefault("rope_scaling", None)  # Some classes require the key.
    if "rope_theta" in scaling:
        _spread_rope(scaling, section)


def _translate_layer_types(section: dict[str, Any], model_type: str) -> None:
    if not (kinds := section.get("layer_types")):
        window = section.get("sliding_window")
        if model_type == "ministral3" and window and window < section["max_position_embeddings"]:
            raise ValueError(f"sliding_window = {window} is not supported for ministral3 models.")
        return
    is_full = [kind == "full_attention" for kind in kinds]
    if key := FULL_ATTENTION_PERIOD.get(model_type):
        section[key] = period = [*is_full, True].index(True) + 1
        if is_full != [(layer + 1) % period == 0 for layer in range(len(kinds))]:
            raise ValueError(
                f"The layer_types of a {model_type} model must have full attention at even steps."
            )
    if model_type == "gemma4_text":
        names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
        for layer in (section.get("per_layer_config") or {}).values():
            section.update({names[key]: layer[key] for key in names.keys() & layer.keys()})


def _overridden(config: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`config` with `overrides`, whose RoPE settings win over its own in either spelling."""
    config = copy.deepcopy(config | overrides)
    parameters = config.get("rope_parameters")
    if "rope_parameters" in overrides and "rope_scaling" not in overrides:
        config["rope_scaling"] = None
    elif isinstance(parameters, dict) and not rope_by_layer_type(config):
        if "rope_scaling" in overrides:
            kept = {key: parameters[key] for key in UNSCALED_KEYS if key in parameters}
            parameters = kept | (config["rope_scaling"] or {"rope_type": "default"})
        given = {key: overrides[key] for key in UNSCALED_KEYS if key in overrides}
        config["rope_parameters"] = parameters | given
    return config


def translate(config: dict[str, Any], overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """A copy of `config` that also has each setting under the name that mlx-lm reads."""
    config = _overridden(config, overrides or {})
    for section in (config, text_section(config)):
        model_type = section.get("model_type", "")
        _translate_rope(section, model_type)
        _translate_layer_types(section, model_type)
        for theirs, ours in RENAMED.get(model_type, {}).items():
            if section.get(theirs) is not None:
                section.setdefault(ours, section[theirs])
        if model_type in NEEDS_HEAD_SIZE and section.get("head_dim") is None:
            section["head_dim"] = section["hidden_size"] // section["num_attention_heads"]
        if model_type == "mamba2" and {"expand", "hidden_size"} <= section.keys():
            section.setdefault("intermediate_size", section["expand"] * section["hidden_size"])
    # transformers saves Qwen3.5 under these types when it is without its vision tower.
    if config.get("model_type") in ("qwen3_5_text", "qwen3_5_moe_text"):
        config["model_type"] = config["model_type"].removesuffix("_text")
    return config

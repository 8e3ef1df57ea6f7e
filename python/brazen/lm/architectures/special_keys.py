"""Parts of an architecture's keys that only one family has."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from brazen.lm import rope
from brazen.lm.architectures.keys import (
    FULL,
    ROPE_FREQS,
    SLIDING,
    Config,
    Experts,
    Key,
    Part,
    Tensors,
    require_heads,
    rope_base,
    take_floats,
)
from brazen.lm.metadata import Metadata

SIGMOID = 2  # As a value of `expert_gating_func`.


def has_module(tensors: Tensors, module: str) -> bool:
    return any(name.endswith(f".{module}.weight") for name in tensors)


@dataclass(frozen=True)
class QueryScale(Part):
    """No key holds Gemma's. Its 27B models have their own, and are known by their depth."""

    layers_of_27b: int

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        is_27b = config["num_hidden_layers"] == self.layers_of_27b
        divided = config["hidden_size"] // config["num_attention_heads"]
        return {"query_pre_attn_scalar": divided if is_27b else config["head_dim"]}


class Gemma4(Part):
    """Gemma 4's layers, whose sizes depend on their window and on whether they share keys."""

    UNTURNED = 1e30  # The divisor of a frequency that RoPE leaves out.
    HEAD_KEYS = ("attention.key_length", "attention.value_length", "rope.dimension_count")
    EXPERTS = (
        Experts("num_experts", "top_k_experts"),
        Key("expert_feed_forward_length", "moe_intermediate_size"),
    )

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        kinds, layers = config["layer_types"], config["num_hidden_layers"]
        owners = layers - keys.integer("attention.shared_kv_layers", 0, low=0, high=layers)
        if owners < layers and kinds[:owners][-2:] != [SLIDING, FULL]:
            raise ValueError("Shared keys should follow a sliding layer and then a full one.")
        for name in list(tensors):
            words = name.split(".")
            is_key = words[0] == "blk" and words[2] in ("attn_k", "attn_v", "attn_k_norm")
            if is_key and int(words[1]) >= owners:
                del tensors[name]
        # A layer with other sizes than the last of its kind fails the check of shapes.
        kv_heads = dict(zip(kinds, keys.per_layer("attention.head_count_kv", layers), strict=True))
        sizes = {}
        for kind, suffix in ((FULL, ""), (SLIDING, "_swa")):
            sizes[kind] = keys.integer(self.HEAD_KEYS[0] + suffix)
            require_heads(config["num_attention_heads"], kv_heads.setdefault(kind, 1), sizes[kind])
            for key in self.HEAD_KEYS[1:]:
                keys.expect(key + suffix, sizes[kind])
        widths = keys.per_layer("feed_forward_length", layers)
        settings = {
            "num_kv_shared_layers": layers - owners,
            "head_dim": sizes[SLIDING],
            "global_head_dim": sizes[FULL],
            "num_key_value_heads": kv_heads[SLIDING],
            "num_global_key_value_heads": kv_heads[FULL],
            "attention_k_eq_v": any(f"blk.{n}.attn_v.weight" not in tensors for n in range(owners)),
            "intermediate_size": widths[0],
            "use_double_wide_mlp": widths[-1] != widths[0],
            "vocab_size_per_layer_input": config["vocab_size"],
            "enable_moe_block": has_module(tensors, "ffn_gate_inp"),
            "rope_parameters": {
                FULL: {
                    "rope_type": "proportional",
                    "rope_theta": rope_base(keys),
                    "partial_rotary_factor": self._turned_share(tensors, sizes[FULL] // 2),
                },
                SLIDING: {
                    "rope_type": "default",
                    "rope_theta": rope_base(keys, "rope.freq_base_swa"),
                },
            },
        }
        if settings["enable_moe_block"]:
            for part in self.EXPERTS:
                settings |= part.read(keys, config, tensors)
        else:
            keys.integer("expert_feed_forward_length", 0, low=0)
        return settings

    def _turned_share(self, tensors: Tensors, pairs: int) -> float:
        divisors = take_floats(tensors, ROPE_FREQS)
        if divisors is not None and divisors.shape == (pairs,):
            turned = int(np.sum(divisors == 1))
            if turned and np.all(divisors[turned:] >= self.UNTURNED / 2):
                return turned / pairs
        raise ValueError(f"The tensor '{ROPE_FREQS}' should hold {pairs} numbers: 1, then 1e30.")

    def write(self, config: Config) -> dict[str, Any]:
        kinds, shared = config["layer_types"], config["num_kv_shared_layers"]
        full, sliding = (config["rope_parameters"][kind] for kind in (FULL, SLIDING))
        kv_heads = config["num_key_value_heads"]
        full_heads = config["attention_k_eq_v"] and config["num_global_key_value_heads"]
        pairs, width = config["global_head_dim"] // 2, config["intermediate_size"]
        shared_width = width * (2 if config["use_double_wide_mlp"] else 1)
        turned = int(pairs * full.get("partial_rotary_factor", 1))
        keys = {
            **dict.fromkeys(self.HEAD_KEYS, config["global_head_dim"]),
            **{f"{key}_swa": config["head_dim"] for key in self.HEAD_KEYS},
            "attention.shared_kv_layers": shared,
            "attention.head_count_kv": [
                (kind == FULL and full_heads) or kv_heads for kind in kinds
            ],
            "feed_forward_length": [width] * (len(kinds) - shared) + [shared_width] * shared,
            "rope.freq_base": float(full["rope_theta"]),
            "rope.freq_base_swa": float(sliding["rope_theta"]),
            ROPE_FREQS: np.where(np.arange(pairs) < turned, 1, self.UNTURNED),
        }
        if config["enable_moe_block"]:
            for part in self.EXPERTS:
                keys |= part.write(config)
        return keys


class Temperature(Part):
    """Mistral 3 sharpens attention past its original context."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        context = config["max_position_embeddings"]
        parameters = (config["rope_scaling"] or {"rope_type": "default"}) | {
            "rope_theta": config["rope_theta"],
            "llama_4_scaling_beta": keys.number("attention.temperature_scale", 0),
        }
        original = keys.integer("rope.scaling.original_context_length", context)
        return {"rope_parameters": {"original_max_position_embeddings": original} | parameters}

    def write(self, config: Config) -> dict[str, Any]:
        parameters = config["rope_parameters"]
        return {
            "attention.temperature_scale": float(parameters["llama_4_scaling_beta"]),
            "rope.scaling.original_context_length": parameters["original_max_position_embeddings"],
        }


class LongRope(Part):
    """Phi-3's RoPE, with one tensor of divisors for short contexts and one for long ones."""

    LENGTHS = ("short", "long")

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        context = config["max_position_embeddings"]
        original = {
            "original_max_position_embeddings": keys.integer(
                "rope.scaling.original_context_length", context
            )
        }
        settings = original | {"rope_theta": rope_base(keys), "rope_scaling": None}
        if "rope_factors_long.weight" not in tensors:
            return settings
        keys.expect("rope.scaling.type", "longrope")
        gain = keys.number("rope.scaling.attn_factor", 1)
        scaling = original | {"rope_type": "longrope", "attention_factor": gain}
        for length in self.LENGTHS:
            name = f"rope_factors_{length}.weight"
            if (divisors := take_floats(tensors, name)) is None:
                raise ValueError(f"The GGUF file lacks the tensor '{name}'.")
            scaling[f"{length}_factor"] = divisors.tolist()
        return settings | {"rope_scaling": scaling}

    def write(self, config: Config) -> dict[str, Any]:
        scaling = config.get("rope_scaling") or {}
        original = "original_max_position_embeddings"
        keys = {
            "rope.freq_base": float(config["rope_theta"]),
            "rope.scaling.original_context_length": scaling.get(original, config[original]),
        }
        if rope.rope_type(scaling) in ("longrope", "su"):
            scaling = {original: config[original]} | scaling
            gain = rope.longrope_gain(scaling, config["max_position_embeddings"])
            keys["rope.scaling.attn_factor"] = float(gain)
            keys |= {
                f"rope_factors_{n}.weight": np.array(scaling[f"{n}_factor"]) for n in self.LENGTHS
            }
        return keys


@dataclass(frozen=True)
class GroupedRouter(Part):
    """DeepSeek V3's router: sigmoid scores, and a choice among the best groups of experts."""

    count: str = "n_routed_experts"

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        # Without the key, llama.cpp gives DeepSeek's architecture the softmax of version 2.
        if config["model_type"] == "deepseek_v3" and "expert_gating_func" not in keys:
            raise ValueError("DeepSeek V2's softmax router is not supported for GGUF.")
        keys.expect("expert_gating_func", SIGMOID)
        count = config[self.count]
        groups = keys.integer("expert_group_count", 1, low=0) or 1
        used = keys.integer("expert_group_used_count", groups, low=0, high=groups + 1) or groups
        if count % groups:
            raise ValueError(f"{count} experts cannot be in {groups} groups.")
        return {"n_group": groups, "topk_group": used}

    def write(self, config: Config) -> dict[str, Any]:
        return {
            "expert_gating_func": SIGMOID,
            "expert_group_count": config["n_group"],
            "expert_group_used_count": config["topk_group"],
        }


class LatentHeads(Part):
    """DeepSeek's attention, which keeps one compressed vector for all heads."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        size = keys.integer("attention.key_length_mla")
        turned = keys.integer("rope.dimension_count", high=size)
        return {
            "q_lora_rank": keys.integer("attention.q_lora_rank", 0, low=0) or None,
            "qk_rope_head_dim": turned,
            "qk_nope_head_dim": size - turned,
            "head_dim": turned,
            "num_key_value_heads": config["num_attention_heads"],
        }

    def write(self, config: Config) -> dict[str, Any]:
        return {
            "attention.q_lora_rank": config["q_lora_rank"] or 0,
            "attention.key_length_mla": config["qk_nope_head_dim"] + config["qk_rope_head_dim"],
            "rope.dimension_count": config["qk_rope_head_dim"],
        }


class Llama4(Part):
    """What llama.cpp takes for granted of Llama 4. mlx-lm wants all its settings a level down."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        if rope.rope_type(config["rope_scaling"] or {}) == "longrope":
            raise ValueError(f"In Llama 4, the tensor '{ROPE_FREQS}' must follow Llama 3's rule.")
        settings = {
            "model_type": "llama4_text",
            "attention_chunk_size": 8192,
            "use_qk_norm": config["num_local_experts"] != 128,  # Maverick has none.
        }
        return {"text_config": config | settings}

    def write(self, config: Config) -> dict[str, Any]:
        if not config["attn_temperature_tuning"]:
            raise ValueError("attn_temperature_tuning = False cannot be written to GGUF.")
        return {}

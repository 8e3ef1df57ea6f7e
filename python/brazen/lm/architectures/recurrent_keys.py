"""Parts of the keys of architectures that have recurrent layers."""

import math
from dataclasses import dataclass
from typing import Any

from brazen.lm.architectures.keys import FULL, Config, Part, Tensors, periodic_layers, require_heads
from brazen.lm.metadata import Metadata


class DeltaNet(Part):
    """Qwen's layers of linear attention."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        value_heads, key_heads = config["linear_num_value_heads"], config["linear_num_key_heads"]
        width = keys.integer("ssm.inner_size")
        if width % value_heads or value_heads % key_heads:
            raise ValueError(
                f"Linear attention of width {width} cannot have {value_heads} heads over "
                f"{key_heads} key heads."
            )
        layers = config["num_hidden_layers"]
        period = keys.integer("full_attention_interval", 4)
        # The list, if there is one, has the last word. It also covers the layers for drafting.
        is_linear = keys.items("attention.recurrent_layers", bool, periodic_layers(config, period))
        period = [*is_linear[:layers], False].index(False) + 1
        if is_linear[:layers] != periodic_layers(config, period):
            raise ValueError("Only full attention at even steps is supported among linear layers.")
        # Sections matter only where the positions of an image differ by axis.
        keys.items("rope.dimension_sections", int, [])
        return {
            "linear_value_head_dim": width // value_heads,
            "full_attention_interval": period,
            "rope_parameters": (
                config["rope_scaling"] or {"rope_type": "default", "type": "default"}
            )
            | {key: config[key] for key in ("rope_theta", "partial_rotary_factor")},
        }

    def write(self, config: Config) -> dict[str, Any]:
        sections = (config.get("rope_parameters") or {}).get("mrope_section", [11, 11, 10])
        return {
            "ssm.inner_size": config["linear_num_value_heads"] * config["linear_value_head_dim"],
            "full_attention_interval": config["full_attention_interval"],
            "rope.dimension_sections": [*sections, 0][:4],
        }


class ConvolutionLayers(Part):
    """In LFM2, a layer without key heads has a short convolution in attention's place."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        heads = keys.per_layer("attention.head_count_kv", config["num_hidden_layers"])
        kinds = [FULL if count else "conv" for count in heads]
        return {"num_key_value_heads": max(heads), "layer_types": kinds}

    def write(self, config: Config) -> dict[str, Any]:
        layers, heads = range(config["num_hidden_layers"]), config["num_key_value_heads"]
        kv_heads = [heads * (n in config["full_attn_idxs"]) for n in layers]
        return {"attention.head_count_kv": kv_heads}


class AdjustedWidth(Part):
    """A dense LFM2 works out its feed-forward width from several settings."""

    def write(self, config: Config) -> dict[str, Any]:
        width = config["block_ff_dim"]
        if config["block_auto_adjust_ff_dim"]:
            width = int(2 * width // 3 * (config["block_ffn_dim_multiplier"] or 1))
            width += -width % config["block_multiple_of"]
        return {"feed_forward_length": width}


@dataclass(frozen=True)
class Mamba(Part):
    """The sizes of Mamba-2's layers, under these names in the settings."""

    heads: str
    head_size: str

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        width, heads = keys.integer("ssm.inner_size"), keys.integer("ssm.time_step_rank")
        groups = keys.integer("ssm.group_count")
        if width % heads or heads % groups:
            raise ValueError(
                f"A layer of width {width} cannot have {heads} heads in {groups} groups."
            )
        return {
            self.heads: heads,
            self.head_size: width // heads,
            "n_groups": groups,
            "conv_kernel": keys.integer("ssm.conv_kernel"),
            "use_bias": False,
            "use_conv_bias": True,
        }

    def write(self, config: Config) -> dict[str, Any]:
        if tuple(config["time_step_limit"]) != (0, math.inf):
            raise ValueError(
                f"time_step_limit = {config['time_step_limit']} cannot be written to GGUF."
            )
        return {
            "ssm.inner_size": config[self.heads] * config[self.head_size],
            "ssm.time_step_rank": config[self.heads],
            "ssm.group_count": config["n_groups"],
            "ssm.conv_kernel": config["conv_kernel"],
        }


class NemotronLayers(Part):
    """A layer is attention if it has key heads, feed-forward if it has a width, or else Mamba."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
        declared = keys.integer("block_count")
        kv_heads = keys.per_layer("attention.head_count_kv", declared)[:layers]
        widths = keys.per_layer("feed_forward_length", declared)[:layers]
        size = keys.integer("attention.key_length", config["hidden_size"] // heads)
        require_heads(heads, max(kv_heads), size)
        keys.expect("attention.value_length", size)
        # It has no RoPE.
        keys.integer("rope.dimension_count", 0, low=0)
        keys.number("rope.freq_base", 0)
        plain = keys.number("attention.layer_norm_epsilon", 1e-5)
        feed_forward = "E" if "n_routed_experts" in config else "-"
        return {
            "num_key_value_heads": max(kv_heads),
            "head_dim": size,
            "intermediate_size": max(widths),
            "layer_norm_epsilon": keys.number("attention.layer_norm_rms_epsilon", plain),
            "mamba_proj_bias": False,
            "hybrid_override_pattern": "".join(
                feed_forward if width else "*" if count else "M"
                for count, width in zip(kv_heads, widths, strict=True)
            ),
        }

    def write(self, config: Config) -> dict[str, Any]:
        pattern = config["hybrid_override_pattern"]
        widths = {"-": config["intermediate_size"], "E": config["moe_intermediate_size"]}
        heads, epsilon = config["num_key_value_heads"], float(config["layer_norm_epsilon"])
        return {
            "attention.head_count_kv": [heads * (kind == "*") for kind in pattern],
            "feed_forward_length": [widths.get(kind, 0) for kind in pattern],
            **dict.fromkeys(("attention.key_length", "attention.value_length"), config["head_dim"]),
            "attention.layer_norm_epsilon": epsilon,
            "attention.layer_norm_rms_epsilon": epsilon,
            "rope.scaling.finetuned": False,
        }


class JambaLayers(Part):
    """A layer is attention if it has key heads, and has experts if it has a router."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
        kv_heads = keys.per_layer("attention.head_count_kv", layers)
        require_heads(heads, max(kv_heads), config["hidden_size"] // heads)
        # Routers at uneven steps are left for the check of tensors to report.
        routed = [n for n in range(layers) if f"blk.{n}.ffn_gate_inp.weight" in tensors] or [0]
        period = routed[1] - routed[0] if routed[1:] else layers
        return {
            "num_key_value_heads": max(kv_heads),
            "layers_block_type": ["attention" if count else "mamba" for count in kv_heads],
            "attn_layer_offset": kv_heads.index(max(kv_heads)),
            "attn_layer_period": layers // sum(map(bool, kv_heads)),
            "expert_layer_offset": -routed[0] % period,
            "expert_layer_period": period,
            "mamba_expand": keys.integer("ssm.inner_size") // config["hidden_size"],
        }

    def write(self, config: Config) -> dict[str, Any]:
        heads, kinds = config["num_key_value_heads"], config["layers_block_type"]
        return {
            "attention.head_count_kv": [heads * (kind == "attention") for kind in kinds],
            "ssm.inner_size": config["mamba_expand"] * config["hidden_size"],
        }

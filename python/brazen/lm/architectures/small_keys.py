"""Parts of an architecture's keys for settings that GGUF holds only indirectly."""

from dataclasses import dataclass
from typing import Any

from brazen.lm.architectures.keys import (
    FULL,
    SLIDING,
    Config,
    NoWindow,
    Part,
    Rope,
    Tensors,
    Window,
)
from brazen.lm.architectures.special_keys import has_module
from brazen.lm.metadata import Metadata


@dataclass(frozen=True)
class Present(Part):
    """A setting that is `value` if the layers have this module, and otherwise its opposite."""

    setting: str
    module: str
    value: bool = True

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        return {self.setting: has_module(tensors, self.module) == self.value}


@dataclass(frozen=True)
class Unread(Part):
    """A flag that converters write and llama.cpp does not read."""

    key: str

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        keys.flag(self.key, False)
        return {}


class LeadingDenseLayers(Part):
    """K-EXAONE lists its layers of experts, and GGUF counts the layers before them."""

    key = "leading_dense_block_count"

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        dense = keys.integer(self.key, 0, low=0)
        return {"is_moe_layer": [layer >= dense for layer in range(config["num_hidden_layers"])]}

    def write(self, config: Config) -> dict[str, Any]:
        return {self.key: config["is_moe_layer"].count(False)}


class SharedExpertsByWidth(Part):
    """llama.cpp goes by the width of ERNIE's shared experts, and does not read their count."""

    count, width = "expert_shared_count", "expert_shared_feed_forward_length"

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        keys.integer(self.count, 0, low=0)
        width = keys.integer(self.width, 0, low=0)
        return {"moe_num_shared_experts": width // config["moe_intermediate_size"]}

    def write(self, config: Config) -> dict[str, Any]:
        count = config["moe_num_shared_experts"]
        return {self.count: count, self.width: count * config["moe_intermediate_size"]}


class AlphaRope(Rope):
    """Hunyuan's `alpha` stretches RoPE's base, and GGUF holds the result."""

    def write(self, config: Config) -> dict[str, Any]:
        size, alpha = config["head_dim"], (config.get("rope_scaling") or {}).get("alpha", 1)
        return {"rope.freq_base": config["rope_theta"] * alpha ** (size / (size - 2))}


class DeepWindow(Window):
    """llama.cpp gives EXAONE 4 a window only if it has the 32B model's depth."""

    LAYERS = 64

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        if config["num_hidden_layers"] != self.LAYERS:
            NoWindow().read(keys, config, tensors)
            return {"sliding_window": None, "sliding_window_pattern": None}
        settings = super().read(keys, config, tensors)
        if settings["layer_types"] != [SLIDING, SLIDING, SLIDING, FULL] * (self.LAYERS // 4):
            raise ValueError("EXAONE 4 should have full attention in every fourth layer alone.")
        return settings | {"sliding_window_pattern": "LLLG"}

    def write(self, config: Config) -> dict[str, Any]:
        pattern, layers = config["sliding_window_pattern"] or None, config["num_hidden_layers"]
        if pattern != ("LLLG" if layers == self.LAYERS else None):
            raise ValueError(
                f"sliding_window_pattern = {pattern!r} cannot be written to GGUF for {layers} "
                "layers."
            )
        return {"attention.sliding_window": pattern and config["sliding_window"]}

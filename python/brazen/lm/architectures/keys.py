"""The parts that an architecture's keys are made of. Each reads its keys, and writes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.lm import rope
from brazen.lm.metadata import ANY, REQUIRED, Metadata

Config = dict[str, Any]
Tensors = dict[str, mx.array]

SLIDING, FULL = "sliding_attention", "full_attention"
ROPE_FREQS = "rope_freqs.weight"

# An architecture's keys that may go unread, each with the value that changes nothing.
HARMLESS_KEYS = {
    "attention.causal": True,
    "attention.clamp_kqv": 0,
    "attention.max_alibi_bias": 0,
    "expert_count": 0,
    "expert_used_count": 0,
    "expert_group_count": 0,
    "expert_group_used_count": 0,
    "expert_shared_count": 0,
    "expert_shared_feed_forward_length": 0,
    "expert_gating_func": 1,  # softmax
    "expert_weights_norm": True,
    "expert_weights_scale": 1,
    "rope.scaling.attn_factor": 1,
    "rope.scaling.yarn_beta_fast": 32,
    "rope.scaling.yarn_beta_slow": 1,
    "rope.scaling.yarn_ext_factor": 1,
    "rope.scaling.yarn_log_multiplier": 0,
    "rope.scaling.yarn_truncate": True,
    # These describe the file, or repeat what its tensors say.
    "rope.scaling.finetuned": ANY,
    "rope.scaling.original_context_length": ANY,
    "tensor_data_layout": ANY,
    "vocab_size": ANY,
    # For embeddings, and for a kind of norm that these models lack.
    "pooling_type": ANY,
    "attention.layer_norm_epsilon": ANY,
    # Converters copy it from settings that mean different things, and llama.cpp does not read it.
    "rope.scaling.yarn_attn_factor": ANY,
}
# Of the keys outside an architecture's and the tokenizer's, llama.cpp computes with these alone.
# Others describe the file, and anyone may add some.
UNSUPPORTED_SECTIONS = ("prism", "adapter")


def _resolved(value: Any, config: Config) -> Any:
    return value(config) if callable(value) else value


class Part:
    """Some of an architecture's settings."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        """Settings to add to `config`, which has those of earlier parts.

        Tensors that only hold settings are taken out of `tensors`.
        """
        return {}

    def write(self, config: Config) -> dict[str, Any]:
        """The keys for mlx-lm's `config`. An array among them is written as a tensor."""
        return {}


@dataclass(frozen=True)
class Key(Part):
    """A key and a setting with the same value. `default` may be a function of the settings."""

    key: str
    setting: str
    kind: type = int
    default: Any = REQUIRED
    low: int = 1

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        default = _resolved(self.default, config)
        if self.kind is int:
            return {self.setting: keys.integer(self.key, default, self.low)}
        getter = keys.flag if self.kind is bool else keys.number
        return {self.setting: getter(self.key, default)}

    def write(self, config: Config) -> dict[str, Any]:
        value = config.get(self.setting)
        return {self.key: None if value is None else self.kind(value)}


@dataclass(frozen=True)
class Implied(Part):
    """A key that can have only one value, which may be a function of the settings."""

    key: str
    value: Any
    is_written: bool = True

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        keys.expect(self.key, _resolved(self.value, config))
        return {}

    def write(self, config: Config) -> dict[str, Any]:
        return {self.key: _resolved(self.value, config)} if self.is_written else {}


class Fixed(Part):
    """Settings that llama.cpp takes for granted, or works out from others."""

    def __init__(self, **settings: Callable[[Config], Any] | Any) -> None:
        self.settings = settings

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        return {name: _resolved(value, config) for name, value in self.settings.items()}


def require_heads(heads: int, kv_heads: int, size: int) -> None:
    """Raise ValueError unless attention can have these sizes."""
    if kv_heads < 1 or heads % kv_heads != 0 or size % 2 != 0 or size == 0:
        raise ValueError(
            f"Attention cannot have {heads} heads of size {size} over {kv_heads} key heads."
        )


@dataclass(frozen=True)
class Heads(Part):
    """Attention's heads. With `is_partial`, RoPE may turn only the start of each."""

    is_partial: bool = False

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        heads = config["num_attention_heads"]
        kv_heads = config.get("num_key_value_heads") or keys.integer(
            "attention.head_count_kv", heads
        )
        size = keys.integer("attention.key_length", config["hidden_size"] // heads)
        require_heads(heads, kv_heads, size)
        keys.expect("attention.value_length", size)
        settings: Config = {"num_key_value_heads": kv_heads, "head_dim": size}
        if not self.is_partial:
            keys.expect("rope.dimension_count", size)
            return settings
        turned = keys.integer("rope.dimension_count", size, low=2, high=size + 1)
        # mlx-lm rounds the product down.
        share = turned / size
        share = share if int(size * share) == turned else math.nextafter(share, 1)
        return settings | {"partial_rotary_factor": share}

    def write(self, config: Config) -> dict[str, Any]:
        size = config["head_dim"]
        share = config.get("partial_rotary_factor", 1) if self.is_partial else 1
        return {
            "attention.head_count_kv": config["num_key_value_heads"],
            **dict.fromkeys(("attention.key_length", "attention.value_length"), size),
            "rope.dimension_count": int(size * share),
        }


def rope_base(keys: Metadata, key: str = "rope.freq_base") -> float:
    """The base of RoPE's frequencies."""
    if (base := keys.number(key, 10000.0)) <= 1:
        raise ValueError(f"The GGUF key '{keys.prefix}{key}' is {base}, not above 1.")
    return base


def take_floats(tensors: Tensors, name: str) -> np.ndarray | None:
    """Remove a tensor of settings, if there is one, and give its values."""
    return np.array(tensors.pop(name).astype(mx.float32)) if name in tensors else None


@dataclass(frozen=True)
class Rope(Part):
    """RoPE's base and scaling.

    `has_divisors` says whether llama.cpp reads a `rope_freqs` tensor. `yarn` has the further
    settings of YaRN that the architecture has keys for.
    """

    has_divisors: bool = False
    yarn: tuple[Part, ...] = ()

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        base = rope_base(keys)
        divisors = take_floats(tensors, ROPE_FREQS) if self.has_divisors else None
        scaling = rope.scaling_from_gguf(keys, divisors, config | {"rope_theta": base})
        if scaling and rope.rope_type(scaling) == "yarn":
            for part in self.yarn:
                scaling |= part.read(keys, scaling, tensors)
        return {"rope_theta": base, "rope_scaling": scaling}

    def write(self, config: Config) -> dict[str, Any]:
        scaling = config.get("rope_scaling") or {}
        own: dict[str, Any] = {}
        if rope.rope_type(scaling) == "yarn":
            for part in self.yarn:
                own |= part.write(scaling)
                scaling = {k: v for k, v in scaling.items() if k != getattr(part, "setting", None)}
        keys, divisors = rope.scaling_to_gguf(config | {"rope_scaling": scaling})
        if divisors is not None and not self.has_divisors:
            raise ValueError(
                f"llama.cpp cannot scale RoPE this way in a {config['model_type']} model."
            )
        return keys | own | {"rope.freq_base": float(config["rope_theta"]), ROPE_FREQS: divisors}


@dataclass(frozen=True)
class YarnGain(Part):
    """YaRN's `mscale_all_dim`, which the key holds in units of `unit`."""

    unit: float = 1
    setting = "mscale_all_dim"
    key = "rope.scaling.yarn_log_multiplier"

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        if not (gain := round(keys.number(self.key, 0) / self.unit, 6)):
            return {}
        if "attention_factor" in config:
            keys.expect("rope.scaling.attn_factor", 1.0)
        # llama.cpp has no key for `mscale`. DeepSeek's models, with their own unit, repeat this.
        return {"mscale": 1.0 if self.unit == 1 else gain, self.setting: gain}

    def write(self, config: Config) -> dict[str, Any]:
        if not (gain := config.get(self.setting)):
            return {}
        return {self.key: float(gain * self.unit), "rope.scaling.attn_factor": None}


def periodic_layers(config: Config, period: int) -> list[bool]:
    """True for each layer but every `period`th."""
    return [(layer + 1) % period != 0 for layer in range(config["num_hidden_layers"])]


@dataclass(frozen=True)
class Window(Part):
    """A sliding window on all layers but every `period`th, unless the file lists them."""

    period: int | None
    default: Any = REQUIRED
    pattern = "attention.sliding_window_pattern"

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        window = keys.integer("attention.sliding_window", self.default, low=0)
        layers = config["num_hidden_layers"]
        if not window:
            return {"layer_types": [FULL] * layers}
        if self.period is None or keys.is_list(self.pattern):
            slides = keys.items(self.pattern, bool, count=layers)
        else:
            slides = periodic_layers(config, keys.integer(self.pattern, self.period))
        return {"sliding_window": window, "layer_types": [SLIDING if s else FULL for s in slides]}

    def write(self, config: Config) -> dict[str, Any]:
        period: Any = config.get("sliding_window_pattern", self.period)
        slides = [kind == SLIDING for kind in config.get("layer_types") or ()]
        slides = slides or periodic_layers(config, period)
        is_usual = self.period is not None and slides == periodic_layers(config, self.period)
        window = config.get("sliding_window") or config["max_position_embeddings"]
        return {"attention.sliding_window": window, self.pattern: None if is_usual else slides}


class NoWindow(Part):
    """llama.cpp has no window in the architecture, which is right while it covers the context."""

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        window = keys.integer("attention.sliding_window", 0, low=0)
        if 0 < window < config["max_position_embeddings"]:
            raise ValueError(
                f"The GGUF key '{keys.prefix}attention.sliding_window' = {window} is not supported."
            )
        return {}


@dataclass(frozen=True)
class Experts(Part):
    """How many experts there are, and how many of them a token takes."""

    count: str
    used: str = "num_experts_per_tok"

    def read(self, keys: Metadata, config: Config, tensors: Tensors) -> Config:
        count = keys.integer("expert_count")
        return {self.count: count, self.used: keys.integer("expert_used_count", high=count + 1)}

    def write(self, config: Config) -> dict[str, Any]:
        return {"expert_count": config[self.count], "expert_used_count": config[self.used]}

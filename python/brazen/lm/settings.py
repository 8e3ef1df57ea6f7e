"""Settings that change a model's output in transformers, and that mlx-lm's class for it ignores.

Each is applied to the built model, or refused by name.
"""

import functools
import math
import sys
from collections.abc import Collection
from typing import Any

from mlx_lm.models.base import create_attention_mask
from mlx_lm.models.rope_utils import SuScaledRoPE, YarnRoPE, initialize_rope

import brazen.core as mx
from brazen import nn
from brazen.lm.config import SLIDING_BASE, rope_by_layer_type, text_section
from brazen.lm.rope import longrope_divisors, longrope_gain, rope_type, yarn_divisors

# They differ from each other by less than a half type's rounding.
GELU = ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
# MiniMax M3 calls its gate "swigluoai", and has other keys for how it differs.
SILU = ("silu", "swish", "swiglu", "swigluoai")
# By model type: the only values that mlx-lm's class computes.
FIXED: dict[str, dict[str, tuple[Any, ...]]] = {
    "deepseek_v3": {"rope_interleave": (True,)},
    "gemma": {"hidden_act": GELU, "use_bidirectional_attention": (False,)},
    "gemma2": {"hidden_activation": GELU, "use_bidirectional_attention": (False,)},
    "gemma3_text": {
        "hidden_activation": GELU,
        "use_bidirectional_attention": (False,),
        "final_logit_softcapping": (),
    },
    "gemma3n_text": {"hidden_activation": GELU},
    "gemma4_text": {"hidden_activation": GELU, "use_bidirectional_attention": ("vision", False)},
    "glm4_moe_lite": {"rope_interleave": (True,)},
    "gpt2": {
        "activation_function": GELU,
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
    },
    "gpt_bigcode": {"activation_function": GELU, "scale_attn_weights": (True,)},
    "gpt_neox": {"hidden_act": GELU},
    "gpt_oss": {"swiglu_limit": (7,), "swiglu_alpha": (1.702,)},
    "gptj": {"activation_function": GELU},
    "nanochat": {"final_logit_softcapping": (15,)},
    "olmoe": {"clip_qkv": ()},
    "phi": {"hidden_act": GELU},
    "qwen2_moe": {"norm_topk_prob": (False,)},
    "starcoder2": {"hidden_act": GELU},
}
ALWAYS_SLIDING = ("mistral", "mixtral", "phi3", "phimoe", "starcoder2")
OPTIONALLY_SLIDING = ("qwen2", "qwen2_moe", "qwen3", "qwen3_moe")
ATTENTION_PROJECTIONS = tuple(f".self_attn.{part}_proj" for part in "qkvo")


def _reads(model: nn.Module, key: str) -> bool:
    """Whether `key` is among the arguments of the model, or of a model inside it."""
    return any(
        hasattr(getattr(module, name, None), key)
        for module in model.modules()
        for name in ("args", "config")
    )


def _has_other_gate(model: nn.Module, section: dict[str, Any]) -> bool:
    """Whether the model's class is built on SwiGLU, and transformers would use `hidden_act`."""
    if section.get("hidden_act") in (None, *SILU):
        return False
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    sources = {type(module).__module__ for module in model.modules()}
    return section.get("model_type") in CONFIG_MAPPING_NAMES and any(
        hasattr(sys.modules[name], "swiglu") for name in sources
    )


def _refuse_ignored(model: nn.Module, section: dict[str, Any]) -> None:
    model_type = section.get("model_type", "")
    fixed = {"is_causal": (True,)} | FIXED.get(model_type, {})
    if _has_other_gate(model, section):
        fixed.setdefault("hidden_act", SILU)
    if rope_by_layer_type(section) and model_type not in SLIDING_BASE:
        fixed |= {} if "rope_theta" in section else {"rope_parameters": ()}
    for key, values in fixed.items():
        if section.get(key) not in (None, *values) and not _reads(model, key):
            raise ValueError(
                f"The setting {key} = {section[key]!r:.200} is not supported for "
                f"{model_type} models."
            )


def rope_layers(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """Each of the model's RoPE layers, as its owner and its name there."""
    return [
        (owner, name)
        for owner in model.modules()
        for name, child in owner.items()
        if isinstance(child, nn.Module)
        and any(word in type(child).__name__.lower() for word in ("rope", "rotary"))
    ]


def _scale_rope(model: nn.Module, section: dict[str, Any]) -> None:
    scaling = section.get("rope_scaling") or {}
    if (kind := rope_type(scaling)) == "default":
        return
    base, context = section.get("rope_theta"), section.get("max_position_embeddings")
    places = rope_layers(model)
    is_ignored = all(type(o[name]) is nn.RoPE and o[name].scale == 1 for o, name in places)
    for owner, name in places:
        rope = owner[name]
        # Layers with another base are the sliding ones, which are never scaled.
        if is_ignored and base in (None, rope.base):
            rope = initialize_rope(rope.dims, rope.base, rope.traditional, scaling, context)
            owner[name] = rope
        if isinstance(rope, YarnRoPE) and scaling.get("truncate") is False and base:
            _divide_frequencies(rope, base, yarn_divisors(scaling, base, rope.dims))
        if isinstance(rope, SuScaledRoPE) and kind not in ("longrope", "su"):
            raise ValueError(f"rope_scaling of type {kind!r} is not supported for this model.")
        if isinstance(rope, SuScaledRoPE) and kind == "longrope" and base and context:
            _divide_frequencies(rope, base, longrope_divisors(scaling, context))
            rope._scale = longrope_gain(scaling, context)


def _divide_frequencies(rope: nn.Module, base: float, divisors: Any) -> None:
    pairs = rope._freqs.size
    periods = [base ** (pair / pairs) * divisor for pair, divisor in enumerate(divisors)]
    if len(periods) != pairs or not all(math.isfinite(each) and each > 0 for each in periods):
        raise ValueError(f"rope_scaling should give {pairs} positive factors.")
    rope._freqs = mx.array([float(period) for period in periods], mx.float32)


def sliding_layers(section: dict[str, Any]) -> list[int]:
    """The layers that see only `sliding_window` tokens, where mlx-lm would let them see all."""
    model_type, layers = section.get("model_type"), range(section.get("num_hidden_layers") or 0)
    is_optional = model_type in OPTIONALLY_SLIDING
    if not section.get("sliding_window") or (is_optional and not section.get("use_sliding_window")):
        return []
    if kinds := section.get("layer_types"):
        is_ignored = is_optional or model_type == "gemma2"
        return [n for n, kind in enumerate(kinds) if is_ignored and kind == "sliding_attention"]
    boundary = section.get("max_window_layers", 28)
    if model_type in ("qwen2", "qwen3"):
        return list(layers[boundary:])
    if model_type in ("gemma2", "qwen2_moe"):
        return list(layers[: boundary if is_optional else None : 2])
    return list(layers) if is_optional or model_type in ALWAYS_SLIDING else []


@functools.cache
def _with_window(attention: Any) -> type:
    class SlidingAttention(attention):
        def __call__(self, x: mx.array, mask: Any = None, cache: Any = None) -> mx.array:
            # A batch's cache has an offset for each sequence, on the device.
            seen = 0 if cache is None else cache.offset
            seen = seen if isinstance(seen, int) else cache.size()
            if seen + x.shape[1] > self.window:
                mask = create_attention_mask(x, cache, self.window, return_array=True)
            return super().__call__(x, mask, cache)

    return SlidingAttention


def apply_settings(model: nn.Module, config: dict[str, Any]) -> None:
    """Make `model` follow what its class ignores of `config`, or raise ValueError."""
    section = text_section(config)
    _refuse_ignored(model, section)
    if section.get("model_type") == "glm":
        for owner, name in rope_layers(model):
            owner[name].dims = int(owner[name].dims * section.get("partial_rotary_factor", 0.5))
    _scale_rope(model, section)
    for layer in sliding_layers(section):
        attention = model.layers[layer].self_attn
        attention.__class__ = _with_window(attention.__class__)
        attention.window = section["sliding_window"]


def fit_attention_biases(model: nn.Module, tensors: Collection[str]) -> None:
    """For `attention_bias`, which some classes ignore, and which need not cover the output."""
    for path, layer in model.named_modules():
        if not path.endswith(ATTENTION_PROJECTIONS):
            continue
        if f"{path}.bias" in tensors:
            layer.setdefault("bias", mx.zeros(layer.weight.shape[0]))
        elif f"{path.removesuffix('o_proj')}q_proj.bias" in tensors:
            layer.pop("bias", None)

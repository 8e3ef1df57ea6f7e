"""RoPE scaling: its formulas, and its spellings in GGUF and in mlx-lm's `rope_scaling`."""

import math
from typing import Any

import numpy as np

from brazen.lm.metadata import Metadata

# Every published Llama 3 model differs from these only in its factor.
LLAMA3 = {
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}

YARN_BETAS = {"beta_fast": 32, "beta_slow": 1}


def rope_type(scaling: dict[str, Any]) -> str:
    """The kind of `scaling`. Multimodal RoPE is the default one for text."""
    kind = scaling.get("rope_type") or scaling.get("type") or "default"
    return "default" if kind == "mrope" else kind


def yarn_gain(factor: float, mscale: float = 1) -> float:
    """What YaRN multiplies queries and keys by, unless it is given an attention factor."""
    return 1 + 0.1 * mscale * math.log(max(factor, 1))


def yarn_divisors(scaling: dict[str, Any], base: float, head_size: int) -> np.ndarray:
    """What YaRN divides each frequency by, if the ends of its ramp are not rounded."""
    settings = YARN_BETAS | scaling
    turns = np.array([settings[key] for key in YARN_BETAS])
    periods = settings["original_max_position_embeddings"] / (2 * math.pi * turns)
    ends = np.clip(head_size / 2 * np.log(periods) / math.log(base), 0, head_size - 1)
    kept = np.interp(np.arange(head_size // 2), ends, [1, 0])
    return 1 / (kept + (1 - kept) / settings["factor"])


def longrope_divisors(scaling: dict[str, Any], context: int) -> list[float]:
    """One set for all positions, chosen by the context length, as in llama.cpp."""
    is_extended = context > scaling["original_max_position_embeddings"]
    return scaling["long_factor" if is_extended else "short_factor"]


def longrope_gain(scaling: dict[str, Any], context: int) -> float:
    """What LongRoPE multiplies queries and keys by."""
    original = scaling["original_max_position_embeddings"]
    factor = max(scaling.get("factor", context / original), 1)
    stated = scaling.get("long_mscale" if context > original else "short_mscale")
    usual = math.sqrt(1 + math.log(factor) / math.log(original))
    return stated or scaling.get("attention_factor", usual)


def llama3_divisors(scaling: dict[str, Any], base: float, head_size: int) -> np.ndarray:
    """What Llama 3 divides each frequency by: 1 for short waves, its factor for long ones."""
    settings = LLAMA3 | scaling
    wavelengths = 2 * math.pi * base ** (np.arange(0, head_size, 2) / head_size)
    turns = settings["original_max_position_embeddings"] / wavelengths
    low, high = settings["low_freq_factor"], settings["high_freq_factor"]
    kept = np.interp(turns, [low, high], [0, 1])
    return 1 / (kept + (1 - kept) / settings["factor"])


def _scaling_from_divisors(divisors: np.ndarray, config: dict[str, Any]) -> dict[str, Any]:
    pairs = config["head_dim"] // 2
    if divisors.shape != (pairs,) or not np.all(np.isfinite(divisors) & (divisors > 0)):
        raise ValueError(f"The tensor 'rope_freqs.weight' should hold {pairs} positive numbers.")
    for high in (LLAMA3["high_freq_factor"], 1.0):  # Llama 4 Scout has no ramp.
        llama3 = {"rope_type": "llama3", "factor": float(divisors.max()), **LLAMA3}
        llama3["high_freq_factor"] = high
        # The file's values went through a few float32 operations.
        expected = llama3_divisors(llama3, config["rope_theta"], 2 * pairs)
        if np.allclose(expected, divisors, rtol=1e-5):
            return llama3
    # LongRoPE takes any list of divisors, and does nothing more while the context is not extended.
    return {
        "rope_type": "longrope",
        "short_factor": divisors.tolist(),
        "long_factor": divisors.tolist(),
        "factor": 1.0,
        "original_max_position_embeddings": config["max_position_embeddings"],
    }


def scaling_from_gguf(
    keys: Metadata, divisors: np.ndarray | None, config: dict[str, Any]
) -> dict[str, Any] | None:
    """`rope_scaling` for the architecture's `keys` and the `rope_freqs` tensor, if there is one."""
    scaling = keys.section("rope.scaling")
    kind = scaling.text("type", "linear")
    factor = scaling.number("factor", keys.number("rope.scale_linear", 1.0)) or 1.0
    if kind not in ("none", "linear", "yarn"):
        raise ValueError(f"The RoPE scaling '{kind}' is not supported. Linear and yarn are.")
    if kind == "none" or factor == 1:
        return None if divisors is None else _scaling_from_divisors(divisors, config)
    if divisors is not None:
        raise ValueError(f"RoPE scaling by both '{kind}' and 'rope_freqs.weight' is not supported.")
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    original = scaling.integer("original_context_length", config["max_position_embeddings"])
    yarn = {"rope_type": kind, "factor": factor, "original_max_position_embeddings": original}
    if (gain := scaling.number("attn_factor", 1)) != 1:
        yarn["attention_factor"] = gain * yarn_gain(factor)
    return yarn


def _yarn_keys(scaling: dict[str, Any]) -> dict[str, Any]:
    # GGUF has keys for these, but llama.cpp does not read them for our architectures.
    for key, usual in (YARN_BETAS | {"truncate": True}).items():
        if scaling.get(key, usual) != usual:
            raise ValueError(f"YaRN with {key} = {scaling[key]} cannot be written to GGUF.")
    factor = scaling["factor"]
    gain = yarn_gain(factor, scaling.get("mscale", 1))
    gain /= yarn_gain(factor, scaling.get("mscale_all_dim", 0)) * yarn_gain(factor)
    return {
        "original_context_length": int(scaling.get("original_max_position_embeddings", 4096)),
        "attn_factor": None if math.isclose(gain, 1) else gain,
    }


def scaling_to_gguf(config: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray | None]:
    """The architecture's keys for a model's `rope_scaling`, and its `rope_freqs` tensor if any."""
    scaling = config.get("rope_scaling") or {}
    kind, context = rope_type(scaling), config["max_position_embeddings"]
    if kind == "default":
        return {}, None
    if kind == "llama3":
        return {}, llama3_divisors(scaling, config["rope_theta"], config["head_dim"])
    if kind == "longrope" and longrope_gain(scaling, context) == 1:
        return {}, np.array(longrope_divisors(scaling, context))
    if kind not in ("linear", "yarn"):
        raise ValueError(f"The RoPE scaling {scaling!r:.200} cannot be written to GGUF.")
    keys = {"type": kind, "factor": float(scaling["factor"])}
    keys |= _yarn_keys(scaling) if kind == "yarn" else {}
    return {f"rope.scaling.{key}": value for key, value in keys.items()}, None

"""RoPE scaling: between GGUF's keys and `rope_freqs` tensor, and mlx-lm's `rope_scaling`."""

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

# YaRN settings that the two sides spell differently or lack, with the values that change nothing.
NEUTRAL_IN_GGUF = {
    "attn_factor": 1,
    "yarn_attn_factor": 1,
    "yarn_ext_factor": 1,
    "yarn_log_multiplier": 0,
    "yarn_beta_fast": 32,
    "yarn_beta_slow": 1,
}
NEUTRAL_IN_CONFIG = {"mscale": 1, "mscale_all_dim": 0, "beta_fast": 32, "beta_slow": 1}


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
    llama3 = {"rope_type": "llama3", "factor": float(divisors.max()), **LLAMA3}
    # The file's values went through a few float32 operations.
    if np.allclose(llama3_divisors(llama3, config["rope_theta"], 2 * pairs), divisors, rtol=1e-5):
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
    for key, neutral in NEUTRAL_IN_GGUF.items():
        if (value := scaling.number(key, neutral)) != neutral:
            raise ValueError(f"The GGUF key '{scaling.prefix}{key}' = {value} is not supported.")
    if kind == "none" or factor == 1:
        return None if divisors is None else _scaling_from_divisors(divisors, config)
    if divisors is not None:
        raise ValueError(f"RoPE scaling by both '{kind}' and 'rope_freqs.weight' is not supported.")
    if kind == "linear":
        return {"rope_type": kind, "factor": factor}
    original = scaling.integer("original_context_length", config["max_position_embeddings"])
    return {"rope_type": kind, "factor": factor, "original_max_position_embeddings": original}


def scaling_to_gguf(config: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray | None]:
    """The architecture's keys for a model's `rope_scaling`, and its `rope_freqs` tensor if any."""
    scaling = config.get("rope_scaling") or {}
    kind = scaling.get("type") or scaling.get("rope_type", "default")
    original = scaling.get("original_max_position_embeddings", 4096)
    if kind == "default":
        return {}, None
    if kind == "llama3":
        return {}, llama3_divisors(scaling, config["rope_theta"], config["head_dim"])
    if kind == "longrope" and original >= config["max_position_embeddings"]:
        return {}, np.array(scaling["long_factor"])
    is_plain = all(scaling.get(key, value) == value for key, value in NEUTRAL_IN_CONFIG.items())
    if kind not in ("linear", "yarn") or not is_plain:
        raise ValueError(f"The RoPE scaling {scaling!r:.200} cannot be written to GGUF.")
    keys = {"rope.scaling.type": kind, "rope.scaling.factor": float(scaling["factor"])}
    if kind == "yarn":
        keys["rope.scaling.original_context_length"] = int(original)
    return keys, None

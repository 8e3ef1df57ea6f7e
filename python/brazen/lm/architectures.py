"""How GGUF and mlx-lm each name a model's settings and tensors."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import brazen.core as mx
from brazen.lm.metadata import ANY, Metadata


@dataclass(frozen=True)
class Architecture:
    """One model family under its two names."""

    gguf_name: str
    model_type: str
    class_name: str
    # Whether llama.cpp's RoPE turns neighbouring rows together, not rows half a head apart.
    pairs_neighbours: bool = False
    has_experts: bool = False
    reads_rope_freqs: bool = False
    reads_output_bias: bool = False


ARCHITECTURES = (
    Architecture(
        "llama",
        "llama",
        "LlamaForCausalLM",
        pairs_neighbours=True,
        reads_rope_freqs=True,
        reads_output_bias=True,
    ),
    Architecture("qwen2", "qwen2", "Qwen2ForCausalLM"),
    Architecture("qwen3", "qwen3", "Qwen3ForCausalLM"),
    Architecture("qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", has_experts=True),
)

SIZES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
}
EXPERT_SIZES = {
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}
# What llama.cpp takes for granted in a mixture of experts.
EXPERT_ROUTING: dict[str, Any] = {
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
}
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
    "nextn_predict_layers": 0,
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

MODULES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
}
LAYER_MODULES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.switch_mlp.gate_proj",
    "ffn_up_exps": "mlp.switch_mlp.up_proj",
    "ffn_down_exps": "mlp.switch_mlp.down_proj",
}
ROTATED_MODULES = (".q_proj", ".k_proj")
ROPE_FREQS = "rope_freqs.weight"


def find_architecture(field: str, name: str) -> Architecture:
    """The architecture whose `field`, "gguf_name" or "model_type", is `name`."""
    known = {getattr(architecture, field): architecture for architecture in ARCHITECTURES}
    if name not in known:
        raise ValueError(
            f"The architecture {name!r:.60} is not supported for GGUF. These are: "
            f"{', '.join(known)}."
        )
    return known[name]


def module_paths(layers: int) -> dict[str, str]:
    """mlx-lm's path for each GGUF name that a model of this depth may have."""
    return MODULES | {
        f"blk.{layer}.{name}": f"model.layers.{layer}.{path}"
        for layer in range(layers)
        for name, path in LAYER_MODULES.items()
    }


def reorder_rotary_rows(rows: mx.array, head_size: int, to_neighbours: bool) -> mx.array:
    """Move each head's rows between RoPE's two pairings. Rows move whole, so they may be packed."""
    within_head = (2, head_size // 2) if to_neighbours else (head_size // 2, 2)
    split = rows.reshape(rows.shape[0] // head_size, *within_head, *rows.shape[1:])
    return split.swapaxes(1, 2).reshape(rows.shape)


def config_from_gguf(
    architecture: Architecture, keys: Metadata, tensors: Collection[str], vocabulary: int
) -> dict[str, Any]:
    """mlx-lm's configuration, but for RoPE scaling, from the architecture's keys."""
    if not architecture.has_experts and keys.integer("expert_count", 0, low=0) > 0:
        raise ValueError(
            f"The architecture '{architecture.gguf_name}' with experts, as in Mixtral, "
            "is not supported for GGUF."
        )
    sizes = SIZES | (EXPERT_SIZES if architecture.has_experts else {})
    config: dict[str, Any] = {name: keys.integer(key) for key, name in sizes.items()}
    # This also keeps a false count from building a model of millions of layers.
    layers = {match[1] for name in tensors if (match := re.match(r"blk\.(\d+)\.", name))}
    if len(layers) != config["num_hidden_layers"]:
        raise ValueError(
            f"The GGUF file declares {config['num_hidden_layers']} layers "
            f"and has tensors for {len(layers)}."
        )
    heads = config["num_attention_heads"]
    kv_heads = keys.integer("attention.head_count_kv", heads)
    head_size = keys.integer("attention.key_length", config["hidden_size"] // heads)
    if heads % kv_heads != 0 or head_size % 2 != 0 or head_size == 0:
        raise ValueError(
            f"Attention cannot have {heads} heads of size {head_size} over {kv_heads} key heads."
        )
    for key in ("attention.value_length", "rope.dimension_count"):
        if (size := keys.integer(key, head_size)) != head_size:
            raise ValueError(
                f"The GGUF key '{keys.prefix}{key}' is {size}, and only the head size, "
                f"{head_size}, is supported."
            )
    if architecture.has_experts:
        keys.integer("expert_used_count", high=config["num_experts"] + 1)
        config |= EXPERT_ROUTING
    # llama.cpp has no window in these architectures, which is right while it covers the context.
    context = config["max_position_embeddings"]
    if 0 < (window := keys.integer("attention.sliding_window", 0, low=0)) < context:
        raise ValueError(
            f"The GGUF key '{keys.prefix}attention.sliding_window' = {window} is not supported."
        )
    base = keys.number("rope.freq_base", 10000.0)
    if base <= 1:
        raise ValueError(f"The GGUF key '{keys.prefix}rope.freq_base' is {base}, not above 1.")
    return config | {
        "model_type": architecture.model_type,
        "architectures": [architecture.class_name],
        "vocab_size": vocabulary,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "rope_theta": base,
        "tie_word_embeddings": "output.weight" not in tensors,
        "attention_bias": any(re.search(r"\.attn_\w+\.bias$", name) for name in tensors),
        "mlp_bias": any(re.search(r"\.ffn_\w+\.bias$", name) for name in tensors),
    }


def config_to_gguf(architecture: Architecture, config: dict[str, Any]) -> dict[str, Any]:
    """The architecture's keys, but for RoPE scaling, from mlx-lm's full configuration."""
    sizes = SIZES
    if architecture.has_experts:
        sizes = SIZES | EXPERT_SIZES
        for name, value in EXPERT_ROUTING.items():
            if config[name] != value:
                raise ValueError(f"{name} = {config[name]} cannot be written to GGUF.")
    head_keys = ("attention.key_length", "attention.value_length", "rope.dimension_count")
    return {
        **{key: int(config[name]) for key, name in sizes.items()},
        **dict.fromkeys(head_keys, config["head_dim"]),
        "vocab_size": config["vocab_size"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "rope.freq_base": float(config["rope_theta"]),
    }

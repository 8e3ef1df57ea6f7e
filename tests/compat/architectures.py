"""Tiny configurations of mlx-lm's architectures, and random weights for them."""

import importlib
import inspect
import json
import math

import numpy as np

import brazen.core as mx
from brazen import nn
from brazen.utils import tree_flatten, tree_map

VOCABULARY = 96
WINDOW = 4  # Shorter than any prompt, so that sliding windows slide.


def named(value, names):
    return dict.fromkeys(names.split(), value)


# One size under each of the names that model families give it; each takes the keys that it knows.
# Widths are multiples of 32, the smallest affine group.
SHARED = {
    **named(VOCABULARY, "vocab_size vocab_size_per_layer_input"),
    **named(64, "hidden_size n_embd d_model model_dim block_dim dim_model_base"),
    **named(64, "intermediate_size ff_intermediate_size intermediate_size_mlp n_inner"),
    **named(2, "num_hidden_layers n_layer n_layers num_transformer_layers"),
    **named(4, "num_attention_heads n_head n_heads"),
    **named(16, "head_dim global_head_dim hidden_size_per_head query_pre_attn_scalar"),
    **named(1e-5, "rms_norm_eps layer_norm_eps layer_norm_epsilon norm_eps"),
    **named(128, "max_position_embeddings n_positions n_ctx model_max_length"),
    **named(1000.0, "rope_theta rotary_emb_base rope_local_base_freq"),
    **named(False, "tie_word_embeddings attention_bias mlp_bias"),
    "num_key_value_heads": 2,
    "rope_scaling": None,
}
EXPERTS = {
    **named(8, "num_experts num_local_experts n_routed_experts"),
    **named(2, "num_experts_per_tok num_experts_per_token top_k_experts n_group"),
    **named(32, "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size"),
    **named(1, "n_shared_experts num_shared_experts topk_group first_k_dense_replace"),
    **named(1, "decoder_sparse_step interleave_moe_layer_step"),
    "mlp_only_layers": [],
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
}
SLIDING = {
    **named(WINDOW, "sliding_window attention_window_size"),
    "sliding_window_pattern": 2,
    "layer_types": ["sliding_attention", "full_attention"],
}
LATENT = {
    **named(32, "kv_lora_rank q_lora_rank qk_nope_head_dim v_head_dim"),
    "qk_rope_head_dim": 8,
    "num_key_value_heads": 4,
}
STATE_SPACE = {
    **named(8, "state_size ssm_state_size mamba_d_state time_step_rank"),
    **named(4, "conv_kernel mamba_d_conv conv1d_width"),
    **named(4, "num_heads mamba_n_heads mamba_num_heads"),
    **named(16, "mamba_d_head mamba_head_dim"),
    **named(2, "n_groups mamba_n_groups mamba_expand"),
    **named(True, "use_conv_bias mamba_conv_bias"),
    **named(False, "use_bias mamba_proj_bias"),
    "time_step_limit": [0.001, 100.0],
}
DELTA_NET = {
    **named(32, "linear_key_head_dim linear_value_head_dim"),
    **named(2, "linear_num_key_heads full_attention_interval"),
    **named(4, "linear_num_value_heads linear_conv_kernel_dim"),
    "partial_rotary_factor": 0.5,
}
MULTIPLIERS = named(
    0.75, "logits_scaling attention_multiplier embedding_multiplier residual_multiplier"
)
HALF_ROTARY = {"partial_rotary_factor": 0.5, "rotary_pct": 0.5, "rotary_dim": 8}
UNGROUPED = {"num_key_value_heads": 4}

STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_scaling": {"type": "yarn", "mscale_all_dim": 1.0, **STRETCHED}}
LLAMA3_ROPE = {"rope_scaling": {"rope_type": "llama3", "high_freq_factor": 4.0, **STRETCHED}}
FACTORS = {"short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [1.0, 2.0, 3.0, 4.0]}
LONG_ROPE = {
    "original_max_position_embeddings": 32,
    "rope_scaling": {"type": "longrope", **STRETCHED, **FACTORS},
}

ARCHITECTURES = {
    # Full attention.
    "apertus": {"post_norm": False, "qk_norm": True},
    "cohere": {"use_qk_norm": True},
    "gemma": {},
    "gemma2": {},
    "glm4": HALF_ROTARY,
    "gpt2": UNGROUPED,
    "gpt_bigcode": {"num_key_value_heads": 1, "attention_bias": True},
    "gpt_neox": HALF_ROTARY | UNGROUPED,
    "gptj": HALF_ROTARY,
    "granite": MULTIPLIERS,
    "helium": {},
    "llama": LLAMA3_ROPE,
    "nanochat": {},
    "nemotron": {"hidden_act": "relu2"},
    "olmo2": {},
    "openelm": {
        "num_query_heads": [2, 4],
        "num_kv_heads": [1, 2],
        "ffn_multipliers": [0.5, 1.0],
        "ffn_dim_divisor": 32,
    },
    "phi": HALF_ROTARY,
    "phi3": HALF_ROTARY | LONG_ROPE,
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": YARN,
    "smollm3": {"no_rope_layer_interval": 2},
    "stablelm": HALF_ROTARY | {"use_qkv_bias": True, "qk_layernorm": True},
    "starcoder2": {},
    # Sliding windows.
    "baichuan_m1": SLIDING | {"sliding_window_layers": [0], "conv_window": 2},
    "cohere2": SLIDING,
    "exaone4": SLIDING | {"sliding_window_pattern": "LG"},
    "gemma3_text": SLIDING,
    "gemma4_text": SLIDING
    | EXPERTS
    | {
        "num_hidden_layers": 4,
        "layer_types": SLIDING["layer_types"] * 2,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 8,
        "enable_moe_block": True,
    },
    "olmo3": SLIDING | YARN,
    # Mixtures of experts.
    "afmoe": EXPERTS | SLIDING | HALF_ROTARY,
    "dbrx": {
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 4, "moe_top_k": 2},
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 1.5, "rope_theta": 1000.0},
    },
    "deepseek": EXPERTS,
    "glm4_moe": EXPERTS | HALF_ROTARY | {"use_qk_norm": True},
    "gpt_oss": EXPERTS | SLIDING | YARN,
    "granitemoe": EXPERTS | MULTIPLIERS,
    "llama4": EXPERTS
    | {
        "num_hidden_layers": 4,
        "num_experts_per_tok": 1,
        "attention_chunk_size": 8,
        "use_qk_norm": True,
    },
    "minimax": EXPERTS | HALF_ROTARY,
    "mixtral": EXPERTS,
    "olmoe": EXPERTS,
    "phimoe": {},
    "qwen2_moe": EXPERTS,
    "qwen3_moe": EXPERTS,
    # Latent attention.
    "deepseek_v2": EXPERTS | LATENT | YARN | {"topk_method": "group_limited_greedy"},
    "deepseek_v3": EXPERTS | LATENT | YARN,
    "deepseek_v32": EXPERTS | LATENT | {"index_head_dim": 16, "index_n_heads": 16, "index_topk": 6},
    "deepseek_v41": EXPERTS | LATENT,
    "glm4_moe_lite": EXPERTS | LATENT,
    "minicpm3": LATENT | LONG_ROPE | {"scale_depth": 1.4, "scale_emb": 2.0},
    # State-space and recurrent models, and their hybrids with attention.
    "bailing_moe_linear": EXPERTS | {"layer_group_size": 2, "group_norm_size": 2},
    "falcon_h1": STATE_SPACE | {"mamba_d_ssm": 64, "lm_head_multiplier": 1.0},
    "granitemoehybrid": STATE_SPACE
    | EXPERTS
    | MULTIPLIERS
    | {"layer_types": ["mamba", "attention"]},
    "jamba": STATE_SPACE
    | EXPERTS
    | named(1, "attn_layer_offset expert_layer_offset")
    | named(2, "attn_layer_period expert_layer_period"),
    "kimi_linear": EXPERTS
    | LATENT
    | {
        "linear_attn_config": {
            "num_heads": 2,
            "head_dim": 32,
            "kda_layers": [1],
            "full_attn_layers": [2],
        }
    },
    "lfm2": {
        "conv_bias": True,
        "conv_L_cache": 3,
        "block_ff_dim": 64,
        "block_multiple_of": 32,
        "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": False,
        "layer_types": ["conv", "full_attention"],
    },
    "mamba": STATE_SPACE,
    "mamba2": STATE_SPACE,
    "nemotron_h": STATE_SPACE
    | EXPERTS
    | {
        "num_hidden_layers": 4,
        "hybrid_override_pattern": list("M*-E"),
        "moe_shared_expert_intermediate_size": 32,
    },
    "plamo2": STATE_SPACE,
    "qwen3_5": DELTA_NET,
    "qwen3_next": DELTA_NET | EXPERTS,
    "recurrent_gemma": STATE_SPACE
    | SLIDING
    | {
        "num_key_value_heads": 1,
        "logits_soft_cap": 30.0,
        "block_types": ["recurrent", "attention"],
    },
    "rwkv7": named(8, "a_low_rank_dim v_low_rank_dim gate_low_rank_dim decay_low_rank_dim"),
}


def write_model(path, architecture, quantization=None, seed=0, **changes):
    """Saves random float32 weights, with the configuration as metadata. Gives the path as text."""
    config = {"model_type": architecture, **SHARED, **ARCHITECTURES[architecture], **changes}
    config["text_config"] = dict(config)  # Where the multimodal wrappers look.
    module = importlib.import_module(f"mlx_lm.models.{architecture}")
    mx.random.seed(seed)
    model = module.Model(module.ModelArgs.from_dict(json.loads(json.dumps(config))))
    rng = np.random.default_rng(seed)

    def disturbed(weight):
        """Many weights start as all zeros or ones, which would hide a fault in their use."""
        if not mx.issubdtype(weight.dtype, mx.floating):
            return mx.array(rng.integers(0, 256, weight.shape)).astype(weight.dtype)
        spread = 1 / math.sqrt(weight.shape[-1]) if weight.ndim > 1 else 0.1
        return weight + spread * mx.array(rng.standard_normal(weight.shape, np.float32))

    model.update(tree_map(disturbed, model.parameters()))
    if quantization:
        nn.quantize(model, **quantization)
    weights = dict(tree_flatten(model.parameters()))
    metadata = {"config": json.dumps(config), "quantization": json.dumps(quantization)}
    mx.save_safetensors(str(path), weights, metadata)
    return str(path)


def read_model(m, path):
    """The model in that file, on either side. Cases get it through `with_models`."""
    import importlib
    import json

    weights, metadata = m.mx.load(path, return_metadata=True)
    config = json.loads(metadata["config"])
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    model = module.Model(module.ModelArgs.from_dict(config))
    if quantization := json.loads(metadata["quantization"]):
        m.nn.quantize(model, **quantization)
    model.load_weights(list(weights.items()))
    model.eval()
    return model


def with_models(case):
    """The source of a case that may call `read_model`."""
    return inspect.getsource(read_model) + inspect.getsource(case)


def random_tokens(*shape, seed=0):
    return np.random.default_rng(seed).integers(1, VOCABULARY, shape).tolist()

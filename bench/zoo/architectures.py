"""A configuration for each of mlx-lm's architectures, in two sizes.

The tests use the tiny one. The mid-sized one has the layers of a model of a few billion parameters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Size(NamedTuple):
    is_tiny: bool
    layers: int


Variable = Callable[[Size], Any]


def by_size(tiny: object, mid: object) -> Variable:
    return lambda size: tiny if size.is_tiny else mid


def by_layer(*cycle: object) -> Variable:
    return lambda size: [cycle[layer % len(cycle)] for layer in range(size.layers)]


def layers(size: Size) -> int:
    return size.layers


def named(value: object, names: str) -> dict:
    return dict.fromkeys(names.split(), value)


# Tiny widths are multiples of 32, the smallest affine group.
VOCABULARY = by_size(96, 8192)
WIDTH = by_size(64, 2048)
HIDDEN = by_size(64, 6144)
HEADS = by_size(4, 16)
KEY_HEADS = by_size(2, 4)
HEAD = by_size(16, 128)
CONTEXT = by_size(128, 32768)
EXPERT_COUNT = by_size(8, 16)
EXPERTS_USED = by_size(2, 4)
EXPERT_HIDDEN = by_size(32, 1024)
WINDOW = by_size(4, 128)  # Shorter than any prompt, so that sliding windows slide.

# One size under each of the names that model families give it; each takes the keys that it knows.
SHARED = {
    **named(VOCABULARY, "vocab_size vocab_size_per_layer_input num_vocab"),
    **named(WIDTH, "hidden_size n_embd d_model model_dim block_dim dim_model_base hidden_dim"),
    **named(HIDDEN, "intermediate_size ff_intermediate_size intermediate_size_mlp n_inner"),
    **named(HIDDEN, "dense_intermediate_size ffn_hidden_size"),
    **named(layers, "num_hidden_layers n_layer n_layers num_transformer_layers num_layers"),
    **named(HEADS, "num_attention_heads n_head n_heads num_heads"),
    **named(KEY_HEADS, "num_key_value_heads num_kv_heads n_kv_heads num_attention_groups"),
    **named(HEAD, "head_dim global_head_dim hidden_size_per_head query_pre_attn_scalar"),
    **named(1e-5, "rms_norm_eps layer_norm_eps layer_norm_epsilon layernorm_epsilon norm_eps"),
    **named(CONTEXT, "max_position_embeddings n_positions n_ctx model_max_length block_size"),
    **named(1000.0, "rope_theta rotary_emb_base rope_local_base_freq"),
    **named(False, "tie_word_embeddings attention_bias mlp_bias"),
    "rope_scaling": None,
}
EXPERTS = {
    **named(EXPERT_COUNT, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **named(EXPERTS_USED, "num_experts_per_tok num_experts_per_token top_k_experts"),
    **named(EXPERTS_USED, "moe_k moe_topk moe_top_k"),
    **named(EXPERT_HIDDEN, "moe_intermediate_size expert_ffn_hidden_size share_expert_dim"),
    **named(EXPERT_HIDDEN, "shared_expert_intermediate_size shared_intermediate_size"),
    **named(EXPERT_HIDDEN, "moe_shared_expert_intermediate_size"),
    **named(1, "n_shared_experts num_shared_experts topk_group first_k_dense_replace"),
    **named(1, "decoder_sparse_step interleave_moe_layer_step"),
    "n_group": 2,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
}
# For those whose experts have the width that others give to a dense layer.
ONLY_EXPERTS = EXPERTS | {"intermediate_size": by_size(64, 1024)}
SIGMOID_ROUTER = {"topk_method": "noaux_tc", "scoring_func": "sigmoid", "moe_layer_freq": 1}
SLIDING = {
    **named(WINDOW, "sliding_window attention_window_size sliding_window_size window_size"),
    "sliding_window_pattern": 2,
    "layer_types": by_layer("sliding_attention", "full_attention"),
}
LATENT = {
    **named(by_size(32, 512), "kv_lora_rank q_lora_rank"),
    **named(by_size(32, 128), "qk_nope_head_dim v_head_dim"),
    "qk_rope_head_dim": by_size(8, 64),
    "num_key_value_heads": HEADS,
}
INDEXER = {"index_head_dim": HEAD, "index_n_heads": 16, "index_topk": by_size(6, 128)}
STATE_SPACE = {
    **named(by_size(8, 128), "state_size ssm_state_size mamba_d_state time_step_rank"),
    **named(4, "conv_kernel mamba_d_conv conv1d_width"),
    **named(by_size(4, 64), "num_heads mamba_n_heads mamba_num_heads"),
    **named(by_size(16, 64), "mamba_d_head mamba_head_dim"),
    **named(2, "n_groups mamba_n_groups mamba_expand"),
    **named(True, "use_conv_bias mamba_conv_bias"),
    **named(False, "use_bias mamba_proj_bias"),
    "time_step_limit": [0.001, 100.0],
}
# The first Mamba's states are smaller.
MAMBA = STATE_SPACE | named(by_size(8, 16), "state_size mamba_d_state")
DELTA_HEAD = by_size(32, 128)
DELTA_NET = {
    **named(DELTA_HEAD, "linear_key_head_dim linear_value_head_dim"),
    "linear_num_key_heads": by_size(2, 16),
    "linear_num_value_heads": by_size(4, 32),
    "full_attention_interval": 2,
    "linear_conv_kernel_dim": 4,
    "partial_rotary_factor": 0.5,
}
KIMI_DELTA = {
    "linear_attn_config": {
        "num_heads": by_size(2, 16),
        "head_dim": DELTA_HEAD,
        "short_conv_kernel_size": 4,
        "kda_layers": lambda size: list(range(1, size.layers + 1, 2)),
        "full_attn_layers": lambda size: list(range(2, size.layers + 1, 2)),
    }
}
SHORT_CONVOLUTION = {
    "conv_bias": True,
    "conv_L_cache": 3,
    "block_ff_dim": HIDDEN,
    "block_multiple_of": 32,
    "block_ffn_dim_multiplier": 1.0,
    "block_auto_adjust_ff_dim": False,
    "layer_types": by_layer("conv", "full_attention"),
}
MULTIPLIERS = named(
    0.75, "logits_scaling attention_multiplier embedding_multiplier residual_multiplier"
)
MINICPM = {"scale_depth": 1.4, "scale_emb": 2.0}
LINEAR_GROUPS = {"layer_group_size": 2, "group_norm_size": 2}
LONGCAT = {
    **named(True, "mla_scale_q_lora mla_scale_kv_lora"),
    "attention_method": "MLA",
    "zero_expert_type": "identity",
    "zero_expert_num": 2,
}
PER_LAYER_INPUTS = {
    "num_hidden_layers": lambda size: max(4, size.layers),
    "layer_types": lambda size: SLIDING["layer_types"](Size(size.is_tiny, max(4, size.layers))),
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": by_size(8, 256),
}
GEMMA4 = SLIDING | EXPERTS | PER_LAYER_INPUTS | {"enable_moe_block": True}
HALF_ROTARY = {"partial_rotary_factor": 0.5, "rotary_pct": 0.5, "rotary_dim": by_size(8, 64)}
UNGROUPED = {"num_key_value_heads": HEADS}

PLAIN_ROPE = {"rope_type": "default", "rope_theta": 1000.0}
ROPE_BY_KIND = {"rope_parameters": named(PLAIN_ROPE, "sliding_attention full_attention")}
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": by_size(32, 8192)}
YARN = {"rope_scaling": {"type": "yarn", "mscale_all_dim": 1.0, **STRETCHED}}
LLAMA3_ROPE = {"rope_scaling": {"rope_type": "llama3", "high_freq_factor": 4.0, **STRETCHED}}
SCALED_QUERIES = {"rope_parameters": PLAIN_ROPE | STRETCHED | {"llama_4_scaling_beta": 0.1}}
LONG_ROPE = {
    "original_max_position_embeddings": STRETCHED["original_max_position_embeddings"],
    "rope_scaling": {
        "type": "longrope",
        **STRETCHED,
        "short_factor": lambda size: [1.0, 1.5, 2.0, 2.5] * (1 if size.is_tiny else 8),
        "long_factor": lambda size: [1.0, 2.0, 3.0, 4.0] * (1 if size.is_tiny else 8),
    },
}

# Between them, these have nearly every kind of layer.
REPRESENTATIVE = {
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
        "num_query_heads": by_layer(by_size(2, 8), HEADS),
        "num_kv_heads": by_layer(by_size(1, 2), KEY_HEADS),
        "ffn_multipliers": by_layer(by_size(0.5, 2.0), by_size(1.0, 4.0)),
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
    "baichuan_m1": SLIDING
    | {"sliding_window_layers": lambda size: list(range(0, size.layers, 2)), "conv_window": 2},
    "cohere2": SLIDING,
    "exaone4": SLIDING | {"sliding_window_pattern": "LG"},
    "gemma3_text": SLIDING,
    "gemma4_text": GEMMA4,
    "olmo3": SLIDING | YARN,
    # Mixtures of experts.
    "afmoe": EXPERTS | SLIDING | HALF_ROTARY,
    "dbrx": {
        "ffn_config": {
            "ffn_hidden_size": EXPERT_HIDDEN,
            "moe_num_experts": by_size(4, 16),
            "moe_top_k": EXPERTS_USED,
        },
        "attn_config": {"kv_n_heads": KEY_HEADS, "clip_qkv": 1.5, "rope_theta": 1000.0},
        "num_experts_per_tok": EXPERTS_USED,
    },
    "deepseek": EXPERTS,
    "glm4_moe": EXPERTS | HALF_ROTARY | {"use_qk_norm": True},
    "gpt_oss": ONLY_EXPERTS | SLIDING | YARN,
    "granitemoe": ONLY_EXPERTS | MULTIPLIERS,
    "llama4": EXPERTS
    | {
        "num_hidden_layers": lambda size: max(4, size.layers),
        "intermediate_size": by_size(64, 2048),
        "num_experts_per_tok": 1,
        "attention_chunk_size": by_size(8, 8192),
        "use_qk_norm": True,
    },
    "minimax": ONLY_EXPERTS | HALF_ROTARY,
    "mixtral": ONLY_EXPERTS,
    "olmoe": ONLY_EXPERTS,
    "phimoe": ONLY_EXPERTS,
    "qwen2_moe": EXPERTS,
    "qwen3_moe": EXPERTS,
    # Latent attention.
    "deepseek_v2": EXPERTS | LATENT | YARN | {"topk_method": "group_limited_greedy"},
    "deepseek_v3": EXPERTS | LATENT | YARN,
    "deepseek_v32": EXPERTS | LATENT | INDEXER,
    "deepseek_v41": EXPERTS | LATENT,
    "glm4_moe_lite": EXPERTS | LATENT,
    "minicpm3": LATENT | LONG_ROPE | MINICPM,
    # State-space and recurrent models, and their hybrids with attention.
    "bailing_moe_linear": EXPERTS | LINEAR_GROUPS,
    "falcon_h1": STATE_SPACE | {"mamba_d_ssm": by_size(64, 4096), "lm_head_multiplier": 1.0},
    "granitemoehybrid": STATE_SPACE
    | ONLY_EXPERTS
    | MULTIPLIERS
    | {"layer_types": by_layer("mamba", "attention"), "mamba_n_groups": 1},
    "jamba": MAMBA
    | EXPERTS
    | named(1, "attn_layer_offset expert_layer_offset")
    | named(2, "attn_layer_period expert_layer_period")
    | {"intermediate_size": by_size(64, 2048)},
    "kimi_linear": EXPERTS | LATENT | KIMI_DELTA,
    "lfm2": SHORT_CONVOLUTION,
    "mamba": MAMBA,
    "mamba2": STATE_SPACE | {"head_dim": by_size(16, 64), "n_groups": 1},
    "nemotron_h": STATE_SPACE
    | EXPERTS
    | {
        "num_hidden_layers": lambda size: max(4, size.layers),
        "hybrid_override_pattern": lambda size: list("M*-E" * size.layers)[: max(4, size.layers)],
    },
    "plamo2": STATE_SPACE | {"mamba_num_heads": by_size(4, 32)},
    "qwen3_5": DELTA_NET,
    "qwen3_next": DELTA_NET | EXPERTS,
    "recurrent_gemma": STATE_SPACE
    | SLIDING
    | {
        "num_key_value_heads": 1,
        "logits_soft_cap": 30.0,
        "block_types": ["recurrent", "attention"],
    },
    "rwkv7": named(
        by_size(8, 128), "a_low_rank_dim v_low_rank_dim gate_low_rank_dim decay_low_rank_dim"
    )
    | {"head_dim": by_size(16, 64)},
}
OTHERS = {
    "Klear": EXPERTS,
    "afm7": {"num_kv_reuse_layers": 1, "hidden_dim_scale_factor": 3.0},
    "bailing_hybrid": EXPERTS | LATENT | LINEAR_GROUPS,
    "bailing_moe": EXPERTS,
    "bailing_moe_v3": EXPERTS | LATENT | LINEAR_GROUPS | {"head_dim": DELTA_HEAD},
    "bitnet": {},
    "dots1": EXPERTS,
    "ernie4_5": {"use_bias": False},
    "ernie4_5_moe": EXPERTS | {"use_bias": False},
    "exaone": {},
    "exaone_moe": EXPERTS | SLIDING | {"is_moe_layer": by_layer(True)},
    "gear": SLIDING | {"layer_types": by_layer("conv_mixer", "sliding_attention")},
    "gemma3n": SLIDING
    | PER_LAYER_INPUTS
    | {
        "final_logit_softcapping": 30.0,
        "activation_sparsity_pattern": lambda size: [0.95, 0.0] * max(2, size.layers // 2),
        "altup_num_inputs": 4,
        "altup_coef_clip": 120.0,
        "altup_correct_scale": True,
        "altup_active_idx": 0,
        "laurel_rank": by_size(32, 64),
    },
    "glm": {},
    "glm_moe_dsa": EXPERTS | LATENT | INDEXER | SIGMOID_ROUTER | {"rope_parameters": PLAIN_ROPE},
    "hunyuan": ONLY_EXPERTS
    | named(True, "use_mixed_mlp_moe use_qk_norm use_cla")
    | {"num_shared_expert": 1, "cla_share_factor": 2}
    | {"rope_scaling": {"type": "dynamic", "alpha": 10.0, "factor": 1.0}},
    "hunyuan_v1_dense": {},
    "internlm2": {},
    "internlm3": {},
    "iquestloopcoder": {"loop_window_size": WINDOW, "loop_num": 2},
    "kimi_k3": EXPERTS | LATENT | KIMI_DELTA | {"attn_res_block_size": 2},
    "laguna": EXPERTS | SLIDING | ROPE_BY_KIND,
    "lfm2_moe": EXPERTS | SHORT_CONVOLUTION | {"use_expert_bias": True, "num_dense_layers": 1},
    "lille-130m": {},
    "llama4_text": {"no_rope_layers": by_layer(1, 0), "use_qk_norm": True},
    "longcat_flash": EXPERTS | LATENT | LONGCAT,
    "longcat_flash_ngram": EXPERTS
    | LATENT
    | LONGCAT
    | {"ngram_vocab_size_ratio": 2, "emb_neighbor_num": 3, "emb_split_num": by_size(1, 4)},
    "mellum": EXPERTS | SLIDING | ROPE_BY_KIND,
    "mimo": {},
    "mimo_v2_flash": EXPERTS
    | SLIDING
    | SIGMOID_ROUTER
    | HALF_ROTARY
    | named(HEAD, "v_head_dim swa_head_dim swa_v_head_dim")
    | {
        "hybrid_layer_pattern": by_layer(1, 0),
        "moe_layer_freq": by_layer(1),
        "add_swa_attention_sink_bias": True,
        "add_full_attention_sink_bias": False,
        "swa_rope_theta": 1000.0,
        "swa_num_attention_heads": HEADS,
        "swa_num_key_value_heads": KEY_HEADS,
    },
    "minicpm": MINICPM,
    "minimax_m3_vl": ONLY_EXPERTS,
    "ministral3": SLIDING | SCALED_QUERIES,
    "mistral4": EXPERTS | LATENT | SCALED_QUERIES,
    "muse_glimmer": SLIDING,
    "muse_spark": EXPERTS
    | SLIDING
    | {
        "post_norm_eps": 1e-8,
        "rope_parameters": PLAIN_ROPE,
        "layer_rope_theta": by_layer(1000.0, 0),
        "final_logit_softcapping": 20.0,
        "output_multiplier": 0.5,
        "moe_hidden_size": by_size(32, 1024),
        "num_shared_experts": 0,
    },
    "nanbeige": {},
    "nemotron-nas": {
        "block_configs": by_layer(
            {"attention": {"n_heads_in_group": 2}, "ffn": {"ffn_mult": 4.5}},
            {"attention": {"replace_with_linear": True}, "ffn": {"ffn_mult": 4.5}},
        )
    },
    "olmo_hybrid": DELTA_NET
    | {
        "linear_allow_neg_eigval": True,
        "layer_types": by_layer("linear_attention", "full_attention"),
    },
    "phi3small": {"dense_attention_every_n_layers": 2, "gegelu_limit": 20.0},
    "phixtral": HALF_ROTARY | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "plamo": {"n_shared_head": by_size(2, 4)},
    "plamo3": SLIDING,
    "qwen": UNGROUPED | {"kv_channels": HEAD},
    "qwen3_5_moe": DELTA_NET | EXPERTS,
    "seed_oss": {},
    "solar_open": EXPERTS | HALF_ROTARY,
    "spark2_5": SLIDING | ROPE_BY_KIND,
    "step3p5": EXPERTS | SLIDING,
    "talkie": {},
    "telechat3": {},
    "youtu_llm": LATENT,
}
ARCHITECTURES = REPRESENTATIVE | OTHERS

# The modules of mlx_lm.models that have a model, but no row above.
LEFT_OUT = {
    **named("wraps another's layers", "gemma3 gemma4 kimi_k25 kimi_vl lfm2-vl mistral3 pixtral"),
    **named("wraps another's layers", "qwen2_vl qwen3_vl qwen3_vl_moe"),
    "olmo": "needs the package ai2-olmo",
    "prism_hadamard_qwen35": "is made only from a checkpoint's manifest",
}


def configuration(architecture: str, is_tiny: bool = True, layers: int = 2, **changes: Any) -> dict:
    """`layers` is even. A few architectures take 4 where it is 2."""
    size = Size(is_tiny, layers)

    def resolved(value: Any) -> Any:
        if callable(value):
            return resolved(value(size))
        if isinstance(value, dict):
            return {key: resolved(each) for key, each in value.items()}
        return [resolved(each) for each in value] if isinstance(value, list) else value

    config = {"model_type": architecture, **SHARED, **ARCHITECTURES[architecture], **changes}
    return resolved(config | {"text_config": config})  # Where multimodal models look.

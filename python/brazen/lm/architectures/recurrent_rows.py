"""The architectures that have recurrent layers."""

import math

from brazen.lm.architectures import layouts as moves
from brazen.lm.architectures import recurrent_keys as recurrent
from brazen.lm.architectures.keys import Experts, Fixed, Heads, Implied, Key, NoWindow, Rope
from brazen.lm.architectures.row import (
    EXPERT_WIDTH,
    GROUPED_EXPERTS,
    QWEN_EXPERTS,
    SHARED_WIDTH,
    SIGMOID_ROUTER,
    SIZES,
    WIDTH,
    Architecture,
)

DELTA_NET = (
    *(*SIZES, Heads(is_partial=True), Rope()),
    Key("ssm.conv_kernel", "linear_conv_kernel_dim"),
    Key("ssm.state_size", "linear_key_head_dim"),
    Key("ssm.group_count", "linear_num_key_heads"),
    Key("ssm.time_step_rank", "linear_num_value_heads"),
    recurrent.DeltaNet(),
)
DELTA_NET_EXPERTS = (
    *DELTA_NET,
    *QWEN_EXPERTS,
    SHARED_WIDTH,
    Key("feed_forward_length", "intermediate_size", default=0, low=0),
)
LFM2 = (
    *(*SIZES[:-1], recurrent.ConvolutionLayers(), WIDTH, Heads(), Rope(), NoWindow()),
    Key("attention.layer_norm_rms_epsilon", "norm_eps", float),
    Key("shortconv.l_cache", "conv_L_cache"),
)
NO_ATTENTION = (Implied("feed_forward_length", 0), Implied("attention.head_count", 0))
NEMOTRON = (
    *SIZES[:-1],
    recurrent.NemotronLayers(),
    recurrent.Mamba("mamba_num_heads", "mamba_head_dim"),
    Key("ssm.state_size", "ssm_state_size"),
)
NEMOTRON_RESPELLED = (
    *("hybrid_override_pattern", "layers_block_type", "time_step_min", "time_step_max"),
    *("time_step_limit", "intermediate_size"),
)
NEMOTRON_EXPERTS = (
    *GROUPED_EXPERTS,
    Key("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size"),
    Key("moe_latent_size", "moe_latent_size", default=None),
)

# fmt: off
RECURRENT = (
    Architecture(
        "qwen3next", "qwen3_next", "Qwen3_5MoeForCausalLM", "Qwen3-Next",
        DELTA_NET_EXPERTS, (moves.decay_rates,), runs_as="qwen3_5_moe",
    ),
    Architecture(
        "qwen35", "qwen3_5", "Qwen3_5ForCausalLM", "Qwen3.5",
        (*DELTA_NET, WIDTH), (moves.decay_rates, moves.tiled_heads),
    ),
    Architecture(
        "qwen35moe", "qwen3_5_moe", "Qwen3_5MoeForCausalLM", "Qwen3.5 with experts",
        DELTA_NET_EXPERTS, (moves.decay_rates, moves.tiled_heads),
    ),
    Architecture(
        "lfm2", "lfm2", "Lfm2ForCausalLM", "dense LFM2 and LFM2.5",
        (
            recurrent.AdjustedWidth(), *LFM2,
            Fixed(
                conv_bias=False, block_dim=lambda c: c["hidden_size"], block_multiple_of=1,
                block_auto_adjust_ff_dim=False, block_ffn_dim_multiplier=1.0,
            ),
        ),
        respelled=(
            "block_ff_dim", "intermediate_size", "block_multiple_of", "block_auto_adjust_ff_dim",
            "block_ffn_dim_multiplier",
        ),
    ),
    Architecture(
        "lfm2moe", "lfm2_moe", "Lfm2MoeForCausalLM", "LFM2 with experts",
        (
            *LFM2, Experts("num_experts"), EXPERT_WIDTH, SIGMOID_ROUTER,
            Key("leading_dense_block_count", "num_dense_layers", default=0, low=0),
            Fixed(conv_bias=False, norm_topk_prob=True, use_expert_bias=True),
        ),
    ),
    Architecture(
        "mamba", "mamba", "MambaForCausalLM", "Mamba, Falcon Mamba",
        (
            *SIZES[:2], *NO_ATTENTION, Implied("attention.layer_norm_rms_epsilon", 1e-5),
            Key("ssm.conv_kernel", "conv_kernel"), Key("ssm.inner_size", "intermediate_size"),
            Key("ssm.state_size", "state_size"), Key("ssm.time_step_rank", "time_step_rank"),
            Key("ssm.dt_b_c_rms", "use_bcdt_rms", bool, False),
            Fixed(use_bias=False, use_conv_bias=True),
        ),
        (moves.decay_rates,),
    ),
    Architecture(
        "mamba2", "mamba2", "Mamba2ForCausalLM", "Mamba-2",
        (
            *SIZES[:2], recurrent.Mamba("num_heads", "head_dim"),
            Key("ssm.state_size", "state_size"),
            Key("attention.layer_norm_rms_epsilon", "layer_norm_epsilon", float),
            *NO_ATTENTION,
            Fixed(
                intermediate_size=lambda c: c["num_heads"] * c["head_dim"],
                time_step_limit=[0.0, math.inf], time_step_rank="auto",
            ),
        ),
        (moves.decay_rates, moves.mamba_shapes), respelled=("time_step_rank", "time_step_limit"),
    ),
    Architecture(
        "jamba", "jamba", "JambaForCausalLM", "Jamba",
        (
            *SIZES, WIDTH, recurrent.JambaLayers(), Experts("num_experts"),
            Key("ssm.conv_kernel", "mamba_d_conv"), Key("ssm.state_size", "mamba_d_state"),
            Key("ssm.time_step_rank", "mamba_dt_rank"),
        ),
        (moves.decay_rates,),
        respelled=(
            "attn_layer_offset", "attn_layer_period", "expert_layer_offset", "expert_layer_period",
        ),
    ),
    Architecture(
        "nemotron_h", "nemotron_h", "NemotronHForCausalLM", "Nemotron-H, Nemotron Nano 2",
        NEMOTRON, (moves.decay_rates, moves.mamba_shapes),
        respelled=(
            *NEMOTRON_RESPELLED, "n_routed_experts", "n_shared_experts", "num_experts_per_tok",
            "moe_intermediate_size", "moe_shared_expert_intermediate_size", "n_group", "topk_group",
            "norm_topk_prob", "routed_scaling_factor",
        ),
    ),
    Architecture(
        "nemotron_h_moe", "nemotron_h", "NemotronHForCausalLM", "Nemotron 3",
        (*NEMOTRON_EXPERTS, *NEMOTRON), (moves.decay_rates, moves.mamba_shapes),
        respelled=NEMOTRON_RESPELLED,
    ),
)
# fmt: on

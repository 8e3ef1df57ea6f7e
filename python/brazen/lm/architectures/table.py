"""The architectures of GGUF that Brazen reads and writes, a row for each."""

import math
from dataclasses import dataclass

import brazen.core as mx
from brazen.lm.architectures import layouts as moves
from brazen.lm.architectures import recurrent_keys as recurrent
from brazen.lm.architectures import special_keys as special
from brazen.lm.architectures.keys import (
    Config,
    Experts,
    Fixed,
    Heads,
    Implied,
    Key,
    NoWindow,
    Part,
    Rope,
    Window,
    YarnGain,
    periodic_layers,
)
from brazen.lm.metadata import Metadata


@dataclass(frozen=True)
class Architecture:
    """One model family under its two names."""

    gguf_name: str
    model_type: str
    class_name: str
    models: str  # As people know them.
    parts: tuple[Part, ...]
    layouts: tuple[moves.Layout, ...] = ()
    # Where two rows have one GGUF name, the later is for files in which this key is above zero.
    marker: str | None = None
    # The model type whose class runs a file, if that has matrices more like the file's.
    runs_as: str | None = None
    # Arguments of mlx-lm's class that GGUF expresses otherwise, or that have no effect.
    respelled: tuple[str, ...] = ()
    reads_output_bias: bool = False

    def arrange(self, name: str, tensor: mx.array, config: Config, to_file: bool) -> mx.array:
        """A tensor, named as within its layer, in the file's arrangement or in the model's."""
        for layout in self.layouts:
            tensor = layout(name, tensor, config, to_file)
        return tensor


SIZES = (
    Key("context_length", "max_position_embeddings"),
    Key("embedding_length", "hidden_size"),
    Key("attention.head_count", "num_attention_heads"),
    Key("attention.layer_norm_rms_epsilon", "rms_norm_eps", float),
)
WIDTH = Key("feed_forward_length", "intermediate_size")
EXPERT_WIDTH = Key("expert_feed_forward_length", "moe_intermediate_size")
SHARED_WIDTH = Key("expert_shared_feed_forward_length", "shared_expert_intermediate_size")
DENSE = (*SIZES, WIDTH, Heads(), Rope(), NoWindow())
PARTIAL = (*SIZES, WIDTH, Heads(is_partial=True), Rope(), NoWindow())
LLAMA = (*SIZES, WIDTH, Heads(), Rope(has_divisors=True), NoWindow())
ONE_BASE = Implied("rope.freq_base_swa", lambda c: float(c["rope_theta"]), is_written=False)
EVERY_FOURTH_PLAIN = Implied("attention.rope_pattern", lambda c: periodic_layers(c, 4), False)

QWEN_EXPERTS = (
    Experts("num_experts"),
    EXPERT_WIDTH,
    Fixed(decoder_sparse_step=1, mlp_only_layers=[], norm_topk_prob=True),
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
GROUPED_EXPERTS = (
    Experts("n_routed_experts"),
    EXPERT_WIDTH,
    Key("expert_shared_count", "n_shared_experts"),
    Key("expert_weights_scale", "routed_scaling_factor", float, 1),
    Key("expert_weights_norm", "norm_topk_prob", bool, False),
    special.GroupedRouter(),
)
DEEPSEEK_EXPERTS = (
    *GROUPED_EXPERTS,
    Key("leading_dense_block_count", "first_k_dense_replace", default=0, low=0),
)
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
BETAS = (
    Key("rope.scaling.yarn_beta_fast", "beta_fast", float, 32),
    Key("rope.scaling.yarn_beta_slow", "beta_slow", float, 1),
)
# gpt-oss never rounds the ends of YaRN's ramp, and its early files do not say so.
UNTRUNCATED = Key("rope.scaling.yarn_truncate", "truncate", bool, False)

# fmt: off
ARCHITECTURES = (
    Architecture(
        "llama", "llama", "LlamaForCausalLM", "Llama 1 to 3, dense Mistral, SmolLM",
        LLAMA, (moves.rotary_pairs,), reads_output_bias=True,
    ),
    Architecture(
        "llama", "mixtral", "MixtralForCausalLM", "Mixtral",
        (*LLAMA, Experts("num_local_experts")), (moves.rotary_pairs,), marker="expert_count",
    ),
    Architecture(
        "llama4", "llama4", "Llama4ForConditionalGeneration", "Llama 4",
        (
            *SIZES, Heads(), Rope(has_divisors=True), Experts("num_local_experts"),
            EVERY_FOURTH_PLAIN, Key("feed_forward_length", "intermediate_size_mlp"),
            Key("expert_feed_forward_length", "intermediate_size"),
            Key("interleave_moe_layer_step", "interleave_moe_layer_step"), special.Llama4(),
        ),
        respelled=("attn_temperature_tuning",),
    ),
    Architecture("qwen2", "qwen2", "Qwen2ForCausalLM", "Qwen2, Qwen2.5", DENSE),
    Architecture(
        "qwen2moe", "qwen2_moe", "Qwen2MoeForCausalLM", "Qwen1.5 and Qwen2 with experts",
        (*DENSE, Experts("num_experts"), EXPERT_WIDTH, SHARED_WIDTH),
    ),
    Architecture("qwen3", "qwen3", "Qwen3ForCausalLM", "Qwen3", DENSE),
    Architecture(
        "qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", "Qwen3 with experts",
        (*DENSE, *QWEN_EXPERTS),
    ),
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
    Architecture("gemma", "gemma", "GemmaForCausalLM", "Gemma", DENSE, (moves.shifted_norms,)),
    Architecture(
        "gemma2", "gemma2", "Gemma2ForCausalLM", "Gemma 2",
        (
            *SIZES, WIDTH, Heads(), Rope(), Window(2, 4096), ONE_BASE, special.QueryScale(46),
            Key("attn_logit_softcapping", "attn_logit_softcapping", float, 50),
            Key("final_logit_softcapping", "final_logit_softcapping", float, 30),
        ),
        (moves.shifted_norms,),
    ),
    Architecture(
        "gemma3", "gemma3_text", "Gemma3ForCausalLM", "Gemma 3",
        (
            *SIZES, WIDTH, Heads(), Rope(), Window(6, 0), special.QueryScale(62),
            Key("rope.freq_base_swa", "rope_local_base_freq", float, 10000),
        ),
        (moves.shifted_norms,), respelled=("sliding_window_pattern",),
    ),
    Architecture(
        "gemma4", "gemma4_text", "Gemma4ForCausalLM", "Gemma 4",
        (
            *SIZES, Window(None), special.Gemma4(),
            Key("embedding_length_per_layer_input", "hidden_size_per_layer_input", low=0),
            Key("final_logit_softcapping", "final_logit_softcapping", float, 30),
        ),
        respelled=(
            "sliding_window_pattern", "num_global_key_value_heads", "use_double_wide_mlp",
            "vocab_size_per_layer_input", "num_experts", "top_k_experts", "moe_intermediate_size",
            "pad_token_id",
        ),
    ),
    Architecture(
        "gpt-oss", "gpt_oss", "GptOssForCausalLM", "gpt-oss",
        (
            *SIZES, WIDTH, Heads(), Rope(yarn=(UNTRUNCATED,)), Window(2), ONE_BASE,
            Experts("num_local_experts"),
            Implied("expert_feed_forward_length", lambda c: c["intermediate_size"]),
        ),
        reads_output_bias=True,
    ),
    Architecture(
        "mistral3", "ministral3", "Ministral3ForCausalLM", "Ministral 3, Devstral 2",
        (
            *SIZES, WIDTH, Heads(), Rope(yarn=(*BETAS, YarnGain())), NoWindow(),
            special.Temperature(),
        ),
        (moves.rotary_pairs,),
    ),
    Architecture(
        "phi3", "phi3", "Phi3ForCausalLM", "Phi-3, Phi-3.5, Phi-4",
        (
            *SIZES, WIDTH, Heads(is_partial=True), special.LongRope(),
            Key("attention.sliding_window", "sliding_window", default=0, low=0),
        ),
    ),
    Architecture("glm4", "glm4", "Glm4ForCausalLM", "GLM-4", PARTIAL),
    Architecture(
        "glm4moe", "glm4_moe", "Glm4MoeForCausalLM", "GLM-4.5 to 4.7",
        (*PARTIAL, *DEEPSEEK_EXPERTS, special.HeadNorms()),
    ),
    Architecture(
        "deepseek2", "deepseek_v3", "DeepseekV3ForCausalLM", "DeepSeek V3 and R1",
        (
            *SIZES, WIDTH, *DEEPSEEK_EXPERTS, special.LatentHeads(), Rope(yarn=(YarnGain(0.1),)),
            Key("attention.kv_lora_rank", "kv_lora_rank"),
            Key("attention.value_length_mla", "v_head_dim"),
            Implied("attention.head_count_kv", 1),
            Implied("attention.key_length", lambda c: c["kv_lora_rank"] + c["qk_rope_head_dim"]),
            Implied("attention.value_length", lambda c: c["kv_lora_rank"]),
        ),
    ),
    Architecture(
        "granite", "granite", "GraniteForCausalLM", "dense Granite",
        (
            *LLAMA,
            Key("attention.scale", "attention_multiplier", float, lambda c: c["head_dim"] ** -0.5),
            Key("embedding_scale", "embedding_multiplier", float, 1),
            Key("residual_scale", "residual_multiplier", float, 1),
            Key("logit_scale", "logits_scaling", float),
            Implied("rope.scaling.finetuned", True, is_written=False),  # False turns RoPE off.
        ),
        (moves.rotary_pairs,), reads_output_bias=True,
    ),
    Architecture(
        "smollm3", "smollm3", "SmolLM3ForCausalLM", "SmolLM3",
        (*DENSE, EVERY_FOURTH_PLAIN),
        (moves.rotary_pairs,),
    ),
    Architecture("seed_oss", "seed_oss", "SeedOssForCausalLM", "Seed-OSS", DENSE),
    Architecture(
        "olmoe", "olmoe", "OlmoeForCausalLM", "OLMoE",
        (*DENSE, Experts("num_experts"), Fixed(norm_topk_prob=False)),
    ),
    Architecture("olmo2", "olmo2", "Olmo2ForCausalLM", "OLMo 2", DENSE),
    Architecture(
        "olmo2", "olmo3", "Olmo3ForCausalLM", "Olmo 3",
        (*SIZES, WIDTH, Heads(), Rope(), Window(4), ONE_BASE), marker="attention.sliding_window",
    ),
    Architecture(
        "lfm2", "lfm2", "Lfm2ForCausalLM", "dense LFM2 and LFM2.5",
        (
            *SIZES[:-1], recurrent.ConvolutionLayers(), WIDTH, Heads(), Rope(), NoWindow(),
            Key("attention.layer_norm_rms_epsilon", "norm_eps", float),
            Key("shortconv.l_cache", "conv_L_cache"),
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
        "mamba2", "mamba2", "Mamba2ForCausalLM", "Mamba-2",
        (
            *SIZES[:2], recurrent.Mamba("num_heads", "head_dim"),
            Key("ssm.state_size", "state_size"),
            Key("attention.layer_norm_rms_epsilon", "layer_norm_epsilon", float),
            Implied("feed_forward_length", 0), Implied("attention.head_count", 0),
            Fixed(
                intermediate_size=lambda c: c["num_heads"] * c["head_dim"],
                time_step_limit=[0.0, math.inf], time_step_rank="auto",
            ),
        ),
        (moves.decay_rates, moves.mamba_shapes), respelled=("time_step_rank", "time_step_limit"),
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


def find_architecture(field: str, name: str, keys: Metadata | None = None) -> Architecture:
    """The architecture whose `field`, "gguf_name" or "model_type", is `name`.

    A file's `keys` choose among those with one GGUF name.
    """
    rows = [row for row in ARCHITECTURES if getattr(row, field) == name]
    if not rows:
        known = ", ".join(dict.fromkeys(getattr(row, field) for row in ARCHITECTURES))
        raise ValueError(
            f"The architecture {name!r:.60} is not supported for GGUF. These are: {known}."
        )
    marked = (row for row in rows if keys and row.marker and keys.integer(row.marker, 0, low=0))
    return next(marked, rows[0])

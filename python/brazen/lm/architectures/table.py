"""The architectures of GGUF that Brazen reads and writes, a row for each."""

from brazen.lm.architectures import layouts as moves
from brazen.lm.architectures import special_keys as special
from brazen.lm.architectures.keys import (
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
from brazen.lm.architectures.recurrent_rows import RECURRENT
from brazen.lm.architectures.row import (
    DENSE,
    EXPERT_WIDTH,
    GROUPED_EXPERTS,
    LLAMA,
    PARTIAL,
    QWEN_EXPERTS,
    SHARED_WIDTH,
    SIGMOID_ROUTER,
    SIZES,
    WEIGHTED_EXPERTS,
    WIDTH,
    Architecture,
)
from brazen.lm.architectures.small_keys import (
    AlphaRope,
    DeepWindow,
    LeadingDenseLayers,
    Present,
    SharedExpertsByWidth,
    Unread,
)
from brazen.lm.metadata import Metadata

ONE_BASE = Implied("rope.freq_base_swa", lambda c: float(c["rope_theta"]), is_written=False)
EVERY_FOURTH_PLAIN = Implied("attention.rope_pattern", lambda c: periodic_layers(c, 4), False)

DEEPSEEK_EXPERTS = (
    *GROUPED_EXPERTS,
    Key("leading_dense_block_count", "first_k_dense_replace", default=0, low=0),
)
DEEPSEEK = (
    *(*SIZES, WIDTH, *DEEPSEEK_EXPERTS, special.LatentHeads(), Rope(yarn=(YarnGain(0.1),))),
    Key("attention.kv_lora_rank", "kv_lora_rank"),
    Key("attention.value_length_mla", "v_head_dim"),
    Implied("attention.head_count_kv", 1),
    Implied("attention.key_length", lambda c: c["kv_lora_rank"] + c["qk_rope_head_dim"]),
    Implied("attention.value_length", lambda c: c["kv_lora_rank"]),
)
BETAS = (
    Key("rope.scaling.yarn_beta_fast", "beta_fast", float, 32),
    Key("rope.scaling.yarn_beta_slow", "beta_slow", float, 1),
)
# gpt-oss never rounds the ends of YaRN's ramp, and its early files do not say so.
UNTRUNCATED = Key("rope.scaling.yarn_truncate", "truncate", bool, False)
GRANITE = (
    *LLAMA,
    Key("attention.scale", "attention_multiplier", float, lambda c: c["head_dim"] ** -0.5),
    Key("embedding_scale", "embedding_multiplier", float, 1),
    Key("residual_scale", "residual_multiplier", float, 1),
    Key("logit_scale", "logits_scaling", float),
    Implied("rope.scaling.finetuned", True, is_written=False),  # False turns RoPE off.
)


def _with_layer_norms(epsilon: str, is_partial: bool = False) -> tuple[Part, ...]:
    key = Key("attention.layer_norm_epsilon", epsilon, float)
    return (*SIZES[:-1], key, WIDTH, Heads(is_partial), Rope())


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
    Architecture("chatglm", "glm", "GlmForCausalLM", "GLM-4 9B, GLM-Edge", PARTIAL),
    Architecture("glm4", "glm4", "Glm4ForCausalLM", "GLM-4", PARTIAL),
    Architecture(
        "glm4moe", "glm4_moe", "Glm4MoeForCausalLM", "GLM-4.5 to 4.7",
        (*PARTIAL, *DEEPSEEK_EXPERTS, Present("use_qk_norm", "attn_q_norm")),
    ),
    Architecture(
        "deepseek2", "deepseek_v3", "DeepseekV3ForCausalLM", "DeepSeek V3 and R1",
        DEEPSEEK,
    ),
    Architecture(
        "deepseek2", "glm4_moe_lite", "Glm4MoeLiteForCausalLM", "GLM-4.7-Flash", DEEPSEEK,
        respelled=(
            "attention_dropout", "num_nextn_predict_layers", "partial_rotary_factor",
            "quantization",
        ),
    ),
    Architecture(
        "granite", "granite", "GraniteForCausalLM", "dense Granite",
        GRANITE, (moves.rotary_pairs,), reads_output_bias=True,
    ),
    Architecture(
        "granitemoe", "granitemoe", "GraniteMoeForCausalLM", "Granite 3 with experts",
        (*GRANITE, Experts("num_local_experts")), (moves.rotary_pairs,), reads_output_bias=True,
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
        "command-r", "cohere", "CohereForCausalLM", "Command R and R+, Aya",
        (
            *_with_layer_norms("layer_norm_eps"), NoWindow(),
            Key("logit_scale", "logit_scale", float, 1),
            Fixed(use_qk_norm=lambda c: c["num_hidden_layers"] >= 64),
        ),
    ),
    Architecture(
        "cohere2", "cohere2", "Cohere2ForCausalLM", "Command R7B, Command A",
        (
            *_with_layer_norms("layer_norm_eps"), Window(4), ONE_BASE,
            Key("logit_scale", "logit_scale", float),
        ),
    ),
    Architecture(
        "dots1", "dots1", "Dots1ForCausalLM", "dots.llm1",
        (*DENSE, *DEEPSEEK_EXPERTS), respelled=("scoring_func",),
    ),
    Architecture(
        "ernie4_5", "ernie4_5", "Ernie4_5ForCausalLM", "dense ERNIE 4.5",
        (*DENSE, Fixed(use_bias=False)),
    ),
    Architecture(
        "ernie4_5-moe", "ernie4_5_moe", "Ernie4_5_MoeForCausalLM", "ERNIE 4.5 with experts",
        (
            *DENSE, Experts("moe_num_experts", "moe_k"), EXPERT_WIDTH, SharedExpertsByWidth(),
            Key("leading_dense_block_count", "moe_layer_start_index", default=0, low=0),
            Implied("interleave_moe_layer_step", 1),
            Fixed(use_bias=False, moe_layer_end_index=lambda c: c["num_hidden_layers"] - 1),
        ),
        respelled=("moe_capacity", "moe_use_aux_free"),
    ),
    Architecture(
        "afmoe", "afmoe", "AfmoeForCausalLM", "AFMoE, but not Trinity's pre-tokenizer",
        (
            *SIZES, WIDTH, Heads(), Rope(), Window(4), ONE_BASE, Experts("num_experts"),
            EXPERT_WIDTH, SIGMOID_ROUTER, Key("expert_shared_count", "num_shared_experts", low=0),
            Key("leading_dense_block_count", "num_dense_layers", default=0, low=0),
            Key("expert_weights_scale", "route_scale", float, 1),
            Key("expert_weights_norm", "route_norm", bool, False),
            Implied("expert_group_count", 1, False), Implied("expert_group_used_count", 1, False),
            # mlx-lm has RoPE where there is a window, and llama.cpp in three layers of four.
            Key("attention.sliding_window", "sliding_window"), Implied(Window.pattern, 4, False),
            # mlx-lm does not normalize the weight of a lone expert.
            Key("expert_used_count", "num_experts_per_tok", low=2),
        ),
    ),
    Architecture(
        "exaone4", "exaone4", "Exaone4ForCausalLM", "EXAONE 4",
        (*SIZES, WIDTH, Heads(), Rope(has_divisors=True), DeepWindow(4, 4096), ONE_BASE),
        respelled=("sliding_window_pattern",),
    ),
    Architecture(
        "exaone-moe", "exaone_moe", "ExaoneMoeForCausalLM", "K-EXAONE",
        (
            *SIZES, WIDTH, Heads(), Rope(), Window(4), ONE_BASE, Experts("num_experts"),
            EXPERT_WIDTH, Key("expert_shared_count", "num_shared_experts"), *WEIGHTED_EXPERTS,
            special.GroupedRouter("num_experts"), LeadingDenseLayers(),
            Implied(
                "expert_shared_feed_forward_length",
                lambda c: c["moe_intermediate_size"] * c["num_shared_experts"],
            ),
        ),
    ),
    Architecture(
        "hunyuan-dense", "hunyuan_v1_dense", "HunYuanDenseV1ForCausalLM", "dense Hunyuan",
        (*SIZES, WIDTH, Heads(), AlphaRope(), NoWindow()), respelled=("rope_theta",),
    ),
    Architecture(
        "minimax-m2", "minimax_m2", "MiniMaxM2ForCausalLM", "MiniMax-M2",
        (
            Key("rope.dimension_count", "rotary_dim", low=2), *PARTIAL, SIGMOID_ROUTER,
            Experts("num_local_experts"), Fixed(shared_intermediate_size=0),
            Implied("expert_feed_forward_length", lambda c: c["intermediate_size"]),
        ),
    ),
    Architecture(
        "nemotron", "nemotron", "NemotronForCausalLM", "Nemotron-4, Minitron",
        (
            *_with_layer_norms("norm_eps", True), NoWindow(), Fixed(hidden_act="relu2"),
            Implied("attention.layer_norm_rms_epsilon", lambda c: c["norm_eps"], is_written=False),
        ),
        (moves.shifted_norms,), reads_output_bias=True,
    ),
    Architecture(
        "phi2", "phi", "PhiForCausalLM", "Phi-1, Phi-2",
        (*_with_layer_norms("layer_norm_eps", True), NoWindow()), reads_output_bias=True,
    ),
    Architecture(
        "stablelm", "stablelm", "StableLmForCausalLM", "Stable LM up to 3B",
        (
            *_with_layer_norms("layer_norm_eps", True), NoWindow(),
            Fixed(use_qkv_bias=lambda c: c["attention_bias"]),
            # The key is true in many files whose layers are not parallel.
            Unread("use_parallel_residual"), Present("use_parallel_residual", "ffn_norm", False),
        ),
    ),
    Architecture(
        "starcoder2", "starcoder2", "Starcoder2ForCausalLM", "StarCoder2",
        (*_with_layer_norms("norm_epsilon"), NoWindow()), reads_output_bias=True,
    ),
    *RECURRENT,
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

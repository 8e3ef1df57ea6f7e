"""The shapes of published models, as mlx-lm's configurations. A peer's Python can load this."""


def model(
    kind: str,
    width: int,
    hidden: int,
    layers: int,
    heads: tuple[int, int, int | None],
    vocabulary: int,
    tied: bool = False,
    **more: object,
) -> dict:
    """`heads` has the number of query heads, the number of key heads, and their size."""
    return {
        "model_type": kind,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        **dict(zip(("num_attention_heads", "num_key_value_heads", "head_dim"), heads, strict=True)),
        "vocab_size": vocabulary,
        "tie_word_embeddings": tied,
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131072,
        **more,
    }


LLAMA3 = {"rope_theta": 500000.0}
GATED_DELTA = {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
QWEN3_EXPERTS = {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
    "rope_theta": 1000000.0,
}
GPT_OSS_EXPERTS = {"num_local_experts": 32, "num_experts_per_tok": 4}
DEEPSEEK_LITE = {
    "moe_intermediate_size": 1408,
    "n_shared_experts": 2,
    "n_routed_experts": 64,
    "num_experts_per_tok": 6,
    "first_k_dense_replace": 1,
    "topk_method": "greedy",
    "q_lora_rank": None,
    "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096},
}
MAMBA2 = {
    "num_heads": 32,
    "state_size": 128,
    "layer_norm_epsilon": 1e-5,
    "conv_kernel": 4,
    "n_groups": 1,
    "use_bias": False,
    "use_conv_bias": True,
    "time_step_limit": (0.0, 100.0),
    "time_step_rank": 64,
}

LORA_RANK = 8
MODELS = {
    "smollm2-135m": model("llama", 576, 1536, 30, (9, 3, 64), 49152, True, rope_theta=100000.0),
    "llama-1b": model("llama", 2048, 8192, 16, (32, 8, 64), 128256, True, **LLAMA3),
    "llama-8b": model("llama", 4096, 14336, 32, (32, 8, 128), 128256, **LLAMA3),
    "qwen3-30b-a3b": model("qwen3_moe", 2048, 6144, 48, (32, 4, 128), 151936, **QWEN3_EXPERTS),
    "qwen3.5-0.8b": model(
        "qwen3_5",
        1024,
        3584,
        24,
        (8, 2, 256),
        248320,
        True,
        linear_num_value_heads=16,
        **GATED_DELTA,
    ),
    "qwen3.5-9b": model(
        "qwen3_5", 4096, 12288, 32, (16, 4, 256), 248320, linear_num_value_heads=32, **GATED_DELTA
    ),
    "gpt-oss-20b": model("gpt_oss", 2880, 2880, 24, (64, 8, 64), 201088, **GPT_OSS_EXPERTS),
    "gemma3-1b": model("gemma3_text", 1152, 6912, 26, (4, 1, 256), 262144),
    "gemma3-12b": model("gemma3_text", 3840, 15360, 48, (16, 8, 256), 262144, sliding_window=1024),
    "deepseek-v2-lite": model(
        "deepseek_v2", 2048, 10944, 27, (16, 16, None), 102400, **DEEPSEEK_LITE
    ),
    "mamba2-370m": model("mamba2", 1024, 2048, 48, (0, 0, 64), 50304, True, **MAMBA2),
}


def configuration(name: str, most_layers: int | None = None) -> dict:
    """`name` is one of MODELS, or `MODEL:LAYERS` for its first layers."""
    name, _, layers = name.partition(":")
    if name not in MODELS or not (layers == "" or (layers.isdecimal() and int(layers) > 0)):
        raise ValueError(
            f"a model is NAME or NAME:LAYERS, where NAME is one of {', '.join(MODELS)}"
        )
    count = int(layers or MODELS[name]["num_hidden_layers"])
    return MODELS[name] | {"num_hidden_layers": min(count, most_layers or count)}

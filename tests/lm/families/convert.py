"""Save small random models with transformers, and convert them with llama.cpp's converter.

Each gets a folder with `logits.npy` and `theirs.gguf`. This needs PyTorch.
Usage: convert.py LLAMA_CPP_SOURCE TOKENIZER_FOLDER FOLDER TOKENS_AS_JSON [NAME...]
"""

import copy
import dataclasses
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import (
    CONFIG_MAPPING,
    AutoModelForCausalLM,
    Llama4Config,
    Llama4ForConditionalGeneration,
)

SIZES = {
    **{"vocab_size": 512, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32},
    **{"moe_intermediate_size": 32, "num_experts_per_tok": 2, "max_position_embeddings": 256},
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **{"shared_expert_intermediate_size": 64},
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
}
PLAIN = {"rope_type": "default", "rope_theta": 300.0}
YARN = PLAIN | {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 16.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
LOCAL = PLAIN | {"rope_theta": 50.0}
HALF = PLAIN | {"partial_rotary_factor": 0.5}
SECTIONS = HALF | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}
LONG = PLAIN | {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "original_max_position_embeddings": 16,
    "short_factor": [1.1] * 6,
    "long_factor": np.linspace(1, 5, 6).tolist(),
}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 32}
DELTA |= {"linear_value_head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
WINDOW = {"sliding_window": 8}
ALTERNATING = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
GEMMA = WINDOW | {"query_pre_attn_scalar": 32}
GEMMA4_ROPE = {
    "full_attention": PLAIN | {"rope_type": "proportional", "partial_rotary_factor": 0.25},
    "sliding_attention": LOCAL,
}
GEMMA4 = ALTERNATING | {"global_head_dim": 64, "final_logit_softcapping": 3.0}
GROUPED = {"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.5}
GROUPED |= {"first_k_dense_replace": 1, "n_shared_experts": 2}
LATENT = {"kv_lora_rank": 64, "q_lora_rank": 32, "qk_rope_head_dim": 16, "qk_nope_head_dim": 32}
LATENT |= {"v_head_dim": 64, "num_key_value_heads": 4, "head_dim": 16, "scoring_func": "sigmoid"}
NEMOTRON = {"mamba_num_heads": 4, "mamba_head_dim": 32, "ssm_state_size": 16, "n_groups": 2}
NEMOTRON |= {"num_hidden_layers": 4, "chunk_size": 8}
GRANITE = {"attention_multiplier": 0.1, "embedding_multiplier": 3.0}
GRANITE |= {"residual_multiplier": 0.5, "logits_scaling": 2.0}
# The model's type, its rope_parameters, and other settings.
MODELS = {
    "mixtral": ("mixtral", PLAIN, {"head_dim": 16}),
    "llama4": (
        "llama4_text",
        LLAMA3 | {"high_freq_factor": 1.0},
        {"num_hidden_layers": 4, "num_experts_per_tok": 1, "interleave_moe_layer_step": 2}
        | {"intermediate_size_mlp": 128, "max_position_embeddings": 16384},
    ),
    "qwen35": ("qwen3_5_text", SECTIONS, DELTA),
    "qwen35moe": ("qwen3_5_moe_text", SECTIONS, DELTA),
    "qwen3next": ("qwen3_next", HALF, DELTA),
    "gemma2": ("gemma2", PLAIN | {"rope_theta": 1e4}, GEMMA | {"attn_logit_softcapping": 2.0}),
    "gemma3": (
        "gemma3_text",
        {
            "full_attention": PLAIN | {"rope_type": "linear", "factor": 8.0},
            "sliding_attention": LOCAL,
        },
        GEMMA | {"num_hidden_layers": 6},
    ),
    "gemma3-untied": (
        "gemma3_text",
        {"full_attention": PLAIN, "sliding_attention": LOCAL},
        GEMMA | {"num_hidden_layers": 6, "tie_word_embeddings": False},
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4_ROPE,
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": GEMMA4["layer_types"] * 2}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "num_experts": None}
        | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 512},
    ),
    "gemma4-experts": (
        "gemma4_text",
        GEMMA4_ROPE,
        GEMMA4
        | {"enable_moe_block": True, "top_k_experts": 2, "hidden_size_per_layer_input": 0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
    "gpt-oss": ("gpt_oss", YARN | {"truncate": True}, ALTERNATING | {"intermediate_size": 64}),
    "gpt-oss-untruncated": ("gpt_oss", YARN | {"truncate": False}, ALTERNATING),
    "mistral3": (
        "ministral3",
        YARN
        | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3, "beta_fast": 2.0},
        {},
    ),
    # llama.cpp changes the tokenizer of a model that has "phi3" in its name.
    "phi": ("phi3", LONG, {"original_max_position_embeddings": 16}),
    "glm4": ("glm4", HALF, {}),
    "glm4moe": ("glm4_moe", HALF, GROUPED | {"use_qk_norm": True, "attention_bias": True}),
    "deepseek2": ("deepseek_v3", YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}, GROUPED | LATENT),
    "deepseek2-lite": ("deepseek_v3", PLAIN, GROUPED | LATENT | {"q_lora_rank": None}),
    "granite": ("granite", PLAIN, GRANITE),
    "smollm3": ("smollm3", PLAIN, {"num_hidden_layers": 4}),
    "qwen2moe": ("qwen2_moe", PLAIN, {}),
    "gemma": ("gemma", PLAIN | {"rope_theta": 1e4}, {}),
    "seed_oss": ("seed_oss", PLAIN, {}),
    "olmoe": ("olmoe", PLAIN, {"num_key_value_heads": 4}),
    "olmo2": ("olmo2", PLAIN, {}),
    "olmo3": ("olmo3", {"full_attention": YARN, "sliding_attention": PLAIN}, ALTERNATING),
    "lfm2": (
        "lfm2",
        PLAIN,
        {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32, "block_dim": 64},
    ),
    "mamba2": ("mamba2", None, {"num_heads": 4, "state_size": 16, "n_groups": 2, "chunk_size": 8}),
    "nemotron_h": ("nemotron_h", None, NEMOTRON | {"hybrid_override_pattern": "M-*M"}),
    "nemotron_h_moe": (
        "nemotron_h",
        None,
        NEMOTRON
        | {"hybrid_override_pattern": "ME*E", "routed_scaling_factor": 1.5}
        | {"moe_shared_expert_intermediate_size": 64},
    ),
    "command-r": ("cohere", PLAIN, {"logit_scale": 0.5}),
    "command-r-deep": ("cohere", PLAIN, {"num_hidden_layers": 64, "use_qk_norm": True}),
    "cohere2": (
        "cohere2",
        PLAIN,
        WINDOW | {"num_hidden_layers": 4, "logit_scale": 0.5, "rotary_pct": 1.0, "head_dim": 16},
    ),
    "dots1": (
        "dots1",
        PLAIN,
        GROUPED | {"num_key_value_heads": 4, "norm_topk_prob": True, "scoring_func": "sigmoid"},
    ),
    "ernie4_5": ("ernie4_5", PLAIN, {}),
    "ernie4_5-moe": (
        "ernie4_5_moe",
        PLAIN,
        # The converter takes the shared experts' width to be this one over the key heads.
        {"moe_num_experts": 8, "moe_k": 2, "intermediate_size": 128},
    ),
    "afmoe": (
        "afmoe",
        PLAIN,
        WINDOW
        | {"num_hidden_layers": 4, "route_scale": 1.5, "route_norm": True, "mup_enabled": True},
    ),
    "exaone4": (
        "exaone4",
        LLAMA3,
        {"sliding_window": None, "sliding_window_pattern": None, "max_position_embeddings": 16384}
        | {"layer_types": ["full_attention"] * 2},
    ),
    "exaone4-deep": (
        "exaone4",
        LLAMA3,
        {"sliding_window": 8, "sliding_window_pattern": "LLLG", "max_position_embeddings": 16384}
        | {"layer_types": [*["sliding_attention"] * 3, "full_attention"] * 16}
        | {"num_hidden_layers": 64},
    ),
    "granitemoe": ("granitemoe", PLAIN, GRANITE),
    "hunyuan-dense": (
        "hunyuan_v1_dense",
        {"rope_type": "dynamic", "rope_theta": 1e4, "alpha": 3.0, "factor": 1.0},
        {"max_position_embeddings": 32768},
    ),
    "lfm2moe": (
        "lfm2_moe",
        PLAIN,
        {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    ),
    "jamba": (
        "jamba",
        None,
        {"num_hidden_layers": 4, "attn_layer_period": 4, "attn_layer_offset": 2},
    ),
    "mamba": ("mamba", None, {"intermediate_size": 128}),
    "mamba-falcon": ("falcon_mamba", None, {"intermediate_size": 128}),
    "minimax-m2": (
        "minimax_m2",
        HALF,
        {"rotary_dim": 16, "scoring_func": "sigmoid", "shared_intermediate_size": 0},
    ),
    "nemotron": ("nemotron", HALF, {"head_dim": 16}),
    "phi2": (
        "phi",
        HALF | {"rope_theta": 1e4},
        {"intermediate_size": 256, "num_key_value_heads": 4},
    ),
    "stablelm": ("stablelm", HALF | {"rope_theta": 1e4}, {"use_qkv_bias": True}),
    "stablelm-parallel": ("stablelm", HALF | {"rope_theta": 1e4}, {"use_parallel_residual": True}),
    "starcoder2": ("starcoder2", PLAIN, {"hidden_act": "gelu"}),
    "exaone-moe": (
        "exaone_moe",
        PLAIN,
        WINDOW
        | {"num_hidden_layers": 4, "first_k_dense_replace": 1, "scoring_func": "sigmoid"}
        | {"is_moe_layer": [False, True, True, True]},
    ),
    "chatglm": ("glm", HALF | {"rope_theta": 1e4}, {"head_dim": 16, "rms_norm_eps": 1e-5}),
    "deepseek2-glm": ("glm4_moe_lite", PLAIN, GROUPED | LATENT),
}


def save(folder, model_type, rope, settings, tokens):
    config_class = CONFIG_MAPPING[model_type]
    fields = {field.name for field in dataclasses.fields(config_class)}
    values = {key: value for key, value in SIZES.items() if key in fields} | settings
    values |= {"rope_parameters": rope} if rope else {}
    config = config_class(**copy.deepcopy(values))
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_floating_point() and "inv_freq" not in name and "embed_scale" not in name:
            tensor += 0.1 * torch.randn_like(tensor)
    if model_type == "llama4_text":  # It is published, and loaded, only beside its vision model.
        sizes = dict.fromkeys(("hidden_size", "intermediate_size", "vision_output_dim"), 32)
        sizes |= dict.fromkeys(("projector_input_dim", "projector_output_dim"), 32)
        vision = sizes | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
        whole = Llama4ForConditionalGeneration(
            Llama4Config(text_config=config, vision_config=vision)
        )
        whole.language_model = model
        whole.save_pretrained(folder)
    else:
        model.save_pretrained(folder)
    np.save(folder / "logits.npy", model(torch.tensor([tokens]), use_cache=False).logits[0].numpy())


def convert(folder):
    import conversion
    import gguf

    config = json.loads((folder / "config.json").read_text())
    converter = conversion.get_model_class(config["architectures"][0])
    converter.no_mtp = True  # transformers saves no layers for drafting.
    options = {}
    if "mlp" in config.get("layers_block_type", ()):
        # The converter takes these keys, which transformers always fills in, for a sign of experts.
        options["hparams"] = converter.load_hparams(folder, False)
        for key in ("num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"):
            del options["hparams"][key]
        # It knows dense layers only in the published models' spelling.
        del options["hparams"]["layers_block_type"]
        options["hparams"] |= {"hybrid_override_pattern": "M-*M", "num_hidden_layers": 4}
    model = converter(folder, gguf.LlamaFileType.ALL_F32, folder / "theirs.gguf", **options)
    # The converter knows only published tokenizers, by their hashes.
    inner = getattr(model, "impl", model)
    inner.get_vocab_base_pre = lambda _: "gpt-2"
    inner.set_vocab = inner._set_vocab_gpt2
    model.write()


if __name__ == "__main__":
    source, tokenizer, output = map(Path, sys.argv[1:4])
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for name in sys.argv[5:] or MODELS:
        save(output / name, *MODELS[name], json.loads(sys.argv[4]))
        shutil.copytree(tokenizer, output / name, dirs_exist_ok=True)
        convert(output / name)

"""Save small random models with transformers, each beside its logits. This needs PyTorch.

Usage: transformers_models.py FOLDER TOKENS_AS_JSON
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM

SIZES = {
    **{"vocab_size": 128, "hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 4},
    **{"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 16, "sliding_window": 8},
    **{"moe_intermediate_size": 32, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1},
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim"), 16),
    **{"v_head_dim": 16, "max_position_embeddings": 256, "pad_token_id": 0},
}
PLAIN = {"rope_type": "default", "rope_theta": 300.0}
YARN = PLAIN | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
SCALED = YARN | {"attention_factor": 1.3}
SHORT = PLAIN | {
    "rope_type": "longrope",
    "original_max_position_embeddings": 256,
    "short_factor": np.linspace(1, 2, 8).tolist(),
    "long_factor": [9.0] * 8,
}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"] * 2}
SLIDING = {"use_sliding_window": True, "max_window_layers": 2}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16}
DELTA |= {"linear_value_head_dim": 24}
QUARTER = PLAIN | {"partial_rotary_factor": 0.25}
# The model's type, its rope_parameters, and other settings.
MODELS = [
    *[(name, SCALED, {}) for name in ("llama", "mistral", "mixtral", "gemma2", "glm", "glm4_moe")],
    *[(name, SCALED, {}) for name in ("deepseek_v3", "granite", "olmoe", "smollm3", "phi")],
    *[(name, SCALED, SLIDING) for name in ("qwen2", "qwen3", "qwen3_moe")],
    ("llama", YARN | {"truncate": False, "beta_fast": 4.0}, {}),
    ("llama", PLAIN | {"rope_type": "yarn", "factor": 4.0}, {}),
    ("llama", SHORT | {"factor": 2.0}, {}),
    ("phi3", SHORT | {"attention_factor": 1.2}, {"original_max_position_embeddings": 256}),
    ("qwen3", PLAIN, {"attention_bias": True}),
    ("cohere2", PLAIN, ALTERNATING),
    ("gpt_neox", PLAIN | {"partial_rotary_factor": 0.5}, {"hidden_act": "gelu_new"}),
    ("olmo3", {"full_attention": SCALED, "sliding_attention": PLAIN}, ALTERNATING),
    (
        "gemma3_text",
        {"full_attention": SCALED, "sliding_attention": PLAIN | {"rope_theta": 50.0}},
        ALTERNATING,
    ),
    ("qwen3_5_text", QUARTER, DELTA),
    ("qwen3_5_moe_text", QUARTER, DELTA | {"shared_expert_intermediate_size": 32}),
    ("gpt_oss", YARN | {"truncate": False}, ALTERNATING),
    ("qwen3_next", QUARTER, DELTA | {"shared_expert_intermediate_size": 32}),
    ("mamba2", None, {"num_heads": 8, "state_size": 16, "n_groups": 2, "chunk_size": 16}),
    ("mamba", None, {}),
]

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for index, (model_type, rope, settings) in enumerate(MODELS):
        config_class = CONFIG_MAPPING[model_type]
        fields = {field.name for field in dataclasses.fields(config_class)}
        sizes = {key: value for key, value in SIZES.items() if key in fields}
        ropes = {"rope_parameters": json.loads(json.dumps(rope))} if rope else {}
        config = config_class(**sizes, **settings, **ropes)
        model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        folder = Path(sys.argv[1], f"{index}-{model_type}")
        model.save_pretrained(folder)
        logits = model(torch.tensor([json.loads(sys.argv[2])]), use_cache=False).logits
        np.save(folder / "logits.npy", logits[0].numpy())

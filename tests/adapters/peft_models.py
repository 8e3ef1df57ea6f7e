"""Small random models with PEFT's adapters, and their logits. This needs PyTorch.

Usage: peft_models.py FOLDER TOKENS_AS_JSON (make [LLAMA_CPP_CONVERTER] | check)
"""

import copy
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 6}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}
TIED = {"tie_word_embeddings": True}
DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16}
DELTA |= {"linear_value_head_dim": 16, "layer_types": ["linear_attention"] * 3 + ["full_attention"]}
DELTA |= {"num_hidden_layers": 4}
ENDS = {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}
EMBEDDING = {"target_modules": ["q_proj", "embed_tokens"]}
PATTERNS = {
    "rank_pattern": {"k_proj": 2, r"^model\.layers\.1\.mlp\.up_proj": 6, "proj": 1},
    "alpha_pattern": {r"layers\.0\..*v_proj": 20, "k_proj": 3},
}
IN_GGUF = ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "olmo2"]
IN_GGUF += ["granite", "smollm3"]
# The model's type and settings, the adapter's settings, and what it can be converted to.
CASES = {
    **{name: (name, {}, {}, "mlx-lm peft gguf") for name in IN_GGUF},
    "patterns": ("llama", {}, PATTERNS | {"use_rslora": True}, "mlx-lm peft gguf"),
    "dora": ("qwen2", {}, PATTERNS | {"use_dora": True}, "mlx-lm peft"),
    "ends": ("llama", {}, ENDS, "mlx-lm peft gguf"),
    "tied-ends": ("llama", TIED, ENDS, "peft"),
    "tied-embedding": ("gemma3_text", TIED, EMBEDDING, "peft"),
    "tied-alike": ("llama", TIED, EMBEDDING | {"ensure_weight_tying": True}, "mlx-lm peft"),
    "saved": ("llama", TIED, {"modules_to_save": ["embed_tokens", "lm_head"]}, ""),
    "saved-embedding": ("gemma2", TIED, {"modules_to_save": ["embed_tokens"]}, ""),
    "saved-alike": (
        "llama",
        TIED,
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        "",
    ),
    "biases": ("qwen2", {}, {"bias": "all", "target_modules": ["q_proj"]}, ""),
    "qwen3_5": ("qwen3_5_text", DELTA, {}, "mlx-lm peft"),
    "gpt2": ("gpt2", {"num_key_value_heads": 4, "n_ctx": 1024}, {}, "mlx-lm"),
}


def save_logits(model, file):
    np.save(file, model.eval()(torch.tensor([json.loads(sys.argv[2])]), use_cache=False).logits[0])


def make(folder, model_type, settings, lora, formats):
    config = AutoConfig.for_model(model_type, **SIZES | settings)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    # mlx-lm reads GPT-2 under the names that it was published with.
    (model.transformer if model_type == "gpt2" else model).save_pretrained(folder / "model")
    usual = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"}
    adapted = get_peft_model(copy.deepcopy(model), LoraConfig(**usual | lora))
    for parameter in adapted.parameters():
        parameter += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    adapted.save_pretrained(folder / "adapter")
    save_logits(PeftModel.from_pretrained(model, folder / "adapter"), folder / "logits.npy")
    (folder / "formats").write_text(formats)


def convert_with_llama_cpp(script, folder):
    words, paths = sys.argv, [folder / "adapter", "--base", folder / "model"]
    sys.argv = [script, *map(str, paths), "--outfile", str(folder / "theirs.gguf")]
    sys.path.insert(0, str(Path(script).parent))
    runpy.run_path(script, run_name="__main__")
    sys.argv = words


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name, case in CASES.items():
        home = Path(sys.argv[1], name)
        if sys.argv[3] == "make":
            make(home, *case)
            if name in (*IN_GGUF, "ends") and sys.argv[4:]:
                convert_with_llama_cpp(sys.argv[4], home)
        elif (home / "ours.peft").exists():
            base = AutoModelForCausalLM.from_pretrained(home / "model", attn_implementation="eager")
            save_logits(PeftModel.from_pretrained(base, home / "ours.peft"), home / "ours.npy")

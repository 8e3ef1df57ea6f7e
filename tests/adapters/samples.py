"""Random adapters in each format, and their logits in float64, made without Brazen."""

import json

import gguf
import numpy as np
from bench.random_gguf import write_gguf
from safetensors.numpy import save_file

from lm.reference import Reference

ALPHA = 6.0
LAYERS = {
    **{f"attn_{part}": f"self_attn.{part[0]}_proj" for part in ("q", "k", "v", "output")},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}
EMBEDDING, HEAD = "token_embd", "output"


def random_pairs(shape, ends=(), rank=lambda name: 4, seed=0):
    """PEFT's A and B, in llama.cpp's order of rows, for the blocks' matrices and for `ends`."""
    rng, pairs = np.random.default_rng(seed), {}
    sizes = {n[:-7]: size for n, size in shape.tensors().items() if "blk" in n and len(size) > 1}
    both = {EMBEDDING: (shape.width, shape.vocabulary), HEAD: (shape.vocabulary, shape.width)}
    for name, (*experts, rows, width) in (sizes | {end: both[end] for end in ends}).items():
        halves = [(*experts, rank(name), width), (*experts, rows, rank(name))]
        pairs[name] = tuple(rng.normal(0, 0.08, size).astype("f4") for size in halves)
    return pairs


def adapted_logits(model, pairs, tokens, scale=lambda name, rank: ALPHA / rank, whole=None):
    reference = Reference(model)
    tensors = reference.tensors
    tensors.setdefault(f"{HEAD}.weight", tensors[f"{EMBEDDING}.weight"])
    tensors |= {f"{name}.weight": np.float64(value) for name, value in (whole or {}).items()}
    for name, (a, b) in pairs.items():
        change = scale(name, b.shape[-1]) * np.float64(b) @ a
        tensors[f"{name}.weight"] = tensors[f"{name}.weight"] + (
            change.T if name == EMBEDDING else change
        )
    return reference.logits(tokens)


def write_gguf_adapter(path, pairs, shape, keys=None, kind="f32"):
    tensors = {}
    for name, (a, b) in pairs.items():
        for half, values in {"a": a.T.copy() if name == EMBEDDING else a, "b": b}.items():
            packed = gguf.quantize(values, gguf.GGMLQuantizationType[kind.upper()])
            tensors[f"{name}.weight.lora_{half}"] = (packed, kind)
    usual = {"general.architecture": shape.architecture, "general.type": "adapter"}
    usual |= {"adapter.type": "lora", "adapter.lora.alpha": ALPHA}
    return write_gguf(path, usual | (keys or {}), tensors)


def peft_name(name):
    if name in (EMBEDDING, HEAD):
        return "base_model.model." + ("lm_head" if name == HEAD else "model.embed_tokens")
    _, layer, part = name.split(".")
    return f"base_model.model.model.layers.{layer}.{LAYERS[part]}"


def write_peft(folder, pairs, tensors=None, **settings):
    """For a llama model with heads of 64. `tensors` add or, with None, remove."""
    weights = {}
    for name, (a, b) in pairs.items():
        if name.endswith(("attn_q", "attn_k")):
            b = b[np.arange(len(b)).reshape(-1, 64)[:, np.r_[0:64:2, 1:64:2]].ravel()]
        form = "{}.lora_embedding_{}" if name == EMBEDDING else "{}.lora_{}.weight"
        weights |= {form.format(peft_name(name), "A"): a, form.format(peft_name(name), "B"): b}
    folder.mkdir()
    kept = {name: value for name, value in (weights | (tensors or {})).items() if value is not None}
    save_file(kept, folder / "adapter_model.safetensors")
    usual = {"peft_type": "LORA", "r": 4, "lora_alpha": ALPHA}
    (folder / "adapter_config.json").write_text(json.dumps(usual | settings))
    return folder

"""The GGUF files that llama.cpp takes with `--lora`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import brazen.core as mx
from brazen.lm.adapters.lora import HEAD, Adapter, LoRA, bare_path, layers_of, tied_embedding
from brazen.lm.architectures.layouts import rotary_pairs
from brazen.lm.architectures.names import gguf_namer
from brazen.lm.architectures.table import find_architecture
from brazen.lm.metadata import ANY, Metadata, typed

# llama.cpp keeps their matrices whole, and reorders at most the rows of queries and keys.
MODEL_TYPES = (
    *("gemma2", "gemma3_text", "granite", "llama", "olmo2", "phi3", "qwen2", "qwen3", "qwen3_moe"),
    "smollm3",
)
SYNONYMS = {"mistral": "llama", "gemma3": "gemma3_text"}
EMBEDDING = "token_embd"
_DESCRIPTIVE_KEYS = {"lora.task_name": ANY, "lora.prompt_prefix": ANY}


class _Names:
    """The layers of a model as llama.cpp has them."""

    def __init__(self, model: Any) -> None:
        model_type = SYNONYMS.get(model.model_type, model.model_type)
        if model_type not in MODEL_TYPES:
            raise ValueError(
                f"GGUF adapters are not supported for {model.model_type}, only for "
                f"{', '.join(sorted((*MODEL_TYPES, *SYNONYMS)))}"
            )
        row = find_architecture("model_type", model_type)
        self.architecture, self._pairs_neighbours = row.gguf_name, rotary_pairs in row.layouts
        self._modules, name_of = dict(model.named_modules()), gguf_namer(row)
        matrices = (path for path, layer in layers_of(model).items() if layer.weight.ndim > 1)
        # Inside a multimodal model too, the tables know a layer by its path in a plain one.
        bare = {path: bare_path(path) for path in matrices}
        self.paths = {name_of(b if b == HEAD else f"model.{b}"): path for path, b in bare.items()}

    def reordered(self, path: str, up: mx.array, to_file: bool) -> mx.array:
        """`up`, with each head's rows moved between the model's pairing and llama.cpp's."""
        parent, _, leaf = path.rpartition(".")
        if leaf not in ("q_proj", "k_proj"):
            return up
        attention = self._modules[parent]
        to_neighbours = self._pairs_neighbours
        if to_neighbours == getattr(attention.rope, "traditional", False):
            return up
        heads = attention.n_heads if leaf == "q_proj" else attention.n_kv_heads
        if (rows := up.shape[0]) != attention[leaf].weight.shape[0]:
            raise ValueError(f"{path} has {rows} rows, and not {attention[leaf].weight.shape[0]}")
        within_head = (2, -1) if to_neighbours == to_file else (-1, 2)
        return up.reshape(heads, *within_head, up.shape[1]).swapaxes(1, 2).reshape(up.shape)


def is_adapter(path: Path) -> bool:
    _, keys = mx.load(path, format="gguf", return_metadata=True, packed=True)
    return Metadata(keys).text("general.type", "") == "adapter"


def _floats(tensor: mx.array, kind: str) -> mx.array:
    if mx.issubdtype(tensor.dtype, mx.floating):
        return tensor
    layout = mx.quantization_format(kind)
    if not layout["raw_blocks"]:
        raise ValueError(f"its tensors cannot have the type {kind}")
    scales = mx.zeros((*tensor.shape[:-2], 0, tensor.shape[-1] // layout["block_bytes"]))
    return mx.dequantize(tensor, scales, mode=kind, dtype=mx.float32)


def read(file: Path, model: Any) -> Adapter:
    """The adapter in `file`, by the paths of `model`."""
    tensors, values = mx.load(file, format="gguf", return_metadata=True, packed=True)
    metadata, names = Metadata(values), _Names(model)
    if (architecture := metadata.text("general.architecture")) != names.architecture:
        raise ValueError(f"it is for a {architecture} model, and this is {names.architecture}")
    keys = metadata.section("adapter")
    if (kind := keys.text("type")) != "lora":
        raise ValueError(f"adapter.type is {kind!r}, and only lora is supported")
    alpha = keys.number("lora.alpha", 0)
    keys.refuse_unread(_DESCRIPTIVE_KEYS)

    pairs: dict[str, dict[str, mx.array]] = defaultdict(dict)
    for name, tensor_type in mx.gguf_tensor_types(str(file)).items():
        module, _, half = name.rpartition(".weight.")
        if half not in ("lora_a", "lora_b") or module not in names.paths:
            raise ValueError(f"{name} has no place in the model")
        pairs[module][half] = _floats(tensors[name], tensor_type)
    layers = {}
    for module, pair in pairs.items():
        if len(pair) < 2:
            raise ValueError(f"{module} has only {next(iter(pair))}")
        path = names.paths[module]
        down = pair["lora_a"].T if module == EMBEDDING else pair["lora_a"]
        rank = LoRA(down, pair["lora_b"], 1).rank
        up = names.reordered(path, pair["lora_b"], to_file=False)
        layers[path] = LoRA(down, up, alpha / rank or 1.0)
    return Adapter(layers)


def write(adapter: Adapter, file: Path, model: Any, _base: str) -> None:
    """The format has one alpha, so any other scale is multiplied in."""
    names, tied = _Names(model), tied_embedding(model)
    modules = {path: module for module, path in names.paths.items() if module}
    first = next(iter(adapter.layers.values()))
    alpha, tensors = abs(first.scale) * first.rank or 1.0, {}
    for path, lora in adapter.layers.items():
        if lora.magnitude is not None:
            raise ValueError("llama.cpp has no DoRA")
        if tied and path in (tied, HEAD):
            raise ValueError("llama.cpp cannot adapt an embedding that is also the output layer")
        if path not in modules:
            raise ValueError(f"llama.cpp's name for {path} is not known")
        down = lora.down.T if modules[path] == EMBEDDING else lora.down
        up = lora.up.astype(mx.float32) * (lora.scale * lora.rank / alpha)
        tensors[f"{modules[path]}.weight.lora_a"] = down.astype(mx.float32)
        tensors[f"{modules[path]}.weight.lora_b"] = names.reordered(path, up, to_file=True)
    keys = {
        "general.architecture": names.architecture,
        "general.type": "adapter",
        "adapter.type": "lora",
        "adapter.lora.alpha": float(alpha),
    }
    mx.save_gguf(str(file), tensors, typed(keys))

"""GGUF models with random weights, made from random blocks so that nothing has to be encoded.

They are written by the `gguf` package, so they owe nothing to the code that they measure or test.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

# For each type: the spread of a block of random bytes whose scale is 1, and its float16 fields as
# {byte offset: multiple of the scale}. The multiples centre the values on zero.
BLOCKS = {
    "q4_0": (4.6, {0: 1}),
    "q4_1": (4.6, {0: 1, 2: -7.5}),
    "q5_0": (9.2, {0: 1}),
    "q5_1": (9.2, {0: 1, 2: -15.5}),
    "q8_0": (74, {0: 1}),
    "q2_k": (14, {80: 1, 82: 1.5}),
    "q3_k": (43, {108: 1}),
    "q4_k": (258, {0: 1, 2: 7.5}),
    "q5_k": (527, {0: 1, 2: 15.5}),
    "q6_k": (1370, {208: 1}),
    "iq4_nl": (68, {0: 1}),
    "iq4_xs": (1260, {0: 1}),
}
# The same for the types that Brazen has no encoder for.
SMALL_BLOCKS = {
    "iq1_s": (7.3, {0: 1}),
    "iq1_m": (7.3, {}),
    "iq2_xxs": (54, {0: 1}),
    "iq2_xs": (54, {0: 1}),
    "iq2_s": (54, {0: 1}),
    "iq3_xxs": (150, {0: 1}),
    "iq3_s": (145, {0: 1}),
    "tq1_0": (0.82, {52: 1}),
    "tq2_0": (1.22, {64: 1}),
}


@dataclass(frozen=True)
class Shape:
    """A transformer's dimensions. The defaults are Llama-3.2-1B's."""

    architecture: str = "llama"
    layers: int = 16
    width: int = 2048
    hidden: int = 8192
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 64
    vocabulary: int = 128256
    context: int = 131072
    rope_base: float = 500000.0
    tied: bool = True
    experts: int = 0
    experts_used: int = 0

    def tensors(self) -> dict[str, tuple[int, ...]]:
        """Each tensor's GGUF name and its shape, rows last."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        stack, suffix = ((self.experts,), "_exps") if self.experts else ((), "")
        layer = {
            "attn_norm.weight": (self.width,),
            "attn_q.weight": (queries, self.width),
            "attn_k.weight": (keys, self.width),
            "attn_v.weight": (keys, self.width),
            "attn_output.weight": (self.width, queries),
            "ffn_norm.weight": (self.width,),
            f"ffn_gate{suffix}.weight": (*stack, self.hidden, self.width),
            f"ffn_up{suffix}.weight": (*stack, self.hidden, self.width),
            f"ffn_down{suffix}.weight": (*stack, self.width, self.hidden),
        }
        if self.experts:
            layer["ffn_gate_inp.weight"] = (self.experts, self.width)
        if self.architecture == "qwen2":
            layer |= {"attn_q.bias": (queries,), "attn_k.bias": (keys,), "attn_v.bias": (keys,)}
        if self.architecture.startswith("qwen3"):
            layer |= {f"attn_{part}_norm.weight": (self.head_size,) for part in "qk"}
        heads = ["token_embd.weight"] + ([] if self.tied else ["output.weight"])
        return {
            **dict.fromkeys(heads, (self.vocabulary, self.width)),
            **{f"blk.{n}.{name}": size for n in range(self.layers) for name, size in layer.items()},
            "output_norm.weight": (self.width,),
        }

    def metadata(self) -> dict[str, Any]:
        """The GGUF keys that state these dimensions."""
        values = {
            "block_count": self.layers,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.hidden,
            "vocab_size": self.vocabulary,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": self.rope_base,
        }
        if self.experts:
            values["expert_count"] = self.experts
            values["expert_used_count"] = self.experts_used
            values["expert_feed_forward_length"] = self.hidden
        return {f"{self.architecture}.{key}": value for key, value in values.items()}


def random_bytes(rng: np.random.Generator, count: int) -> np.ndarray:
    """`count` random bytes, several times faster than `rng.bytes`."""
    return rng.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count]


def random_matrix(rng: np.random.Generator, shape: tuple[int, ...], kind: str) -> np.ndarray:
    """Rows of type `kind` that keep a vector's magnitude: floats, or raw blocks as uint8."""
    spread = shape[-1] ** -0.5
    if kind in ("f32", "f16"):
        return (spread * rng.standard_normal(shape, np.float32)).astype(f"float{kind[1:]}")
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind.upper()]]
    count = int(np.prod(shape)) // block_size
    blocks = random_bytes(rng, count * block_bytes).reshape(count, block_bytes)
    unit_spread, fields = (BLOCKS | SMALL_BLOCKS)[kind]
    # Scales of either sign cancel the offset of codes whose range is not symmetric.
    signs = random_bytes(rng, count) & 1
    for offset, multiple in fields.items():
        value = multiple * spread / unit_spread
        blocks.view(np.float16)[:, offset // 2] = np.float16([value, -value])[signs]
    if kind == "iq1_m":  # Its scale is the top four bits of each of its last four 16-bit words.
        pieces = np.float16(spread / unit_spread).view(np.uint16) << np.uint16([12, 8, 4, 0])
        blocks.view(np.uint16)[:, -4:] = blocks.view(np.uint16)[:, -4:] & 0x0FFF | pieces & 0xF000
    return blocks.reshape(*shape[:-1], -1)


def write_gguf(
    path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, tuple[np.ndarray, str]]
) -> Path:
    """Write `tensors`, each an array and its type's name, under Python-valued `metadata`."""
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, metadata["general.architecture"])
    for key, value in metadata.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[kind.upper()])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial.rename(path)


def random_model(
    shape: Shape, type_of: Callable[[str], str]
) -> tuple[dict[str, Any], dict[str, tuple[np.ndarray, str]]]:
    """The metadata and tensors of a model with no tokenizer. `type_of` gives a matrix's type."""
    rng = np.random.default_rng(0)
    tensors = {}
    for name, size in shape.tensors().items():
        if len(size) == 1:
            centre = 0 if name.endswith(".bias") else 1
            tensors[name] = (rng.uniform(centre - 0.5, centre + 0.5, size).astype("f4"), "f32")
        else:
            kind = "f32" if "ffn_gate_inp" in name else type_of(name)
            tensors[name] = (random_matrix(rng, size, kind), kind)
    general = {"general.architecture": shape.architecture, "tokenizer.ggml.model": "none"}
    return general | shape.metadata(), tensors

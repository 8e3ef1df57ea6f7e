"""Tensors that GGUF arranges otherwise than mlx-lm's classes do.

A layout is given a tensor's name within its layer, and turns the tensor one way or the other. It
moves whole rows, so the tensor may be packed, or be the scales of one that is.
"""

from collections.abc import Callable

import brazen.core as mx
from brazen.lm.architectures.keys import Config

Layout = Callable[[str, mx.array, Config, bool], mx.array]
# The exception: `tiled_heads` moves this matrix's columns.
WITH_MOVED_COLUMNS = "ssm_out.weight"


def _regrouped(rows: mx.array, outer: int, inner: int, unit: int, is_forward: bool) -> mx.array:
    """Transpose each table of `outer` by `inner` runs of `unit` rows, or undo that."""
    table = (outer, inner) if is_forward else (inner, outer)
    split = rows.reshape(rows.shape[0] // (outer * inner * unit), *table, unit, *rows.shape[1:])
    return split.swapaxes(1, 2).reshape(rows.shape)


def rotary_pairs(name: str, tensor: mx.array, config: Config, to_file: bool) -> mx.array:
    """llama.cpp's RoPE turns neighbouring rows together, not rows half a head apart."""
    if not name.startswith(("attn_q.", "attn_k.")):
        return tensor
    return _regrouped(tensor, 2, config["head_dim"] // 2, 1, to_file)


def shifted_norms(name: str, tensor: mx.array, config: Config, to_file: bool) -> mx.array:
    """Gemma's norms multiply by one more than their weight, and GGUF holds that sum."""
    if not name.endswith("norm.weight"):
        return tensor
    return tensor.astype(mx.float32) + (1 if to_file else -1)


def decay_rates(name: str, tensor: mx.array, config: Config, to_file: bool) -> mx.array:
    """GGUF holds the negative rates of a recurrent layer, and mlx-lm their logarithms."""
    if name != "ssm_a":
        return tensor
    tensor = tensor.astype(mx.float32)
    return -mx.exp(tensor) if to_file else mx.log(mx.maximum(-tensor, 2.0**-126))


def mamba_shapes(name: str, tensor: mx.array, config: Config, to_file: bool) -> mx.array:
    """GGUF gives these vectors a row for each head, or for each group of heads."""
    if name in ("ssm_a", "ssm_d", "ssm_norm.weight") and to_file:
        return tensor.reshape(config["n_groups"] if name == "ssm_norm.weight" else tensor.size, -1)
    return tensor


def tiled_heads(name: str, tensor: mx.array, config: Config, to_file: bool) -> mx.array:
    """In Qwen3.5, GGUF has each key head's first value head, then each one's second, and so on."""
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    module = name.partition(".")[0]

    def tiled(rows: mx.array) -> mx.array:
        return _regrouped(rows, key_heads, heads // key_heads, rows.shape[0] // heads, to_file)

    if heads == key_heads:
        return tensor
    if module in ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"):
        return tiled(tensor)
    if module in ("attn_qkv", "ssm_conv1d"):
        start = 2 * key_heads * config["linear_key_head_dim"]
        return mx.concatenate([tensor[:start], tiled(tensor[start:])])
    if module == "ssm_out":
        return mx.contiguous(tiled(tensor.T).T)
    return tensor


def cuts_blocks(layouts: tuple[Layout, ...], name: str, block: int, config: Config) -> bool:
    """Whether the layouts move the tensor's columns in runs that are not whole blocks."""
    return (
        tiled_heads in layouts
        and name == WITH_MOVED_COLUMNS
        and config["linear_num_key_heads"] != config["linear_num_value_heads"]
        and config["linear_value_head_dim"] % block != 0
    )


# A tensor that a file may have in place of several, with their rows one after the other.
JOINED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}
# Qwen3-Next's hold the rows of one key head after those of another.
JOINED_BY_HEAD = {"ssm_ba": ("ssm_beta", "ssm_alpha"), "ssm_in": ("attn_qkv", "attn_gate")}


def split_rows(module: str, tensor: mx.array, heights: list[int], config: Config) -> list[mx.array]:
    """The pieces of a joined tensor, which have these heights."""
    if module in JOINED:
        ends = [sum(heights[:count]) for count in range(1, len(heights))]
        return [mx.contiguous(piece) for piece in mx.split(tensor, ends, axis=row_axis(tensor))]
    heads, size = config["linear_num_key_heads"], config["linear_key_head_dim"]
    ends = [size, 2 * size] * (module == "ssm_in") + [heights[0] // heads]
    by_head = mx.split(tensor.reshape(heads, -1, *tensor.shape[1:]), ends, axis=1)
    *first, last = (piece.flatten(0, 1) for piece in by_head)
    return [mx.concatenate(first), mx.contiguous(last)]


def row_axis(tensor: mx.array) -> int:
    """The axis of a layer's outputs, in its bias, its matrix or its stack of matrices."""
    return max(tensor.ndim - 2, 0)

"""Phi-3-small's block-sparse attention, with each query's mask taken from its own position."""

from typing import Any

import brazen.core as mx


def attention(
    _: Any, layer: Any, queries: mx.array, keys: mx.array, values: mx.array, scale: float, mask: Any
) -> mx.array:
    length = keys.shape[2]
    key_places = mx.arange(length)
    query_places = key_places[length - queries.shape[2] :, None]
    key_blocks = key_places // layer.blocksparse_block_size
    distance = query_places // layer.blocksparse_block_size - key_blocks
    # Each head also sees every so many of the blocks that are far back, starting at its own.
    heads = mx.arange(1, queries.shape[1] + 1)[:, None, None]
    is_column = (key_blocks + heads) % layer.blocksparse_vert_stride == 0
    is_seen = (key_places <= query_places) & (
        (distance < layer.blocksparse_num_local_blocks) | is_column
    )
    if isinstance(mask, mx.array):
        is_seen = is_seen & mask
    return mx.fast.scaled_dot_product_attention(queries, keys, values, scale=scale, mask=is_seen)

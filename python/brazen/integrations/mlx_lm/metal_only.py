"""What mlx-lm has only for Metal, in ordinary ops: BitNet's product, and Muse Spark's layers.

Values are rounded to the activations' dtype where those kernels round them, but for partial sums.
"""

from typing import Any

import brazen.core as mx

# With more rows, repacking the weights costs less than the products with zeros.
PACKED_ROWS = 8
TERNARY_GROUP = 128
# Multiplying by this gathers the low two bits of a word's four bytes in its top byte.
GATHER_PAIRS = 1 << 24 | 1 << 18 | 1 << 12 | 1 << 6


def _times_ternary(rows: mx.array, codes: mx.array) -> mx.array:
    ones = mx.ones((codes.shape[0], rows.shape[1] // TERNARY_GROUP), rows.dtype)
    words = codes.view(mx.uint32)
    return mx.quantized_matmul(rows, words, ones, -ones, group_size=TERNARY_GROUP, bits=2)


def ternary_matmul(_: Any, layer: Any, x: mx.array, packed_weights: mx.array) -> mx.array:
    """Byte (r, k) has the weights of input k for four outputs, a quarter of the outputs apart."""
    quarter, inputs = packed_weights.shape
    # A sum may be too large for float16 until it is scaled.
    rows = x.reshape(-1, inputs).astype(mx.float32 if x.dtype == mx.float16 else x.dtype)
    shifts = mx.arange(0, 8, 2, dtype=mx.uint8)[:, None, None]
    if rows.shape[0] <= PACKED_ROWS and 4 * inputs % TERNARY_GROUP == 0:
        # The bytes are a 2-bit affine matrix with four columns for each input, one for each
        # quarter. So a row becomes four, each of which is zero but for its quarter's columns.
        is_own = mx.arange(4)[:, None, None] == mx.arange(4)
        spread = mx.where(is_own, rows[:, None, :, None], 0).reshape(-1, 4 * inputs)
        y = _times_ternary(spread, packed_weights)
    elif inputs % TERNARY_GROUP == 0:
        pairs = packed_weights.view(mx.uint32) >> shifts & 0x03030303
        codes = (pairs * GATHER_PAIRS >> 24).astype(mx.uint8)
        y = _times_ternary(rows, codes.reshape(4 * quarter, -1))
    else:
        y = rows @ ((packed_weights >> shifts & 3).astype(rows.dtype) - 1).reshape(-1, inputs).T
    scale = layer.weight_scale.astype(mx.float32)
    y = y / scale if layer.invert_weight_scales else y * scale
    return y.astype(x.dtype).reshape(*x.shape[:-1], 4 * quarter)


def _normalized(x: mx.array, eps: float) -> mx.array:
    return mx.fast.rms_norm(x, None, eps)


def qk_norm(
    _: Any,
    qkvg: mx.array,
    *,
    n_heads: int,
    n_kv_heads: int,
    head_dim: int,
    eps: float,
    query_scale: float,
) -> list[mx.array]:
    heads = _normalized(mx.unflatten(qkvg, -1, (-1, head_dim))[..., : n_heads + n_kv_heads, :], eps)
    queries, keys = mx.split(heads, [n_heads], axis=-2)
    return [(queries.astype(mx.float32) * query_scale).astype(qkvg.dtype), keys]


def qk_norm_rope(
    _: Any, qkvg: mx.array, *, rope_base: float, offset: int | mx.array, **sizes: Any
) -> list[mx.array]:
    def turned(heads: mx.array) -> mx.array:
        by_head, size = heads.swapaxes(-2, -3), heads.shape[-1]
        settings: dict[str, Any] = {"traditional": True, "base": rope_base, "scale": 1.0}
        return mx.fast.rope(by_head, size, offset=offset, **settings).swapaxes(-2, -3)

    return [turned(heads) for heads in qk_norm(None, qkvg, **sizes)]


def rms_norm_sigmoid_gate(_: Any, x: mx.array, gate: mx.array, *, eps: float) -> mx.array:
    heads = _normalized(x.swapaxes(1, 2).astype(mx.float32), eps).reshape(gate.shape)
    return (heads * mx.sigmoid(gate.astype(mx.float32))).astype(x.dtype)


def expert_routing(
    _: Any,
    logits: mx.array,
    expert_bias: mx.array,
    *,
    top_k: int,
    multiplier: float,
    score_eps: float,
    route_scale: float,
) -> list[mx.array]:
    """The bias only chooses. The best expert is first, and of equal ones the earliest."""
    scores = mx.sigmoid(logits.astype(mx.float32) * multiplier)
    chosen = mx.stop_gradient(mx.argsort(-(scores + expert_bias), axis=-1)[..., :top_k])
    weights = mx.take_along_axis(scores, chosen, axis=-1)
    return [chosen, weights / (weights.sum(-1, keepdims=True) + score_eps) * route_scale]


def post_expert_norm_combine(
    _: Any, experts: mx.array, weights: mx.array, *, norm_weight: mx.array, eps: float
) -> mx.array:
    each = _normalized(experts.astype(mx.float32) * norm_weight, eps)
    return (each * weights.astype(experts.dtype)[..., None]).sum(-2).astype(experts.dtype)


def pre_norm(_: Any, stream: mx.array, norm: Any, *, dtype: mx.Dtype) -> mx.array:
    return mx.fast.rms_norm(stream.astype(mx.float32), norm.weight, norm.eps).astype(dtype)


def norm_add_norm(
    _: Any,
    branch: mx.array,
    stream: mx.array,
    *,
    alpha: mx.array,
    beta: mx.array,
    post_weight: mx.array | None,
    post_eps: float,
    next_norm: Any,
) -> tuple[mx.array, mx.array | None]:
    scaled = branch if post_weight is None else branch * post_weight.astype(branch.dtype)
    added = _normalized(scaled, post_eps).astype(mx.float32)
    total = alpha * stream.astype(mx.float32) + beta * added
    return total, None if next_norm is None else pre_norm(_, total, next_norm, dtype=branch.dtype)

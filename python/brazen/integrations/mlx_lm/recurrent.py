"""Recurrent layers and their convolutions, each as one op. They leave out a batch's padding."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import brazen.core as mx
from brazen import nn
from brazen.integrations.mlx_lm.padding import Original, last_steps, lengths_in, unpadded
from brazen.nn.layers.distributed import sum_gradients

# Qwen's layers add this to the squared length of each query and key.
QWEN_NORM_EPS = 1e-6


def _slot(cache: Any, index: int) -> mx.array | None:
    return None if cache is None else cache[index]


def _convolve(conv: Any, x: mx.array, cache: Any, index: int, mask: mx.array | None) -> mx.array:
    """SiLU of a depthwise layer whose earlier inputs are `cache[index]`."""
    y, state = mx.fast.causal_conv1d(
        x, conv.weight, conv.get("bias"), _slot(cache, index), mask, lengths_in(cache), silu=True
    )
    if cache is not None:
        cache[index] = state
    return y


# The gated delta rule.


def gated_delta_update(
    original: Original,
    q: mx.array,
    k: mx.array,
    v: mx.array,
    a: mx.array,
    b: mx.array,
    A_log: mx.array,
    dt_bias: mx.array,
    state: mx.array | None = None,
    mask: mx.array | None = None,
    *,
    use_kernel: bool = True,
    lower_bound: float | None = None,
    allow_neg_eigval: bool = False,
) -> tuple[mx.array, mx.array]:
    rates: dict[str, Any] = {"log_rate": A_log, "step_bias": dt_bias}
    if lower_bound is not None:
        logits = (a.astype(mx.float32) + dt_bias) * mx.exp(A_log.astype(mx.float32))
        a, rates = mx.exp(mx.sigmoid(logits) * lower_bound), {}
    if allow_neg_eigval:
        b = 2 * mx.sigmoid(b.astype(mx.float32))
    y, state = mx.fast.linear_recurrence(
        q, k, v, a, b, state, mask, rule="delta", beta_is_logit=not allow_neg_eigval, **rates
    )
    return y, state


def _qwen_layer(
    layer: Any, qkv: mx.array, z: mx.array, a: mx.array, b: mx.array, mask: Any, cache: Any
) -> mx.array:
    """All that follows the first projections."""
    batch, steps, _ = qkv.shape
    mixed = _convolve(layer.conv1d, qkv, cache, 0, mask)
    q, k, v = mx.split(mixed, (layer.key_dim, 2 * layer.key_dim), -1)
    keys = (batch, steps, layer.num_k_heads, layer.head_k_dim)
    values = (batch, steps, layer.num_v_heads, layer.head_v_dim)
    y, state = mx.fast.linear_recurrence(
        q.reshape(keys),
        k.reshape(keys),
        v.reshape(values),
        a,
        b,
        _slot(cache, 1),
        mask,
        rule="delta",
        log_rate=layer.A_log,
        step_bias=layer.dt_bias,
        beta_is_logit=True,
        norm_eps=QWEN_NORM_EPS,
        scale=layer.head_k_dim**-0.5,
    )
    if cache is not None:
        cache[1] = state
        cache.advance(steps)
    return layer.out_proj(layer.norm(y, z.reshape(values)).flatten(2))


def qwen3_5_layer(
    original: Original, self: Any, inputs: mx.array, mask: Any = None, cache: Any = None
) -> mx.array:
    group = self.sharding_group
    x = inputs if group is None else sum_gradients(group)(inputs)
    projections = (self.in_proj_qkv, self.in_proj_z, self.in_proj_a, self.in_proj_b)
    qkv, z, a, b = (project(x) for project in projections)
    y = _qwen_layer(self, qkv, z, a, b, mask, cache)
    return y if group is None else mx.distributed.all_sum(y, group=group)


def qwen3_next_layer(
    original: Original, self: Any, inputs: mx.array, mask: Any = None, cache: Any = None
) -> mx.array:
    *parts, z, b, a = self.fix_query_key_value_ordering(
        self.in_proj_qkvz(inputs), self.in_proj_ba(inputs)
    )
    qkv = mx.concatenate([part.flatten(2) for part in parts], -1)
    return _qwen_layer(self, qkv, z, a, b, mask, cache)


def kimi_conv(
    original: Original, self: Any, x: mx.array, state: Any, mask: Any, lengths: Any
) -> tuple[mx.array, mx.array]:
    y, state = mx.fast.causal_conv1d(x, self.conv.weight, None, state, mask, lengths, silu=True)
    return y, state


def bailing_conv(
    original: Original, self: Any, x: mx.array, conv: Any, cache: Any, cache_index: int, mask: Any
) -> mx.array:
    return _convolve(conv, x, cache, cache_index, mask)


def olmo_conv(
    original: Original,
    self: Any,
    x: mx.array,
    conv: Any,
    conv_state: Any,
    cache_slot: Any,
    slot_idx: int,
) -> mx.array:
    return _convolve(conv, x, cache_slot, slot_idx, None)


# Mamba-2 and Mamba.


def ssm_update(
    original: Original,
    hidden_states: mx.array,
    A_log: mx.array,
    B: mx.array,
    C: mx.array,
    D: mx.array,
    dt: mx.array,
    dt_bias: mx.array,
    state: mx.array | None = None,
    time_step_limit: tuple[float, float] = (0.001, 100.0),
    mask: mx.array | None = None,
    lengths: mx.array | None = None,
) -> tuple[mx.array, mx.array]:
    if lengths is not None:
        within = unpadded(lengths, hidden_states.shape[1])
        mask = within if mask is None else mx.logical_and(mask, within)
    y, state = mx.fast.linear_recurrence(
        C,
        B,
        hidden_states,
        dt,
        state=state,
        mask=mask,
        log_rate=A_log,
        step_bias=dt_bias,
        step_limits=time_step_limit,
        skip=D,
    )
    return y, state


def mamba2_conv(
    original: Original, self: Any, conv_input: mx.array, cache: Any, mask: Any
) -> mx.array:
    return _convolve(self.conv1d, conv_input, cache, 0, mask)


class _GroupedNorm(nn.Module):
    """Mamba-2's gated norm, in which each group of heads has its own mean square."""

    def __init__(self, whole: Any, groups: int) -> None:
        super().__init__()
        self.weight, self.eps, self.groups = whole.weight, whole.eps, groups

    def __call__(self, x: mx.array, gate: mx.array) -> mx.array:
        gated = mx.unflatten(nn.silu(gate) * x, -1, (self.groups, -1))
        return mx.fast.rms_norm(gated, None, self.eps).flatten(-2) * self.weight


def make_mamba2_layer(original: Original, self: Any, *arguments: Any, **named: Any) -> None:
    original(self, *arguments, **named)
    if self.n_groups > 1:
        self.norm = _GroupedNorm(self.norm, self.n_groups)


def _mamba_layer(
    layer: Any, x: mx.array, cache: Any, norms: Sequence[Callable[[mx.array], mx.array]]
) -> mx.array:
    """`norms` are those of the step size, b and c."""
    x, gate = mx.split(layer.in_proj(x), 2, -1)
    x = _convolve(layer.conv1d, x, cache, 0, None)
    rank = layer.time_step_rank
    parts = mx.split(layer.x_proj(x), (rank, rank + layer.ssm_state_size), -1)
    step, b, c = (norm(part) for norm, part in zip(norms, parts, strict=True))
    step = nn.softplus(layer.dt_proj(step))
    if (lengths := lengths_in(cache)) is not None:
        step = mx.where(unpadded(lengths, x.shape[1])[..., None], step, 0)
        cache.advance(x.shape[1])
    rate = -mx.exp(layer.A_log.astype(mx.float32))
    y, state = mx.fast.selective_scan(x, step, b, c, rate, layer.D, _slot(cache, 1))
    if cache is not None:
        cache[1] = state
    return layer.out_proj(nn.silu(gate) * y)


def mamba_layer(original: Original, self: Any, x: mx.array, cache: Any) -> mx.array:
    def norm(part: mx.array) -> mx.array:
        return mx.fast.rms_norm(part, None, self.args.mixer_rms_eps) if self.use_bcdt_rms else part

    return _mamba_layer(self, x, cache, [norm] * 3)


def jamba_layer(original: Original, self: Any, x: mx.array, cache: Any) -> mx.array:
    return _mamba_layer(self, x, cache, (self.dt_layernorm, self.b_layernorm, self.c_layernorm))


# RWKV-7.


class _Carried(NamedTuple):
    """Passes through the layer, which hands its state to `wkv7` unread."""

    state: mx.array | None
    mask: mx.array | None
    decay: mx.array


def rwkv7_time_mixing(original: Original, self: Any, x: mx.array, v_first: Any, cache: Any) -> Any:
    """The original's decay has x's dtype. In bfloat16, any above 0.998 would be 1."""
    last, lengths = _slot(cache, 0), lengths_in(cache)
    logits = self.w_lora(x + (self.token_shift(x, last) - x) * self.x_w).astype(mx.float32)
    decay = mx.exp(-math.exp(-0.5) * mx.sigmoid(logits))
    mask = None if lengths is None else unpadded(lengths, x.shape[1])
    slots: list[Any] = [last, _Carried(_slot(cache, 1), mask, decay)]
    result = original(self, x, v_first, slots)
    if cache is not None:
        cache[0] = slots[0] if lengths is None else last_steps(last, x, lengths)
        cache[1] = slots[1]
    return result


def wkv7(
    original: Original,
    self: Any,
    r: mx.array,
    w: mx.array,
    k: mx.array,
    v: mx.array,
    a: mx.array,
    b: mx.array,
    state: mx.array | _Carried | None,
) -> tuple[mx.array, mx.array]:
    state, mask, decay = state if isinstance(state, _Carried) else (state, None, w)
    y, state = mx.fast.linear_recurrence(
        r, k, v, decay.reshape(w.shape), None, state, mask, rule="low_rank", a=a, b=b
    )
    return y.astype(r.dtype), state

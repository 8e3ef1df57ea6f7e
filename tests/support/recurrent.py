"""The recurrent layers in float64, a step at a time."""

import numpy as np


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def linear_recurrence(
    q, k, v, gate, beta=None, state=None, mask=None, *, rule="linear", a=None, b=None,
    log_rate=None, step_bias=None, step_limits=(0, np.inf), beta_is_logit=False, skip=None,
    norm_eps=None, scale=1.0,
):  # fmt: skip
    batch, steps, heads, width = v.shape
    if norm_eps is not None:
        q, k = (x / np.sqrt((x * x).sum(-1, keepdims=True) + norm_eps) for x in (q, k))
    q, k, a, b = (x if x is None else x.repeat(heads // x.shape[2], 2) for x in (q, k, a, b))
    gate = gate if gate.ndim == 4 else gate[..., None]
    if beta_is_logit:
        beta = sigmoid(beta)
    if log_rate is not None:
        biased = gate if step_bias is None else gate + step_bias.reshape(heads, -1)
        size = np.clip(np.logaddexp(biased, 0), *step_limits)
        gate = np.exp(-np.exp(log_rate)[:, None] * size)
        beta = size[..., 0] if beta is None else beta
    state = np.zeros((batch, heads, width, k.shape[3])) + (0 if state is None else state)
    out = np.zeros(v.shape)
    for i, t in np.ndindex(batch, steps):
        if mask is not None and not mask[i, t]:
            continue
        new = state[i] * gate[i, t, :, None, :]
        write = v[i, t] - np.einsum("hvk,hk->hv", new, k[i, t]) if rule == "delta" else v[i, t]
        write = write if beta is None else write * beta[i, t, :, None]
        new += write[:, :, None] * k[i, t, :, None, :]
        if rule == "low_rank":
            new += np.einsum("hvk,hk->hv", state[i], a[i, t])[:, :, None] * b[i, t, :, None, :]
        state[i] = new
        out[i, t] = scale * np.einsum("hvk,hk->hv", new, q[i, t])
        if skip is not None:
            out[i, t] += skip[:, None] * v[i, t]
    return out, state


def selective_scan(x, step, b, c, rate, skip, state=None):
    state = np.zeros((x.shape[0], *rate.shape)) + (0 if state is None else state)
    out = skip * x
    for t in range(x.shape[1]):
        size = step[:, t, :, None]
        state = state * np.exp(size * rate) + size * x[:, t, :, None] * b[:, t, None, :]
        out[:, t] += np.einsum("bcn,bn->bc", state, c[:, t])
    return out, state


def causal_conv1d(x, weight, bias=None, state=None, mask=None, lengths=None, *, silu=False):
    batch, steps, channels = x.shape
    taps = weight.shape[1]
    past = np.zeros((batch, taps - 1, channels)) if state is None else state
    inputs = np.concatenate([past, x if mask is None else np.where(mask[..., None], x, 0)], 1)
    out = sum(inputs[:, j : j + steps] * weight[:, j, 0] for j in range(taps))
    out = out if bias is None else out + bias
    ends = np.full(batch, steps) if lengths is None else np.clip(lengths, 0, steps)
    kept = inputs[np.arange(batch)[:, None], ends[:, None] + np.arange(taps - 1)]
    return out * sigmoid(out) if silu else out, kept

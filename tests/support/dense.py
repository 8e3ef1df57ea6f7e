"""NumPy references for the dense products and the fused ops, and ways to feed and check them."""

import numpy as np

import brazen.core as mx
from support import recurrent

# Half a unit in the last place, relative to the value.
ROUNDING = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}
ROUNDING["complex64"] = ROUNDING["float32"]
KERNEL_DTYPES = ("float32", "float16", "bfloat16")
LAYOUTS = ("dense", "transposed", "sliced", "reversed", "spaced")


def name_of(dtype):
    return str(dtype).rsplit(".", 1)[1]


def exact(a):
    """The values of an array, as float64 or complex128."""
    if a.dtype == mx.complex64:
        return np.array(a).astype(np.complex128)
    return np.array(a.astype(mx.float64))


def normal(rng, shape, dtype="float32", layout="dense"):
    """Random values whose last two axes lie in memory as `layout` says, with NaN in any gaps."""
    values = rng.standard_normal(shape)
    if dtype == "complex64":
        values = values + 1j * rng.standard_normal(shape)
    dtype = getattr(mx, dtype)
    if layout == "dense":
        return mx.array(values, dtype)
    if layout == "transposed":
        return mx.array(values.swapaxes(-1, -2).copy(), dtype).swapaxes(-1, -2)
    if layout == "reversed":
        return mx.array(values[..., ::-1, :].copy(), dtype)[..., ::-1, :]
    rows, columns = shape[-2:]
    outside, inside = {
        "sliced": ((rows + 2, columns + 5), np.s_[..., 1:-1, 3:-2]),
        "spaced": ((2 * rows, 2 * columns), np.s_[..., ::2, ::2]),
    }[layout]
    padded = np.full((*shape[:-2], *outside), np.nan, values.dtype)
    padded[inside] = values
    return mx.array(padded, dtype)[inside]


def assert_rounded_once(actual, expected, magnitude=None, slack=0.0):
    """Checks a result that was computed in at least float32, and then rounded to its dtype.

    `magnitude` is the size of the terms that were summed, by default that of the largest result.
    Errors in long sums add up like a random walk, which 16 roundings cover at the tests' lengths.
    `slack` is any further error that the caller has a reason for.
    """
    assert actual.shape == expected.shape
    name = name_of(actual.dtype)
    if magnitude is None:
        magnitude = max(1.0, np.abs(expected).max(initial=0))
    working = ROUNDING["float64" if name == "float64" else "float32"]
    subnormal = 2.0**-25 if name == "float16" else 0
    bound = ROUNDING[name] * np.abs(expected) + 16 * working * magnitude + subnormal + slack
    error = np.abs(exact(actual) - expected)
    assert (error <= bound).all(), f"Off by {np.max(error - bound)} more than rounding explains"


def evaluate(m, expression):
    """A case for the wheel's harness. `R(*shape)` makes small whole numbers, and `A` an array."""

    def ramp(*shape, dtype="float32"):
        values = m.np.arange(m.np.prod(shape, dtype=int)).reshape(shape) % 7 - 2
        return m.mx.array(values).astype(getattr(m.mx, dtype))

    return eval(expression, {"mx": m.mx, "R": ramp, "A": m.mx.array})


def gather_mm(a, b, lhs, rhs):
    return a.reshape(-1, *a.shape[-2:])[lhs] @ b.reshape(-1, *b.shape[-2:])[rhs]


def segmented_mm(a, b, segments):
    products = [a[:, begin:end] @ b[begin:end] for begin, end in segments.reshape(-1, 2)]
    return np.reshape(products, (*segments.shape[:-1], a.shape[0], b.shape[1]))


def block_masked_mm(a, b, block, out=None, lhs=None, rhs=None):
    def scaled(matrix, mask):
        if mask is None:
            return matrix
        rows, columns = matrix.shape[-2:]
        blocks = (*np.shape(mask)[:-2], -(-rows // block), -(-columns // block))
        mask = np.broadcast_to(mask, blocks).repeat(block, -2).repeat(block, -1)
        return matrix * mask[..., :rows, :columns]

    return scaled(scaled(a, lhs) @ scaled(b, rhs), out)


def rms_norm(x, weight=1.0, eps=1e-5):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), weight, eps) + bias


def rope(x, dims, traditional=False, base=10000.0, scale=1.0, offset=0, freqs=None):
    periods = base ** (np.arange(0, dims, 2) / dims) if freqs is None else freqs
    offset = np.reshape(offset, (-1, *[1] * (x.ndim - 1)))
    turns = np.exp(1j * (offset + np.arange(x.shape[-2])[:, None]) * scale / periods)
    first, second = np.s_[..., : dims // 2], np.s_[..., dims // 2 : dims]
    if traditional:
        first, second = np.s_[..., 0:dims:2], np.s_[..., 1:dims:2]
    turned = (x[first] + 1j * x[second]) * turns
    result = x.copy()
    result[first], result[second] = turned.real, turned.imag
    return result


def attention_weights(q, k, scale, mask=None, sinks=None, window_size=-1, softcap=0.0):
    group = q.shape[1] // k.shape[1]
    scores = scale * q @ k.repeat(group, 1).swapaxes(-1, -2)
    if softcap > 0:
        scores = softcap * np.tanh(scores / softcap)
    queries, keys = scores.shape[-2:]
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    if isinstance(mask, str):
        mask = behind >= 0
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if window_size > 0:
        scores = np.where(np.abs(behind) < window_size, scores, -np.inf)
    sinks = -np.inf if sinks is None else sinks[:, None, None]
    largest = np.maximum(scores.max(-1, keepdims=True, initial=-1e300), sinks)
    weights = np.exp(scores - largest)
    total = weights.sum(-1, keepdims=True) + np.exp(sinks - largest)
    return weights / np.where(total == 0, 1, total)


def attention(q, k, v, *options, **named):
    return attention_weights(q, k, *options, **named) @ v.repeat(q.shape[1] // k.shape[1], 1)


def cross_entropy(logits, targets):
    picked = np.take_along_axis(logits, targets[..., None], -1)[..., 0]
    return np.logaddexp.reduce(logits, -1) - picked


def gated_delta(*inputs):
    return recurrent.linear_recurrence(*inputs, rule="delta")

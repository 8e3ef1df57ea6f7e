"""Parts of transformers, each written once for Brazen and for float64 NumPy."""

import collections
import functools
from dataclasses import dataclass

import numpy as np

import brazen.core as mx
from quant.reference import NAMED, random_packed, to_array, to_numpy

EXPERTS = 11


@dataclass(frozen=True)
class Size:
    tokens: tuple = (1, 1)
    width: int = 256
    rows: int = 40
    format: str = "affine4g64"
    dtype: str = "bfloat16"
    chosen: int = 3


class Ours:
    """Makes random inputs by name. Every value that an op gives passes through `seen`."""

    m = mx

    def __init__(self, size, seen=lambda value: None, inputs=None):
        self.size, self.seen = size, seen
        self.inputs = {} if inputs is None else inputs

    def __call__(self, value):
        self.seen(value)
        return value

    def input(self, name, make):
        if name not in self.inputs:
            self.inputs[name] = made = make(np.random.default_rng(list(name.encode())))
            parts = getattr(made, "parts", [made])
            parts[:] = [part + 0 for part in parts]  # To be on the GPU.
            mx.eval(parts)
            self.inputs[name] = made if hasattr(made, "parts") else parts[0]
        return self.inputs[name]

    def array(self, name, *shape, dtype=None, scale=1):
        dtype = dtype or self.size.dtype
        return self.input(name, lambda rng: to_array(rng.standard_normal(shape) * scale, dtype))

    def rows(self, name, *shape, **options):
        return self.array(name, *self.size.tokens, *shape, **options)

    def x(self):
        return self.rows("x", self.size.width, scale=self.size.width**-0.5)

    def weight(self, name, *rows, width=None, format=None):
        shape, format = (*rows, width or self.size.width), NAMED[format or self.size.format]
        return self.input(name, lambda rng: random_packed(rng, format, shape, self.size.dtype))

    def linear(self, x, name, rows=None, **options):
        return self(self.weight(name, rows or self.size.rows, **options).matmul(x))

    def experts(self, x, name, chosen, rows):
        weight = self.weight(name, EXPERTS, rows, width=x.shape[-1])
        return self(weight.gather(x, rhs=chosen))

    def norm(self, x, centered=False):
        gain, shift = self.norm_rows(x.shape[-1], centered)
        if centered:
            return self(mx.fast.layer_norm(x, gain, shift, 1e-4))
        return self(mx.fast.rms_norm(x, gain, 1e-4))

    def norm_rows(self, length, centered):
        names = ("layer's gain" if centered else "gain", "shift")
        return [self.array(name, length, scale=length**-0.5) for name in names]

    def route(self):
        order = self.m.argsort(self.rows("logits", EXPERTS, dtype="float32"), axis=-1)
        return order[..., -self.size.chosen :]

    def sigmoid(self, x):
        return self(mx.sigmoid(x))

    def narrow(self, x):
        return self(x.astype(getattr(mx, self.size.dtype)))


class Exact(Ours):
    m = np

    def array(self, *arguments, **options):
        return to_numpy(super().array(*arguments, **options))

    def linear(self, x, name, rows=None, **options):
        return x @ self.weight(name, rows or self.size.rows, **options).operand(True)

    def experts(self, x, name, chosen, rows):
        return x @ self.weight(name, EXPERTS, rows, width=x.shape[-1]).operand(True)[chosen]

    def norm(self, x, centered=False):
        gain, shift = self.norm_rows(x.shape[-1], centered)
        x = x - centered * x.mean(-1, keepdims=True)
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-4) * gain + centered * shift

    def sigmoid(self, x):
        return 0.5 + 0.5 * np.tanh(x / 2)

    def narrow(self, x):
        return x


def qkv(o):
    x = o.norm(o.x())
    return [o.linear(x, "q"), o.linear(x, "k", 17), o.linear(x, "v", 1)]


def biased_qkv(o):
    x = o.norm(o.x(), centered=True)
    q, k, v = (
        o.linear(x, name, rows) for name, rows in zip("qkv", (o.size.rows, 8, 8), strict=True)
    )
    return [o(q + o.array("bq", o.size.rows)), k, o(o(v + o.array("bv", 8)) * 0.5)]


def residual(o):
    return [o(o.rows("skip", o.size.rows) + o.linear(o.x(), "out"))]


def swiglu(o, gate, up):
    return o(o(gate * o.sigmoid(gate)) * up)


def clamped_swiglu(o, gate, up):
    gate, up = o(o.m.minimum(gate, 0.5)), o(o.m.minimum(o(o.m.maximum(up, -0.5)), 0.5))
    return o(o(up + 1) * o(gate * o.sigmoid(o(1.75 * gate))))


def gated(o):
    x = o.norm(o.x())
    return [swiglu(o, o.linear(x, "gate"), o.linear(x, "up"))]


def post_norm(o):
    """As between Gemma's blocks."""
    stream = o(o.rows("stream", o.size.width, scale=0.1) + o.norm(o.x(), centered=True))
    return [o.linear(o.norm(stream), "out"), o(stream * 2)]


def mixed_formats(o):
    x = o.norm(o.x())
    return [o.linear(x, "q"), o.linear(x, "k", 8), o.linear(x, "v", 8, format="q6_k")]


def adapted(o):
    x, rank = o.x(), 19
    a = o.array("a", o.size.width, rank, dtype="float32")
    b = o.array("b", rank, o.size.rows, dtype="float32", scale=0.2)
    return [o(o.linear(x, "out") + o.narrow(o(2 * o(o(x @ a) @ b))))]


def mixture(o, activation=swiglu, has_biases=False):
    def layer(x, name, rows):
        y = o.experts(x, name, chosen, rows)
        if not has_biases:
            return y
        return o(y + o(o.m.expand_dims(o(o.array("b" + name, EXPERTS, rows)[chosen]), -2)))

    chosen, x = o.route(), o.m.expand_dims(o.x(), (-3, -2))
    hidden = activation(o, layer(x, "gate", 256), layer(x, "up", 256))
    each = o(layer(hidden, "down", o.size.rows).squeeze(-2))
    shares = o.rows("shares", 2 * o.size.chosen, 1)[..., : o.size.chosen, :]
    return [o(o.rows("skip", o.size.rows) + o(o(each * shares).sum(axis=-2)))]


def wide_sum(o):
    """As in DeepSeek's models, with float32 shares and an expert that every token takes."""
    x, shares = o.x(), o.rows("shares", o.size.chosen, 1, dtype="float32")
    each = o.experts(o.m.expand_dims(x, (-3, -2)), "down", o.route(), o.size.rows).squeeze(-2)
    return [o(o.narrow(o(o(each * shares).sum(axis=-2))) + o.linear(x, "shared"))]


biased_mixture = functools.partial(mixture, activation=clamped_swiglu, has_biases=True)

LAYERS = {
    "qkv": qkv,
    "biased_qkv": biased_qkv,
    "residual": residual,
    "gated": gated,
    "post_norm": post_norm,
    "mixed_formats": mixed_formats,
    "adapted": adapted,
    "mixture": mixture,
    "biased_mixture": biased_mixture,
    "wide_sum": wide_sum,
}


def steps_of(trace):
    """For each evaluation in a timeline, how often each kind of span came, and its launches."""
    found = []
    for span in sorted((event for event in trace if event["ph"] == "X"), key=lambda s: s["ts"]):
        if span["name"] == "plan":
            found.append(collections.Counter())
        if found:
            is_launch = span["name"] == "launch"
            found[-1][span["name"]] += int(span["args"]["detail"].split()[0]) if is_launch else 1
    return found

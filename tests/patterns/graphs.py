"""Random graphs of the ops that rewrites look for, with random values held and dropped."""

import functools
import random

import numpy as np

import brazen.core as mx

WIDTH, HEADS, EXPERTS, CAPACITY = 128, 2, 6, 8
STEPS = 4


@functools.cache
def constant(number, shape, dtype):
    values = mx.array(np.random.default_rng(number).normal(size=shape), mx.float32).astype(dtype)
    mx.eval(values)
    return values


@functools.cache
def packed(number, shape, dtype):
    parts = mx.quantize(constant(number, shape, dtype) * WIDTH**-0.5, 32, 4)
    mx.eval(parts)
    return parts


class Graph:
    """Each layer takes values of one shape, (batch, length, WIDTH), and adds another."""

    def __init__(self, seed, x, caches, position):
        self.random, self.dtype = random.Random(seed), x.dtype
        self.rows, self.held = [x], []
        self.caches, self.position = caches, position
        self.share_held = self.random.choice([0, 0, 0.05, 0.3])
        layers = [self.linear, self.gated, self.pair, self.norm, self.reduced, self.attention]
        layers += [self.experts]
        for _ in range(self.random.randint(2, 6)):
            self.rows.append(self.see(self.random.choice(layers)()))

    def see(self, value):
        if self.random.random() < self.share_held:
            self.held.append(value)
        return value

    def maybe(self, probability=0.5):
        return self.random.random() < probability

    def pick(self):
        return self.rows[-1] if self.maybe(0.6) else self.random.choice(self.rows)

    def constant(self, *shape):
        return constant(self.random.randrange(3), shape, self.dtype)

    def unary(self, x):
        forms = [mx.tanh, mx.sigmoid, mx.negative, lambda a: a * 0.75, lambda a: a, lambda a: a]
        return self.see(self.random.choice(forms)(x))

    def norm(self, x=None):
        x = self.pick() if x is None else x
        gain = self.constant(x.shape[-1]) if self.maybe(0.8) else None
        if self.maybe(0.3):
            return self.see(mx.fast.layer_norm(x, gain, self.constant(x.shape[-1]), 1e-2))
        return self.see(mx.fast.rms_norm(x, gain, 1e-2))

    def source(self):
        return self.norm() if self.maybe() else self.pick()

    def linear(self, x=None):
        x = self.source() if x is None else x
        weights = packed(self.random.randrange(4), (WIDTH, WIDTH), self.dtype)
        y = self.see(mx.quantized_matmul(x, *weights, self.maybe(0.9), 32, 4))
        if self.maybe(0.2):
            y = self.see(y + self.constant(WIDTH))
        return self.see(self.pick() + y) if self.maybe(0.3) else y

    def gated(self):
        x = self.source()
        return self.unary(self.linear(x)) * self.linear(x if self.maybe(0.8) else self.pick())

    def pair(self):
        return self.unary(self.pick()) - self.unary(self.pick())

    def reduced(self):
        x, axis = self.unary(self.pick()), self.random.choice([-1, -1, 0, 1, (1, 2), None])
        reduce = self.random.choice([mx.mean, mx.max, mx.var, mx.logsumexp])
        total = self.unary(self.see(reduce(x, axis, keepdims=True)))
        return self.random.choice([x, self.pick()]) - total

    def heads(self, x, is_turned):
        x = self.see(x.reshape(*x.shape[:2], HEADS, -1))
        x = self.see((self.norm(x) if self.maybe(0.3) else x).transpose(0, 2, 1, 3))
        if not is_turned:
            return x
        dims, traditional = self.random.choice([16, WIDTH // HEADS]), self.maybe()
        rope = {"traditional": traditional, "base": 100.0, "scale": 1.0, "offset": self.position}
        return self.see(mx.fast.rope(self.unary(x) if self.maybe(0.2) else x, dims, **rope))

    def cached(self, index, rows):
        end = self.position + rows.shape[2]
        self.caches[index] = cache = mx.array(self.caches[index])  # A handle, and no copy.
        cache[..., self.position : end, :] = rows
        return self.see(cache[..., :end, :])

    def attention(self):
        x = self.source()
        q, k, v = (self.heads(self.linear(x), is_turned) for is_turned in (True, True, False))
        if self.maybe(0.7):
            k, v = self.cached(0, k), self.cached(1, v)
        if self.maybe():
            out = mx.fast.scaled_dot_product_attention(q, k, v, scale=0.05, mask="causal")
        else:
            scores = self.see(self.see(q * 0.05) @ k.swapaxes(-1, -2))
            if self.maybe():
                scores = self.see(mx.tanh(scores / 3) * 3)
            if self.maybe():
                scores = self.see(mx.where(mx.arange(k.shape[2]) != 1, scores, -1e4))
            out = self.see(mx.softmax(scores, -1, precise=True)) @ v
        return self.see(self.see(out).transpose(0, 2, 1, 3)).reshape(x.shape)

    def experts(self):
        x = self.source()
        # No rounding can change which experts these choose.
        logits = constant(self.position, (*x.shape[:2], EXPERTS), mx.float32)
        gates = self.see(mx.softmax(logits, -1))
        chosen = self.see(mx.argpartition(gates, -2, -1)[..., -2:])
        shares = self.see(mx.take_along_axis(gates, chosen, -1))
        if self.maybe():
            shares = self.see(shares / shares.sum(-1, keepdims=True))

        def product(rows):
            weights = packed(self.random.randrange(2), (EXPERTS, WIDTH, WIDTH), self.dtype)
            return self.see(mx.gather_qmm(rows, *weights, None, chosen, True, 32, 4))

        rows = self.see(mx.expand_dims(x, (-2, -3)))
        y = product(self.see(self.unary(product(rows)) * product(rows))).squeeze(-2)
        y = self.see(self.see(y * shares[..., None].astype(self.dtype)).sum(-2))
        return y + self.pick() if self.maybe() else y


def results(seed, dtype):
    """Every value that some steps of one graph keep. The later steps repeat a schedule."""
    choices = random.Random(seed)
    batch, length = choices.choice([(1, 1), (1, 1), (2, 1), (1, 3), (3, 2)])
    mode = choices.choice(["eager", "eager", "compiled", "gradient"])
    shape = (batch, HEADS, CAPACITY, WIDTH // HEADS)
    caches, kept = [constant(index, shape, dtype) + 0 for index in range(2)], []
    for position in range(STEPS):

        def step(x, caches, position=position):
            graph = Graph(seed, x, caches, position)
            return graph.rows[-1], graph.held, graph.caches

        def loss(x, caches):
            last, *others = step(x, caches)
            return mx.tanh(last.astype(mx.float32)).sum(), *others

        x = constant(position, (batch, length, WIDTH), dtype) + 0
        if mode == "gradient":
            (_, held, caches), last = mx.value_and_grad(loss)(x, caches)
        else:
            last, held, caches = (mx.compile(step) if mode == "compiled" else step)(x, caches)
        del x
        mx.eval(last, held if choices.random() < 0.5 else [])
        kept += [last, *held]
    return [np.array(value.astype(mx.float32)) for value in kept + caches]

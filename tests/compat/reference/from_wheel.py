"""The reference's random numbers and tables, from calls that the wheel gets right."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from compat.reference.arrays import (
    BOOL,
    DTYPES,
    FLOAT32,
    UINT32,
    Array,
    kind,
    level,
    promote,
    require,
)
from support.mlx_wheel import Raised, on_wheel

FLOAT64 = DTYPES["float64"]


def ask(expression, *arguments):
    """The expression names its arguments x[0], x[1] and so on."""
    source = f"def case(m, *x):\n mx = m.mx\n return {expression}"
    result = on_wheel(source, *arguments)
    if isinstance(result, Raised):
        raise AttributeError(f"The wheel cannot say: {result}")
    return result.data


@cache
def draw(name, seed, *arguments):
    return ask(f"mx.random.{name}(*x, key=mx.random.key({seed}))", *arguments)


@cache
def packed(seed, shape, **options):
    """In the place of the codes, the weights that they stand for."""
    weights = np.random.default_rng(seed).integers(-12, 13, shape).astype(np.float32) / 4
    call = "mx.dequantize(*mx.quantize(mx.array(x[0]), **x[1]), **x[1]).astype(mx.float32)"
    return Array(ask(call, weights, options), FLOAT32), None, None


@cache
def hadamard_matrix(order):
    return ask("mx.hadamard_transform(mx.eye(x[0]))", order) if order > 1 else np.eye(order)


def uniform(shape, dtype, key):
    require(kind(dtype) == "f", "The dtype must be a float.")
    if dtype != FLOAT64:
        call = f"mx.random.uniform(shape=x[0], dtype=mx.{dtype}, key=mx.random.key({key}))"
        return Array(ask(call, shape), dtype)
    # A key splits into pairs of random words. The top 53 bits of each pair are the fraction.
    pairs = ask(f"mx.random.split(mx.random.key({key}), x[0])", int(np.prod(shape)))
    return Array((pairs.view(np.uint64) >> 11).reshape(shape) / 2.0**53, dtype)


def gumbel(shape, dtype, key):
    require(kind(dtype) == "f", "The dtype must be a float.")
    return Array(-np.log(-np.log(uniform(shape, promote(dtype, FLOAT32), key).values)), dtype)


def randint(low, high, shape, dtype, key):
    require(level(dtype) <= 1, "The dtype must be an integer or bool.")
    fits = np.array_equal(Array([low, high - 1], dtype).values, [low, high - 1])
    require(fits, "The dtype lacks some of these integers.")
    return Array(draw("randint", key, low, high, shape), dtype)


def bernoulli(p, key):
    require(kind(p.dtype) == "f", "The probability must be a float.")
    return Array(draw("uniform", key, 0, 1, p.shape) < p.values, BOOL)


def categorical(logits, axis, key):
    """The wheel is right once the largest logit is 0."""
    require(logits.values.swapaxes(axis, axis).shape[axis], "There is nothing to draw.")
    call = f"mx.random.categorical(mx.array(x[0]), {axis}, key=mx.random.key({key}))"
    scores = logits.values.real.astype(np.float32)
    top = np.nan_to_num(scores.max(axis, keepdims=True), posinf=0, neginf=0)
    return Array(ask(call, scores - top), UINT32)


def permutation(a, axis, key):
    return Array(a.values.take(draw("permutation", key, a.shape[axis]), axis), a.dtype)


# A key is its seed.
RANDOM = SimpleNamespace(
    key=int,
    **{f.__name__: f for f in (uniform, gumbel, randint, bernoulli, categorical, permutation)},
)

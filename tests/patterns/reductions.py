"""Graphs with reductions, in which each op's result passes through `s`."""

import numpy as np

import brazen.core as mx


def highest(s, x, k):
    return s(mx.stop_gradient(s(s(mx.argpartition(x, -k, -1))[..., -k:])))


def highest_by_negating(s, x, k):
    return s(mx.stop_gradient(s(s(mx.argpartition(s(-x), k - 1, -1))[..., :k])))


def renormalized(s, weights):
    return s(weights / s(weights.sum(-1, keepdims=True)))


def qwen(s, x, k):
    gates = s(mx.softmax(x, -1))
    indices = highest(s, gates, k)
    return indices, renormalized(s, s(mx.take_along_axis(gates, indices, -1)))


def gpt_oss(s, x, k):
    indices = highest(s, x, k)
    return indices, s(mx.softmax(s(mx.take_along_axis(x, indices, -1)), -1))


def mixtral(s, x, k):
    indices = highest_by_negating(s, x, k)
    return indices, s(mx.softmax(s(mx.take_along_axis(x, indices, -1)), -1))


def deepseek_v2(s, x, k):
    gates = s(mx.softmax(x, -1))
    indices = highest_by_negating(s, gates, k)
    return indices, s(s(mx.take_along_axis(gates, indices, -1)) * 2.5)


def deepseek_v3(s, x, k):
    gates = s(mx.sigmoid(s(x.astype(mx.float32))))
    bias = mx.array(np.arange(x.shape[-1]) % 3 / 8, mx.float32)
    indices = highest_by_negating(s, s(gates + bias), k)
    return indices, s(renormalized(s, s(mx.take_along_axis(gates, indices, -1))) * 2.5)


def llama4(s, x, k):
    indices = highest_by_negating(s, x, 1)
    return indices, s(mx.sigmoid(s(mx.take_along_axis(x, indices, -1))))


def by_argsort(s, x, k):
    indices = s(s(mx.argsort(s(-x), -1))[..., :k])
    return indices, s(mx.take_along_axis(x, indices, -1))


ROUTERS = [qwen, gpt_oss, mixtral, deepseek_v2, deepseek_v3, llama4, by_argsort]


def gated_norm(s, x, y):
    gated = s(s(x * s(mx.sigmoid(y))).astype(mx.float32))
    scale = s(mx.rsqrt(s(s(s(mx.square(gated)).mean(-1, keepdims=True)) + 1e-6)))
    return (s(s(gated * scale).astype(x.dtype)),)


def log_softmax(s, x, y):
    shifted = s(x - s(mx.stop_gradient(s(x.max(-1, keepdims=True)))))
    return (s(s(shifted - s(mx.logsumexp(shifted, -1, keepdims=True))) + y),)


def soft_cap(s, x, y):
    return (s(mx.softmax(s(s(s(mx.tanh(s(x / 2))) * 2) + y), -1)),)


def cosine(s, x, y):
    lengths = s(s(s(x * x).sum(-1)) * s(s(s(x * 0) + s(y * y)).sum(-1)))
    return (s(s(s(x * y).sum(-1)) / s(mx.sqrt(lengths))),)


def variance(s, x, y):
    return (s(mx.var(s(x + y), -1, keepdims=True)),)


ROW_PROGRAMS = [gated_norm, log_softmax, soft_cap, cosine, variance]


def one_at_a_time(graph, *arguments):
    def evaluate(a):
        mx.eval(a)
        return a

    return graph(evaluate, *arguments)


def together(graph, *arguments):
    results = graph(lambda a: a, *arguments)
    mx.eval(results)
    return results


def holding_each(graph, *arguments):
    """For each value of the graph: the results with it, fused and then unfused."""
    values = []
    expected = graph(lambda a: (mx.eval(a), values.append(a), a)[-1], *arguments)
    for index, value in enumerate(values):
        held = []
        results = graph(lambda a, held=held: (held.append(a), a)[-1], *arguments)
        held = held[index]
        mx.eval(results)
        yield (*results, held), (*expected, value)

"""Whatever the pattern makes of a graph, its values are those of its ops one at a time."""

import contextlib

import numpy as np
import pytest

import brazen.core as mx
from cuda.fused.layers import EXPERTS, Ours, Size
from cuda.test_quantized_matmul import VARIABLE

WIDTH = 64


def random_graph(seed, o):
    """Lengths are 1 or 2, so that values broadcast against each other in ways that no model has."""
    random = np.random.default_rng(seed)
    chosen, values = o.route(), [o.x()]

    def pick(reach=3):
        return values[-1 - random.integers(min(reach, len(values)))]

    def name():
        return f"w{random.integers(3)}"

    def operand():
        shape = pick(1).shape
        lengths = [length if random.random() < 0.6 else 1 for length in shape]
        return o.array(str(lengths), *lengths)

    def experts(x):
        rows = x if x.ndim == 4 else o(mx.expand_dims(x, (-3, -2)))
        return [o.experts(rows, "e" + name(), chosen, WIDTH) for _ in range(random.integers(1, 3))]

    ops = [
        lambda: [o.linear(x, name()) for x in [pick()] * random.integers(1, 4)],
        lambda: experts(pick()),
        lambda: [o.norm(pick(1))],
        lambda: [o.linear(o.norm(o(o.norm(pick(1)) + pick())), name())],
        lambda: [o(pick(1) + pick(6))],
        lambda: [o(pick(1) * pick(2))],
        lambda: [o(pick() - operand())],
        lambda: [o(mx.maximum(pick(), -0.5))],
        lambda: [o(pick(1).squeeze(-2))],
        lambda: [o((o(pick(1).squeeze(-2)) * 0.5).sum(-2, keepdims=bool(random.integers(2))))],
        lambda: [o(pick(1).sum(-2))],
        lambda: [o(pick(1) + mx.expand_dims(o.array("b", EXPERTS, WIDTH)[chosen], -2))],
        lambda: [o(pick(1) + o.array("u", *o.size.tokens, 3) @ o.array("v", 3, WIDTH))],
    ]
    while len(values) < 12:
        with contextlib.suppress(ValueError, IndexError):  # The shapes do not fit.
            values += ops[random.integers(len(ops) if len(values) > 1 else 3)]()
    return [value for value in values[1:-1] if random.random() < 0.2] + values[-1:]


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 4)) for seed in range(120)]
)
def test_a_random_graph(monkeypatch, seed):
    # A gemm leaves the stages to kernels that are quick to compile.
    monkeypatch.setenv(VARIABLE, "auto" if seed % 8 == 7 else "simt_gemm")
    size = Size((1 + seed % 2,), WIDTH, WIDTH, dtype="float32", chosen=1 + seed // 2 % 2)
    inputs = {}
    apart = random_graph(seed, Ours(size, mx.eval, inputs))
    fused = random_graph(seed, Ours(size, inputs=inputs))
    mx.eval(fused)
    for actual, expected in zip(fused, apart, strict=True):
        bound = 1e-5 * mx.abs(expected).max().item()
        np.testing.assert_allclose(actual, expected, atol=bound, strict=True)

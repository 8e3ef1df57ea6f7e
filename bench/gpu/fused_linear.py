"""Fused linear steps and experts, beside the same ops in launches of their own."""

import functools
from collections.abc import Callable

import timing
from quantized_matmul import K, N, activations, copies

import brazen.core as mx
from brazen import nn

Weights = list[mx.array]
# No pattern looks through a view, so one between two ops keeps them apart.
Between = Callable[[mx.array], mx.array]

# Of Qwen3-30B-A3B.
EXPERTS, CHOSEN, WIDTH, EXPERT_ROWS = 128, 8, 2048, 768


def linear(between: Between, x: mx.array, weights: Weights) -> mx.array:
    return between(mx.quantized_matmul(between(x), *weights))


def projections(between: Between, x: mx.array, gain: mx.array, *each: Weights) -> list[mx.array]:
    x = mx.fast.rms_norm(x, gain, 1e-5)
    return [linear(between, x, weights) for weights in each]


def mlp(
    between: Between, x: mx.array, gain: mx.array, gate: Weights, up: Weights, down: Weights
) -> mx.array:
    gates, values = projections(between, x, gain, gate, up)
    return x + linear(between, nn.silu(gates) * values, down)


def mixture(
    between: Between, x: mx.array, scores: mx.array, gate: Weights, up: Weights, down: Weights
) -> mx.array:
    chosen = mx.argpartition(scores, -CHOSEN)[:, -CHOSEN:]

    def experts(rows: mx.array, weights: Weights) -> mx.array:
        return between(mx.gather_qmm(between(rows), *weights, rhs_indices=chosen))

    rows = mx.expand_dims(x, (1, 2))
    each = experts(nn.silu(experts(rows, gate)) * experts(rows, up), down).squeeze(-2)
    return x + (each * scores[:, :CHOSEN, None]).sum(-2)


def compare(work: str, step: Callable[..., object], inputs: list[mx.array], sets: list) -> None:
    fused, apart = (
        timing.our_micros([functools.partial(step, between, *inputs, *each) for each in sets])
        for between in (lambda a: a, mx.stop_gradient)
    )
    timing.row(work, fused, "our separate launches", apart)


def weight_sets(*shapes: tuple[int, ...]) -> list:
    return list(zip(*map(copies, shapes), strict=False))


def main() -> None:
    timing.heading("fused linear steps")
    for tokens in timing.cases([1, 4, 16, 128]):
        inputs = [activations(tokens, K), activations(K)]
        qkv = weight_sets((K, K), (K // 4, K), (K // 4, K))
        compare(f"Llama-8B's norm and QKV, M={tokens}", projections, inputs, qkv)
        weights = weight_sets((N, K), (N, K), (K, N))
        compare(f"Llama-8B's norm, MLP and residual, M={tokens}", mlp, inputs, weights)
    inner, outer = (EXPERTS, EXPERT_ROWS, WIDTH), (EXPERTS, WIDTH, EXPERT_ROWS)
    for tokens in timing.cases([1, 2048]):
        inputs = [activations(tokens, WIDTH), activations(tokens, EXPERTS)]
        work = f"Qwen3-30B-A3B's experts, M={tokens}"
        compare(work, mixture, inputs, weight_sets(inner, inner, outer))

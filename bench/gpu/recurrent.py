"""The recurrent layers' kernels, at models' sizes.

Only bfloat16 takes the chunked form, so the same work in float16 times the sequential one. The
least length at which the first wins belongs in `kLeastChunkedSteps`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import timing

import brazen.core as mx

# As many sets of inputs as a model has such layers, or enough to pass the L2 cache.
ROTATED_BYTES, MOST_SETS = 200e6, 24
PROMPT = 2048

Inputs = dict[str, Any]
Layer = Callable[[int, int, mx.Dtype], Inputs]
Work = Callable[[Inputs], object]
normal = mx.random.normal


def recurrence(key_heads: int, key_width: int, heads: int, width: int, **options: Any) -> Layer:
    """An option that is a function of the inputs' `(B, T, H)` and dtype makes an array."""

    def make(batch: int, steps: int, dtype: mx.Dtype) -> Inputs:
        gates = (batch, steps, heads)
        inputs = {name: normal((batch, steps, key_heads, key_width), dtype) / 16 for name in "qk"}
        inputs |= {"v": normal((*gates, width), dtype), "gate": normal(gates, dtype)}
        inputs["state"] = normal((batch, heads, width, key_width))
        return inputs | {name: x(gates, dtype) if callable(x) else x for name, x in options.items()}

    return make


def by_head(gates: tuple[int, ...], dtype: mx.Dtype) -> mx.array:
    return normal(gates[2:], dtype)


def by_column(width: int) -> Callable[..., mx.array]:
    return lambda gates, dtype: mx.random.uniform(0, 1 / width, (*gates, width), dtype)


def mamba(batch: int, steps: int, dtype: mx.Dtype) -> Inputs:
    inputs = {name: mx.random.uniform(0, 1, (batch, steps, 5120), dtype) for name in ("x", "step")}
    inputs |= {name: normal((batch, steps, 16), dtype) for name in "bc"}
    inputs |= {"rate": -mx.exp(normal((5120, 16))), "skip": normal((5120,))}
    return inputs | {"state": normal((batch, 5120, 16))}


def convolution(batch: int, steps: int, dtype: mx.Dtype) -> Inputs:
    shapes = {"x": (batch, steps, 8192), "weight": (8192, 4, 1), "state": (batch, 3, 8192)}
    return {name: normal(shape, dtype) for name, shape in shapes.items()} | {"silu": True}


DELTA = {"rule": "delta", "beta": normal, "beta_is_logit": True, "log_rate": by_head}
CHUNKED = {
    "qwen3.5-9b": recurrence(16, 128, 32, 128, norm_eps=1e-6, **DELTA),
    "mamba2-370m": recurrence(1, 128, 32, 64, log_rate=by_head, skip=by_head),
}
OTHERS = {
    "kimi-linear": recurrence(32, 128, 32, 128, gate=by_column(128), **DELTA),
    "rwkv7-1.5b": recurrence(
        32, 64, 32, 64, rule="low_rank", **dict.fromkeys(("gate", "a", "b"), by_column(64))
    ),
    "mamba-2.8b": mamba,
    "qwen3.5-9b's convolution": convolution,
}


def forward(inputs: Inputs) -> list[mx.array]:
    if "weight" in inputs:
        return mx.fast.causal_conv1d(**inputs)
    return (mx.fast.selective_scan if "rate" in inputs else mx.fast.linear_recurrence)(**inputs)


def data_of(inputs: Inputs) -> dict[str, mx.array]:
    return {name: inputs[name] for name in ("v" if "v" in inputs else "x", "state")}


def backward(inputs: Inputs) -> list[mx.array]:
    """The results are shaped like the data, which therefore serve as their cotangents."""
    data = data_of(inputs)
    arrays = list(data.values())
    return mx.vjp(lambda *x: forward(inputs | dict(zip(data, x, strict=True))), arrays, arrays)[1]


def negate(inputs: Inputs) -> list[mx.array]:
    return [-x for x in data_of(inputs).values()]


def micros(work: Work, layer: Layer, batch: int, steps: int, dtype: mx.Dtype) -> list[float]:
    sets = [layer(batch, steps, dtype)]
    size = sum(x.nbytes for x in sets[0].values() if isinstance(x, mx.array))
    count = min(MOST_SETS, 1 + int(ROTATED_BYTES / size))
    sets += [layer(batch, steps, dtype) for _ in range(count - 1)]
    mx.eval([x for inputs in sets for x in inputs.values() if isinstance(x, mx.array)])
    return timing.our_micros([partial(work, inputs) for inputs in sets])


def main() -> None:
    timing.heading("recurrent layers, chunked beside sequential")
    prompts = [(forward, 1, steps) for steps in (32, 64, 128, 512, PROMPT)] + [(forward, 16, 64)]
    for model, layer in timing.cases(CHUNKED.items()):
        for work, *shape in [*prompts, (backward, 1, PROMPT)]:
            ours, theirs = (micros(work, layer, *shape, t) for t in (mx.bfloat16, mx.float16))
            name = f"{model}, {work.__name__}, {shape[0]} x {shape[1]}"
            timing.row(name, ours, "sequential", theirs)

    timing.heading("recurrent layers beside a pass over their values and state")
    for model, layer in timing.cases((CHUNKED | OTHERS).items()):
        long = [(forward, 1, PROMPT), (backward, 1, PROMPT)] if model in OTHERS else []
        for work, *shape in [(forward, 1, 1), (forward, 64, 1), *long]:
            ours, theirs = (micros(each, layer, *shape, mx.bfloat16) for each in (work, negate))
            timing.row(
                f"{model}, {work.__name__}, {shape[0]} x {shape[1]}", ours, "negation", theirs
            )


if __name__ == "__main__":
    main()

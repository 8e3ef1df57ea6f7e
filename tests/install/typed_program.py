"""A user's program. `mypy --strict` passes it only if it rejects each line that has an ignore."""

from functools import partial
from pathlib import Path
from typing import assert_type

import numpy as np

import brazen.core as mx
import brazen.nn as nn
import brazen.optimizers as optim
from brazen.utils import tree_flatten


class Network(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, width)
        self.norm = nn.RMSNorm(width)

    def __call__(self, x: mx.array) -> mx.array:
        return nn.silu(self.first(self.norm(x)))


@mx.compile
def scaled(x: mx.array, factor: float) -> mx.array:
    return factor * x


def arrays(folder: Path) -> None:
    x = mx.random.normal((4, 64), key=mx.random.key(0))
    assert_type(x.shape, tuple[int, ...])
    assert_type(x.dtype, mx.Dtype)
    assert_type(1 - 2.0 * x[1:, None, ...].sum(axis=(0, 1)) ** 2 > 0, mx.array)
    assert_type(x.astype(mx.float16).reshape(2, -1).T @ mx.ones([2, 3]), mx.array)
    assert_type(mx.add(np.ones(64), x) + np.float32(1), mx.array)
    assert_type(x.at[0].add(1), mx.array)
    assert_type([row for row in x], list[mx.array])
    assert_type(mx.nonzero(x), tuple[mx.array, ...])
    assert_type(mx.fft.rfft(x, stream=mx.cpu), mx.array)
    assert_type(mx.fast.rms_norm(x, None, 1e-5), mx.array)
    assert_type(mx.distributed.init().size(), int)
    assert_type(scaled(x, 2), mx.array)
    assert_type(mx.finfo(x.dtype).eps, float)
    x[0] += x[:, mx.newaxis].max().item() + len(memoryview(x)) + float(np.asarray(x).sum())

    w, scales, biases = mx.quantize(x, bits=4)
    assert_type(mx.quantized_matmul(x, w, scales, biases), mx.array)
    u, values, _ = mx.linalg.svd(x)
    mx.savez(folder / "factors.npz", u=u, values=values)
    mx.eval(mx.load(folder / "factors.npz")["u"] * 2, mx.atleast_2d(values).T)
    with mx.stream(mx.new_stream(mx.cpu)):
        assert mx.is_available(mx.cpu) and mx.device_info(mx.cpu)["threads"] > 0


def training() -> None:
    model = Network(8)
    optimizer = optim.AdamW(optim.cosine_decay(1e-3, 10))
    state = [model.state, optimizer.state]

    def loss_of(x: mx.array) -> mx.array:
        return nn.losses.mse_loss(model(x), x)

    @partial(mx.compile, inputs=state, outputs=state)
    def step(x: mx.array) -> None:
        _, gradients = nn.value_and_grad(model, loss_of)(x)
        optimizer.update(model, gradients)

    step(mx.ones((2, 8)))
    assert_type(model.eval().first(mx.ones(8)), mx.array)
    assert len(tree_flatten(model.parameters())) == 3


def mistakes(x: mx.array) -> None:
    mx.sin("x")  # type: ignore[arg-type]
    mx.sin([1, 2])  # type: ignore[arg-type]
    mx.sine(x)  # type: ignore[attr-defined]
    mx.matmul(x)  # type: ignore[call-arg]
    mx.sum(x, dim=0)  # type: ignore[call-arg]
    mx.zeros((2, 2), "float32")  # type: ignore[arg-type]
    mx.zeros((2.5, 2))  # type: ignore[arg-type]
    mx.fast.rms_norm(None, x, 1e-5)  # type: ignore[arg-type]
    mx.set_default_device("cpu")  # type: ignore[arg-type]
    x + "1"  # type: ignore[operator]
    x @ 2  # type: ignore[operator]
    x.shape = (1,)  # type: ignore[misc]
    scaled(x)  # type: ignore[call-arg]
    nn.Linear(4, "4")  # type: ignore[arg-type]
    nn.Linear(4, 4)([1, 2, 3, 4])  # type: ignore[arg-type]
    optim.Adam(lr=0.1)  # type: ignore[call-arg]


if __name__ == "__main__":
    arrays(Path.cwd())
    training()

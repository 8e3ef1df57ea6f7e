"""Optimizers and schedules against the wheel, and their half-precision and resuming behaviour."""

import numpy as np
import pytest

import brazen.core as mx
from brazen import nn
from brazen import optimizers as optim
from brazen.utils import tree_flatten, tree_map, tree_unflatten
from nn.expressions import assert_agrees, assert_both_refuse

OPTIMIZERS = [
    "SGD(0.1)",
    "SGD(0.1, 0.9, 0.01, 0.2)",
    "SGD(optim.cosine_decay(0.1, 5), 0.9, nesterov=True)",
    "RMSprop(0.1, 0.9, 0.01)",
    "Adagrad(0.1, 0.01)",
    "AdaDelta(0.1, 0.8, 0.01)",
    "Adam(0.1)",
    "Adam(0.1, (0.8, 0.9), 0.01, True)",
    "AdamW(0.1, weight_decay=0.1, bias_correction=True)",
    "Adamax(0.1, eps=0.01)",
    "Lion(0.1, weight_decay=0.1)",
    "Adafactor()",
    "Adafactor(warmup_init=True, clip_threshold=0.5)",
    "Adafactor(0.1, beta_1=0.9, weight_decay=0.1, scale_parameter=False, relative_step=False)",
    "Muon(0.1)",
    "Muon(0.1, 0.8, 0, False, 3)",
    "MultiOptimizer([optim.Adam(0.1), optim.SGD(0.2, 0.9)], [lambda path, g: g.ndim == 1])",
]

SCHEDULES = [
    "exponential_decay(0.1, 0.9)",
    "step_decay(0.1, 0.5, 3)",
    "cosine_decay(0.1, 6, 0.01)",
    "linear_schedule(0.1, 0, 6)",
    "join_schedules([optim.linear_schedule(0, 1, 3), optim.cosine_decay(1, 4)], [3])",
]

MISTAKES = [
    *["SGD(0.1, nesterov=True)", "RMSprop(0.1, -1)", "RMSprop(0.1, eps=0)", "Adagrad(0.1, 0)"],
    *["AdaDelta(0.1, -1)", "Adam(0.1, (1, 0.9))", "Adamax(0.1, eps=-1)", "Lion(0.1, (0.9, -1))"],
    *["MultiOptimizer([optim.SGD(0.1)], [None])", "clip_grad_norm({}, -1)"],
    *["step_decay(1, 1, 0)", "cosine_decay(1, 0)", "linear_schedule(1, 0, 0)"],
    *["join_schedules([], [])", "join_schedules([None], [1])"],
]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_and_state(optimizer):
    # Muon's iteration multiplies a rounding error in a small singular value by 3.4 at each step.
    assert_agrees(
        f"o = optim.{optimizer}; "
        "n = module(a=r(5, 3), b=[r(4), r(7, 2, 3), r(2, 3, 2), r(2, 2, 5, 2)]); "
        "[o.update(n, tree_map(lambda p: r(*p.shape), n.parameters())) for _ in range(3)]; "
        "n.parameters(), o.state",
        tolerance=1e-4 if "Muon" in optimizer else None,
    )


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_half_precision_stays_half_and_accurate(optimizer, dtype):
    # The zero and the tiny gradient divide by zero if the step is worked out in float16.
    gradients = {"w": mx.array([[0.0, 1e-4], [1.0, -300.0]], dtype), "b": mx.zeros(2, dtype)}
    parameters = tree_map(mx.ones_like, gradients)
    half, full = (eval(f"optim.{optimizer}", {"optim": optim}) for _ in range(2))
    actual = half.apply_gradients(gradients, parameters)
    expected = full.apply_gradients(
        *tree_map(lambda x: x.astype(mx.float32), [gradients, parameters])
    )
    for name in parameters:
        assert actual[name].dtype == dtype
        assert mx.array_equal(actual[name], expected[name].astype(dtype))
    assert {x.dtype for _, x in tree_flatten(half.state) if x.ndim} == {dtype}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resuming_from_a_saved_state(optimizer, tmp_path):
    first, second = (eval(f"optim.{optimizer}", {"optim": optim}) for _ in range(2))
    parameters = nn.Sequential(nn.ReLU(), nn.Linear(2, 3), nn.ReLU()).parameters()
    parameters = first.apply_gradients(parameters, parameters)
    file = str(tmp_path / "state.safetensors")
    mx.save_safetensors(file, tree_flatten(first.state, destination={}))
    second.state = tree_unflatten(mx.load(file))
    ends = [tree_flatten(o.apply_gradients(parameters, parameters)) for o in (first, second)]
    for (_, continued), (_, resumed) in zip(*ends, strict=True):
        np.testing.assert_array_equal(np.array(resumed), np.array(continued))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedule(schedule):
    assert_agrees(f"s = optim.{schedule}; [(s(i), s(mx.array(i, mx.uint64))) for i in range(9)]")


@pytest.mark.parametrize("clip", ["optim.clip_grad_norm", "nn.utils.clip_grad_norm_sharded"])
@pytest.mark.parametrize("limit", [0.5, 1e4])
def test_clipping(clip, limit):
    assert_agrees(f"{clip}({{'a': r(3), 'b': [300 * r(2, 2, dtype=mx.float16)]}}, {limit})")


@pytest.mark.parametrize("call", MISTAKES)
def test_mistake(call):
    assert_both_refuse(f"optim.{call}")


def test_compiled_training_step_lowers_the_loss():
    mx.random.seed(0)
    model, optimizer = nn.Linear(2, 1), optim.Adam(0.1)
    x = mx.random.normal((16, 2))
    loss_and_grad = nn.value_and_grad(model, lambda: nn.losses.mse_loss(model(x), x[:, :1] + 1))

    def step():
        loss, gradients = loss_and_grad()
        optimizer.update(model, gradients)
        return loss

    state = [model.state, optimizer.state]
    compiled = mx.compile(step, inputs=state, outputs=state)
    history = [compiled().item() for _ in range(60)]
    assert history[-1] < history[0] / 50
    assert optimizer.step.item() == 60

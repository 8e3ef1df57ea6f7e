"""Optimizers and schedules against the wheel, and their half-precision and resuming behaviour."""

from pathlib import Path

import numpy as np
import pytest

import brazen.core as mx
from brazen import nn
from brazen import optimizers as optim
from brazen.utils import tree_flatten, tree_map, tree_unflatten
from nn.expressions import assert_agrees, assert_both_refuse

RELEASED = Path(__file__).parent / "released"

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


HALF_TYPES = [mx.float16, mx.bfloat16]


def in_float32(tree):
    return tree_map(lambda x: x.astype(mx.float32), tree)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", HALF_TYPES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_half_parameters_follow_the_float32_run(optimizer, dtype, compiled):
    # The zero and the tiny gradient divide by zero if the step is worked out in float16.
    gradients = {"w": mx.array([[0.0, 1e-4], [1.0, -300.0]], dtype), "b": mx.zeros(2, dtype)}
    actual = tree_map(mx.ones_like, gradients)
    expected = in_float32(actual)
    half, full = (eval(f"optim.{optimizer}", {"optim": optim}) for _ in range(2))
    step = half.apply_gradients
    if compiled:
        step = mx.compile(step, [half.state], [half.state])
    for _ in range(5):
        actual = step(gradients, actual)
        expected = full.apply_gradients(in_float32(gradients), expected)
    for name in actual:
        assert actual[name].dtype == dtype
        assert mx.array_equal(actual[name], expected[name].astype(dtype))
    assert {x.dtype for _, x in tree_flatten(half.state) if x.ndim} == {mx.float32}


def test_float16_adam_remembers_a_small_gradient():
    optimizer, parameters = optim.Adam(1e-3), {"w": mx.zeros(1, mx.float16)}
    for gradient in (1e-3, 0):
        parameters = optimizer.apply_gradients({"w": mx.full(1, gradient, mx.float16)}, parameters)
    moves = [0.1 / np.sqrt(0.001), 0.09 / np.sqrt(0.000999)]
    assert parameters["w"].item() == pytest.approx(-1e-3 * sum(moves), rel=2e-3)


@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_small_updates_add_up(dtype):
    optimizer, parameters = optim.SGD(2**-13), {"w": mx.ones(1, dtype)}
    for _ in range(256):
        parameters = optimizer.apply_gradients({"w": mx.ones(1, dtype)}, parameters)
    assert parameters["w"].item() == 1 - 2**-5


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_a_replaced_parameter_starts_from_its_new_value(dtype, compiled):
    model, optimizer = nn.Module(), optim.SGD(0.125)
    model.w = mx.full(3, 1024, dtype)

    def step():
        optimizer.update(model, {"w": mx.ones(3, dtype)})

    state = [model.state, optimizer.state]
    step = mx.compile(step, state, state) if compiled else step
    step()
    model.w = model.w * mx.array([0, 2**-10, 1], dtype)
    step()
    assert model.w.tolist()[:2] == [-0.125, 0.875]
    assert optimizer.state["w"]["master"][2].item() == 1023.75


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("name", "optimizer"), [("adam", "Adam(1e-2)"), ("adafactor", "Adafactor(beta_1=0.9)")]
)
def test_state_saved_in_half_types_loads(name, optimizer, compiled):
    half, full = (eval(f"optim.{optimizer}", {"optim": optim}) for _ in range(2))
    half.state = tree_unflatten(mx.load(RELEASED / "half_state.safetensors"))[name]
    assert {x.dtype for _, x in tree_flatten(half.state) if x.ndim} == set(HALF_TYPES)
    full.state = in_float32(half.state) | {"step": half.step}
    step = half.apply_gradients
    if compiled:
        step = mx.compile(step, [half.state], [half.state])
    gradients = actual = {"f16": mx.ones((2, 2), mx.float16), "bf16": mx.ones((2, 2), mx.bfloat16)}
    expected = in_float32(actual)
    for _ in range(3):
        actual = step(gradients, actual)
        expected = full.apply_gradients(in_float32(gradients), expected)
    assert half.step.item() == 4
    for key in actual:
        assert mx.array_equal(half.state[key]["master"], expected[key])


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resuming_from_a_saved_state(optimizer, dtype, tmp_path):
    first, second = (eval(f"optim.{optimizer}", {"optim": optim}) for _ in range(2))
    parameters = nn.Sequential(nn.ReLU(), nn.Linear(2, 3), nn.ReLU()).parameters()
    parameters = tree_map(lambda x: x.astype(dtype), parameters)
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


@pytest.mark.parametrize("dtype", [mx.int8, mx.uint32, mx.int64])
def test_clipping_integers_gives_floats(dtype):
    clipped, norm = optim.clip_grad_norm([mx.array([3, 4], dtype), mx.zeros(0, dtype)], 1)
    assert (clipped[0].dtype, norm.item()) == (mx.float32, 5)
    np.testing.assert_allclose(clipped[0], [0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize("clip", [optim.clip_grad_norm, nn.utils.clip_grad_norm_sharded])
@pytest.mark.parametrize("dtype", [mx.float32, *HALF_TYPES])
def test_clipping_over_the_whole_range(clip, dtype):
    rng, limits = np.random.default_rng(0), mx.finfo(dtype)
    for size in np.geomspace(100 * limits.smallest_normal, limits.max, 12):
        gradients = [mx.array(size * rng.uniform(-1, 1, n)).astype(dtype) for n in (1, 30)]
        exact = np.array(mx.concatenate(in_float32(gradients)), np.float64)
        length = np.linalg.norm(exact)
        for limit in (1.0, float(size) / 2):
            clipped, norm = clip(gradients, limit)
            assert {part.dtype for part in clipped} == {dtype}
            too_long = length > np.finfo(np.float32).max
            np.testing.assert_allclose(norm.item(), np.inf if too_long else length, rtol=1e-6)
            np.testing.assert_allclose(
                mx.concatenate(in_float32(clipped)),
                exact * min(1, limit / length),
                rtol=4 * limits.eps,
                atol=limits.smallest_normal,
            )


@pytest.mark.parametrize("value", [0, np.inf, np.nan])
def test_the_norm_shows_a_special_gradient(value):
    clipped, norm = optim.clip_grad_norm([mx.array([value, 0.0])], 1)
    np.testing.assert_equal(norm.item(), value)
    np.testing.assert_equal(clipped[0][0].item(), np.nan if value else 0)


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

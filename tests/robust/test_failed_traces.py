"""An exception inside a transform comes out as it was raised, and leaves nothing changed."""

import gc
import itertools

import pytest

import brazen.core as mx
from brazen import nn, optimizers
from brazen.utils import tree_flatten


def in_own_rule(function):
    """Calls `function` from the backward pass."""
    custom = mx.custom_function(mx.sin)
    custom.vjp(lambda x, cotangent, _: function(x) * cotangent)
    return mx.grad(lambda x: custom(x).sum())


def exported(function):
    return lambda x: mx.export_function(lambda _: None, function, x) or x


# Each keeps the shape of the function's argument and result.
TRANSFORMS = {
    "grad": lambda f: mx.grad(lambda x: f(x).sum()),
    "jvp": lambda f: lambda x: mx.jvp(f, [x], [x])[1][0],
    "vjp": lambda f: lambda x: mx.vjp(f, [x], [x])[1][0],
    "vmap": lambda f: lambda x: mx.vmap(f)(x[None])[0],
    "compile": mx.compile,
    "checkpoint": mx.checkpoint,
    "rule": in_own_rule,
    "export": exported,
}


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(TRANSFORMS, repeat=2)))
def test_the_same_function_works_the_next_time(outer, inner):
    error = KeyboardInterrupt()
    raising = [error]

    def function(x):
        large = mx.ones(1 << 16)
        mx.eval(large)
        y = mx.sin(x) * large[0]
        with mx.stream(mx.new_stream(mx.default_device())):
            if raising:
                raise raising.pop()
        return y

    def transform(f):
        return TRANSFORMS[outer](TRANSFORMS[inner](f))

    mx.random.seed(0)  # Or the first `compile` would make the key.
    x, transformed = mx.array([0.5, 2.0]), transform(function)
    before = mx.get_active_memory(), mx.default_stream(mx.default_device())
    with pytest.raises(KeyboardInterrupt) as caught:
        transformed(x)
    assert caught.value is error
    del caught, error
    if mx.get_active_memory() > before[0]:
        gc.collect()
    assert mx.get_active_memory() <= before[0]
    assert mx.default_stream(mx.default_device()) == before[1]
    assert transformed(x).tolist() == transform(mx.sin)(x).tolist()


def test_state_that_is_only_written_is_put_back():
    total = mx.array(1)
    state = {"total": total, "log": [mx.array(2)], "gone": mx.array(3)}

    def broken(x):
        state["total"] += x
        state["log"].append(x)
        state["new"] = x
        del state["gone"]
        raise KeyError

    with pytest.raises(KeyError):
        mx.compile(broken, outputs=state)(mx.array(10))
    found = [(name, a.item()) for name, a in tree_flatten(state)]
    assert found == [("total", 1), ("log.0", 2), ("gone", 3)]
    assert state["total"] is total


def losses(compiles, failing_step):
    mx.random.seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = optimizers.Adam(0.01)
    state = [model.state, optimizer.state, mx.random.state]

    def step(x, fails):
        def loss():
            if fails and not compiles:
                raise KeyboardInterrupt
            return model(x).square().mean()

        value, gradients = nn.value_and_grad(model, loss)()
        optimizer.update(model, gradients)
        if fails:
            raise KeyboardInterrupt
        return value

    if compiles:
        step = mx.compile(step, inputs=state, outputs=state)
    curve = []
    for index in range(4):
        if index == failing_step:
            with pytest.raises(KeyboardInterrupt):
                step(mx.ones((3, 4)), True)
        curve.append(step(mx.ones((3, 4)) * (index + 1), False).item())
    return curve


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("failing_step", [0, 2])
def test_training_goes_on_as_if_the_step_had_never_begun(compiles, failing_step):
    assert losses(compiles, failing_step) == losses(compiles, None)

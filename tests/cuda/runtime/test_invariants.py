"""Small values that a repeated step computes from the same arrays are computed once."""

import gc
import json

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python

LAYERS = 24


def step(xp, x, weights, offset=1):
    for weight in weights:
        x = (x.reshape(4, 4) * (offset + weight.T)[:1] + xp.arange(offset, offset + 4)).sum(0) % 97
        x = xp.broadcast_to(x, (4, 4)).reshape(16)
    return x


class Model:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.host = list(self.random.integers(0, 9, (LAYERS, 4, 4), np.int32))
        self.weights = [mx.array(weight) + 0 for weight in self.host]
        mx.eval(self.weights)

    def check(self, offset=1, turns=4, function=step):
        for _ in range(turns):
            x = self.random.integers(0, 97, 16, np.int32)
            actual = function(mx, mx.array(x), self.weights, offset)
            np.testing.assert_array_equal(actual, step(np, x, self.host, offset))


def replace(model):
    model.weights[3] = None  # So the next can have its address.
    model.weights[3] = mx.array(model.host[3] + 1) + 0
    mx.eval(model.weights)


def add_in_place(model):
    model.weights[3] += 1
    mx.eval(model.weights)


def write_through_numpy(model):
    np.asarray(model.weights[3])[:] += 1


@pytest.mark.parametrize("change", [replace, add_in_place, write_through_numpy])
def test_a_changed_weight_is_seen(change):
    model = Model()
    for _ in range(2):
        model.check()
        change(model)
        model.host[3] += 1
    model.check(turns=2)


def test_writes_through_an_older_export_are_seen():
    model = Model()
    view = np.asarray(model.weights[3])
    model.check()
    view += 1
    model.host[3] += 1
    model.check(turns=1)


def test_changed_numbers_are_seen():
    model = Model()
    for offset in (1, 2, 1):
        model.check(offset)


def test_a_compiled_function_follows_its_arguments():
    compiled = mx.compile(lambda *arguments: step(mx, *arguments))
    model = Model()
    for offset in (1, 2):
        model.check(offset, function=lambda _, *arguments: compiled(*arguments))
        add_in_place(model)
        model.host[3] += 1


def test_clearing_the_cache_frees_what_was_kept():
    gc.collect()
    mx.clear_cache()
    before = mx.get_active_memory()
    model = Model()
    model.check()
    mx.clear_cache()
    model.check(turns=2)
    del model
    mx.clear_cache()
    assert mx.get_active_memory() == before


def test_loaded_weights_cost_no_launch_of_their_own(tmp_path):
    np.savez(tmp_path / "weights.npz", *np.ones((40, 8), np.float32))
    program = f"""
        import brazen.core as mx
        weights = mx.load({str(tmp_path / "weights.npz")!r})
        mx.eval(weights)
        for turn in range(5):
            x = mx.array([turn] * 8, mx.float32)
            for weight in weights.values():
                x = mx.fast.rms_norm(x, 1 + weight, 1e-5)
            mx.eval(x)
    """
    path = tmp_path / "trace"
    python(program, env=environment(BRAZEN_TRACE=path, BRAZEN_CUDA_TRACE="0", BRAZEN_DEVICE="gpu"))
    launches = []
    for span in sorted(json.loads(path.read_text())[1:], key=lambda span: span["ts"]):
        if span["name"] == "plan":
            launches.append(0)
        elif span["name"] == "launch":
            launches[-1] += int(span["args"]["detail"].split()[0])
    assert (launches[-5], launches[-1]) == (80, 40)

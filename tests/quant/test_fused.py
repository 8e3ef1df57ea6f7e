"""Products that share a step on the CPU give the bits of their ops one at a time."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python
from cuda.fused.layers import EXPERTS, LAYERS, Exact, Ours, Size, steps_of, swiglu
from quant.reference import ROUNDING, to_numpy

pytestmark = pytest.mark.cpu


def squeezed_pair(o):
    x, chosen = o.m.expand_dims(o.x(), (-3, -2)), o.route()
    hidden = swiglu(o, o.experts(x, "gate", chosen, 48), o.experts(x, "up", chosen, 48))
    return [o(hidden.squeeze(-2) * 2)]


def unequal_experts(o):
    x, chosen = o.m.expand_dims(o.x(), (-3, -2)), o.route()
    return [o.experts(x, "wide", chosen, 200), o(o.experts(x, "narrow", chosen, 7) * 3)]


def widened(o):
    return [o(o.linear(o.x(), "out") * o.array("scale", o.size.rows, dtype="float32"))]


CASES = [*LAYERS.values(), squeezed_pair, unequal_experts, widened]
NAMES = [*LAYERS, "squeezed_pair", "unequal_experts", "widened"]


def check(layer, size, inputs, held=()):
    """`held` numbers the values within the layer that someone else keeps."""
    steps, numbers, kept = [], itertools.count(), {}

    def evaluate(value):
        mx.eval(value)
        steps.append(value)

    def keep(value):
        if (number := next(numbers)) in held:
            kept[number] = value

    apart = layer(Ours(size, evaluate, inputs))
    actual = layer(Ours(size, keep, inputs))
    mx.eval(actual)
    for ours, other, exact in zip(actual, apart, layer(Exact(size, inputs=inputs)), strict=True):
        np.testing.assert_array_equal(to_numpy(ours), to_numpy(other), strict=True)
        # Rounding to int8 costs about as much as rounding to bfloat16.
        bound = 200 * ROUNDING["float32"] if size.dtype == "float32" else 12 * ROUNDING["bfloat16"]
        np.testing.assert_allclose(to_numpy(ours), exact, atol=bound * np.abs(exact).max())
    for number, value in kept.items():
        np.testing.assert_array_equal(to_numpy(value), to_numpy(steps[number]), strict=True)
    return len(steps)


@pytest.mark.parametrize("layer", CASES, ids=NAMES)
@pytest.mark.parametrize(
    "size",
    [
        Size((), 768, 600),
        Size((1, 1), 512, 333, "mxfp4"),
        Size((2, 3), 256, 70, "q4_k", "float16"),
        Size((40,), 256, 130),
        Size((2,), dtype="float32"),
        Size((40,), dtype="float32"),
    ],
    ids=lambda size: f"{size.tokens}-{size.format}-{size.dtype}",
)
def test_every_layer(layer, size):
    check(layer, size, {})


@pytest.mark.parametrize("layer", CASES, ids=NAMES)
def test_each_value_held_in_turn(layer):
    size, inputs = Size(), {}
    count = check(layer, size, inputs)
    for held in [*([number] for number in range(count)), range(count), range(0, count, 2)]:
        check(layer, size, inputs, held)


def test_an_index_is_checked_against_every_product():
    o = Ours(Size())
    x, chosen = o.x(), mx.array([0, EXPERTS])
    products = [o.weight(f"w{n}", n, 8).gather(x, rhs=chosen) for n in (EXPERTS + 1, EXPERTS)]
    with pytest.raises(IndexError, match="gather_qmm"):
        mx.eval(products[0] * products[1])


def test_products_of_one_input_are_one_step(tmp_path):
    program = """
        import brazen.core as mx
        from cuda.fused.layers import LAYERS, Ours, Size
        layers = [(LAYERS[name], Ours(Size())) for name in ("qkv", "gated", "mixture")]
        for _ in range(2):
            mx.eval([layer(o) for layer, o in layers])
    """
    path = tmp_path / "trace"
    python(program, env=environment(Path(__file__).parents[1], BRAZEN_TRACE=path))
    last = steps_of(json.loads(path.read_text()))[-1]
    assert last["QuantizedMatmul"] == 0
    assert last["FusedLinear"] + last["GatherQMM"] == 4

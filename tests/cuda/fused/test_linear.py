"""The fused linear and experts patterns, against their ops one at a time and against float64."""

import json
from pathlib import Path

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python
from cuda.fused.layers import EXPERTS, LAYERS, Exact, Ours, Size, steps_of
from cuda.test_gemv import force
from cuda.test_quantized_matmul import VARIABLE
from quant.reference import KINDS, ROUNDING, to_array, to_numpy

slow = pytest.mark.slow


@pytest.fixture
def gemm(monkeypatch):
    """Products as small as these would go to a gemv."""
    monkeypatch.setenv(VARIABLE, "sm90_gemm,sm80_gemm,simt_gemm")


def assert_as_good(actual, apart, exact, dtype):
    """Sums in another order move a value by a rounding now and then, which later ops pass on."""
    actual, apart = to_numpy(actual), to_numpy(apart)
    assert actual.shape == exact.shape
    unit = ROUNDING[dtype] * np.abs(exact).max()
    assert np.abs(apart - exact).max() < (200 if dtype == "float32" else 12) * unit
    assert np.abs(actual - exact).max() <= 2 * np.abs(apart - exact).max() + unit
    assert dtype == "float32" or np.mean(actual != apart) < 0.25


def check(name, size, held=(), inputs=None):
    """`held` numbers the values within the layer that someone else keeps."""
    layer, inputs = LAYERS[name], {} if inputs is None else inputs
    steps, seen, kept = [], iter(range(100)), {}

    def evaluate(value):
        mx.eval(value)
        steps.append(value)

    def keep(value):
        if (number := next(seen)) in held:
            kept[number] = value

    apart = layer(Ours(size, evaluate, inputs))
    actual = layer(Ours(size, keep, inputs))
    mx.eval(actual)
    for results in zip(actual, apart, layer(Exact(size, inputs=inputs)), strict=True):
        assert_as_good(*results, size.dtype)
    for number, value in kept.items():
        expected = to_numpy(steps[number])
        bound = 4 * ROUNDING[size.dtype] * np.abs(expected).max()
        np.testing.assert_allclose(to_numpy(value), expected, atol=bound, strict=True)
    return len(steps)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["qkv", "gated", "post_norm", "adapted", "biased_mixture"])
def test_one_token(name):
    check(name, Size())


@pytest.mark.sanitize
@pytest.mark.parametrize(("name", "tokens"), [("biased_qkv", 2), ("gated", 1), ("residual", 5)])
def test_long_rows(name, tokens):
    """These take two passes, and more tiles than a block keeps."""
    check(name, Size((tokens,), 4608, 16 * 5 * mx.device_info()["multiprocessors"] + 3))


@pytest.mark.sanitize
def test_steps_that_follow_each_other():
    """From the second time on, each prefetches the first rows of all the next one's weights."""
    layers = [Ours(Size((2,), 4608, rows)) for rows in (5, 70, 33)]
    apart = [LAYERS["biased_qkv"](Ours(o.size, mx.eval, o.inputs)) for o in layers]
    for _ in range(3):
        fused = [LAYERS["biased_qkv"](o) for o in layers]
        mx.eval(fused)
        for o, *results in zip(layers, fused, apart, strict=True):
            exact = LAYERS["biased_qkv"](Exact(o.size, inputs=o.inputs))
            for each in zip(*results, exact, strict=True):
                assert_as_good(*each, o.size.dtype)


@pytest.mark.sanitize
def test_a_prompt_through_experts(gemm):
    check("biased_mixture", Size((2, 20)))


@pytest.mark.sanitize
@pytest.mark.parametrize(("name", "rows"), [("biased_qkv", 136), ("gated", 77)])
def test_a_prompt_through_one_gemm(gemm, name, rows):
    check(name, Size((37,), 256, rows))


@slow
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("tokens", "rows"), [(20, 77), (70, 200), (600, 136)])
def test_every_layer_through_a_gemm(gemm, name, tokens, rows):
    check(name, Size((tokens,), 512, rows))


@slow
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("tokens", [(), (2, 1), (1, 3), (13,), (30,), (2, 35)], ids=str)
def test_every_layer(name, tokens):
    check(name, Size(tokens, 1536 if len(tokens) == 1 else 256))


@slow
@pytest.mark.parametrize("kernel", ["gemv", "gemv_sm90", "sm80_gemm", "sm90_gemm"])
@pytest.mark.parametrize(
    ("format", "dtype"),
    [*zip(KINDS, ["float32", "float16", "bfloat16", "float16", "bfloat16"], strict=True)],
)
@pytest.mark.parametrize("name", ["qkv", "gated", "mixture"])
def test_formats_and_dtypes(monkeypatch, kernel, format, dtype, name):
    force(monkeypatch, kernel)
    # An odd number of groups puts the rows of most formats at every alignment.
    check(name, Size((2,), 2048 + format.group_size, 77, str(format), dtype, chosen=9))


@slow
def test_norms_of_rows_that_do_not_fit_in_registers():
    check("post_norm", Size((2,), 8192 + 256, dtype="float32"))


@slow
@pytest.mark.parametrize("name", ["biased_mixture", "wide_sum"])
def test_a_prompt_that_is_finished_in_packs(gemm, name):
    check(name, Size((64,), rows=512, chosen=5))


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("residual", 1),
        *(pytest.param(name, 1, marks=slow) for name in LAYERS if name != "residual"),
        *(pytest.param(name, 20, marks=slow) for name in ("biased_qkv", "gated", "mixture")),
    ],
)
def test_each_member_held_in_turn(request, name, tokens):
    if tokens > 1:
        request.getfixturevalue("gemm")
    size, inputs = Size((tokens,)), {}
    count = check(name, size, inputs=inputs)
    for held in [*([number] for number in range(count)), range(count)]:
        check(name, size, held, inputs)


def test_values_are_rounded_as_if_they_were_stored():
    size, inputs = Size((1,), 256, 200), {}
    for name in ("residual", "biased_mixture"):
        apart = LAYERS[name](Ours(size, mx.eval, inputs))
        assert mx.array_equal(LAYERS[name](Ours(size, inputs=inputs))[0], apart[0])


@pytest.mark.parametrize("scale", [2.0**-80, 0, 2.0**70])
def test_a_norm_of_values_whose_squares_leave_float32(scale):
    inputs = {
        "x": to_array(np.random.default_rng(0).standard_normal((1, 1, 256)) * scale, "bfloat16")
    }
    apart = LAYERS["qkv"](Ours(Size(), mx.eval, inputs))
    fused = LAYERS["qkv"](Ours(Size(), inputs=inputs))
    mx.eval(fused)
    np.testing.assert_allclose(to_numpy(fused[0]), to_numpy(apart[0]), 2**-7)


@pytest.mark.parametrize("name", ["gated", "biased_mixture"])
def test_a_replayed_step_follows_its_inputs(name):
    size, inputs = Size(), {}
    for turn in range(6):
        check(name, size, inputs=inputs)
        for changed in ("x", "logits", "gain"):
            if changed in inputs:
                inputs[changed] = mx.roll(inputs[changed], turn + 1, -1) + 0
                mx.eval(inputs[changed])


def test_a_schedule_serves_only_graphs_that_match_as_its_own_did():
    o = Ours(Size((2,)))
    x, weight = o.x()[:, None, None], o.weight("down", EXPERTS, 2)
    chosen = mx.array([[1, 4], [7, 0]])
    each = (to_numpy(x) @ weight.operand(True)[np.array(chosen)]).squeeze(-2)
    mx.eval(x)
    for function, axis in [("sum", 1), ("sum", 0), ("max", 1), ("sum", 2), ("sum", 1)]:
        actual = getattr(weight.gather(x, rhs=chosen).squeeze(-2), function)(axis)
        np.testing.assert_allclose(to_numpy(actual), getattr(each, function)(axis), atol=0.02)


@pytest.mark.parametrize("extra", [0, 1])
def test_an_index_out_of_range_is_still_an_error(extra):
    """An order of more scores than there are experts does not show that all are in range."""
    o = Ours(Size())
    chosen = mx.argsort(mx.arange(EXPERTS + 1))[-2:] if extra else mx.array([0, EXPERTS])
    with pytest.raises(IndexError, match="gather_qmm"):
        to_numpy(o.experts(o.x(), "down", chosen, 8).squeeze(-2).sum(-2))


def test_launches_and_replay(tmp_path):
    expected = {"qkv": 1, "gated": 1, "post_norm": 2, "adapted": 2, "biased_mixture": 3}
    program = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        import brazen.core as mx
        from cuda.fused.layers import LAYERS, Ours, Size
        layers = [(LAYERS[name], Ours(Size())) for name in {list(expected)}]
        for _ in range(6):
            mx.eval([layer(o) for layer, o in layers])
    """
    path = tmp_path / "trace"
    settings = {"BRAZEN_TRACE": path, "BRAZEN_CUDA_TRACE": "0", "BRAZEN_DEVICE": "gpu"}
    python(program, env=environment(**settings))
    last = steps_of(json.loads(path.read_text()))[-1]
    assert (last["launch"], last["FusedLinear"]) == (sum(expected.values()), 6)
    assert last["fused gemv"] == 0, "a launcher ran again"

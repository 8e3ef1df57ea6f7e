"""Both forms of the GPU's sweeps, and their gradients, against float64."""

import itertools

import numpy as np
import pytest

import brazen.core as mx
from support import recurrent
from support.dense import assert_rounded_once, exact, normal

fast = mx.fast
large = pytest.mark.large
CHUNKED = 37  # Steps enough for the chunked form, which bfloat16 takes.


def sliced(rng, shape, dtype, scale=1.0, start=8):
    """Part of a wider projection, with NaN around it."""
    width = int(np.prod(shape[2:]))
    wide = np.full((*shape[:2], start + width + 8), np.nan)
    wide[..., start:-8] = scale * rng.standard_normal((*shape[:2], width))
    return mx.unflatten(mx.array(wide, getattr(mx, dtype))[..., start:-8], 2, shape[2:])


def layer(model, steps, key_width, width, dtype, batch=1, heads=2, ragged=False, start=8):
    """The arguments that such a model gives, or with "linear" and "delta" those of a plain op."""
    rng = np.random.default_rng(steps + key_width)
    gates = (batch, steps, heads)
    wide = (*gates, key_width)

    def keys(scale=(key_width or 1) ** -0.5):
        return sliced(rng, (batch, steps, 1, key_width), dtype, scale, start)

    def decays(shape):
        values = rng.uniform(0.8, 1, shape)
        chosen = rng.random(shape) < 0.2
        values[chosen] = rng.choice([0, 1e-30, 1e-4, 1, 1, 1], chosen.sum())
        return mx.array(values, mx.float32)

    def rates(biases):
        log_rate = mx.array(rng.uniform(-4, 0, heads), mx.float16)
        return {"log_rate": log_rate, "step_bias": normal(rng, (biases,), "bfloat16")}

    inputs = {"q": keys(), "k": keys(), "v": sliced(rng, (*gates, width), dtype, start=start)}
    inputs["state"] = normal(rng, (batch, heads, width, key_width))
    if model in ("linear", "delta"):
        beta = np.clip(rng.uniform(-0.2, 1.4, gates), 0, None)
        inputs |= {"rule": model, "gate": decays(gates), "beta": mx.array(beta, mx.float32)}
    if model == "qwen":
        inputs |= {"rule": "delta", "q": keys(3), "k": keys(0.1), "norm_eps": 1e-6, "scale": 0.3}
        inputs |= {"gate": sliced(rng, gates, dtype), "beta": sliced(rng, gates, dtype)}
        inputs |= {"beta_is_logit": True, **rates(heads)}
    if model == "kimi":
        inputs |= {"rule": "delta", "gate": sliced(rng, wide, dtype), **rates(heads * key_width)}
        inputs |= {"beta": normal(rng, gates), "beta_is_logit": True}
    if model == "mamba2":
        inputs |= {"gate": sliced(rng, gates, dtype), "step_limits": (0.2, 2.0), **rates(heads)}
        inputs |= {"skip": normal(rng, (heads,), dtype)}
    if model == "gla":
        inputs |= {"gate": decays(wide)}
    if model == "rwkv":
        inputs |= {
            "rule": "low_rank",
            "gate": decays(wide),
            "a": keys(),
            "b": keys(0.5 / key_width),
        }
    if ragged:
        mask = rng.random((batch, steps)) < 0.8
        mask[0, : steps // 2] = False
        mask[1:, -3:] = False
        inputs["mask"] = mx.array(mask)
    return inputs


def arrays_of(inputs):
    return {name: x for name, x in inputs.items() if isinstance(x, mx.array) and name != "mask"}


def with_nan_where_masked(inputs):
    def spoiled(x):
        return mx.where(inputs["mask"].reshape(*x.shape[:2], *[1] * (x.ndim - 2)), x, mx.nan)

    names = inputs.keys() & {"q", "k", "v", "a", "b", "gate", "beta"} if "mask" in inputs else ()
    return inputs | {name: spoiled(inputs[name]) for name in names}


def assert_close(actual, expected, dtype, drift=0.0):
    """With bfloat16 the tensor cores' operands keep 16 bits. `drift` is a share of the largest."""
    share = drift + (2.0**-15 if dtype == "bfloat16" else 0)
    assert_rounded_once(actual, expected, slack=share * np.abs(expected).max(initial=0))


def reference(function, inputs):
    return function(**inputs | {name: exact(x) for name, x in arrays_of(inputs).items()})


def check(inputs, dtype):
    given = with_nan_where_masked(inputs)
    # Nothing else refers to the product, so the kernel writes over it.
    results = fast.linear_recurrence(**given | {"state": inputs["state"] * 1})
    mx.eval(results)
    for actual, expected in zip(
        results, reference(recurrent.linear_recurrence, inputs), strict=True
    ):
        assert_close(actual, expected, dtype)


def check_gradients(function, inputs, dtype, given=None, drift=0.0):
    """The reference is the float64 composite, which is unrolled over time on the CPU."""
    primals = arrays_of(inputs)

    def gradients(arguments, cotangents):
        def call(*values):
            return function(**arguments | dict(zip(primals, values, strict=True)))

        return mx.vjp(call, [arguments[name] for name in primals], cotangents)[1]

    rng = np.random.default_rng(1)
    values = inputs["v" if "v" in inputs else "x"]
    cotangents = [normal(rng, values.shape, dtype), normal(rng, inputs["state"].shape)]
    found = gradients(given or inputs, cotangents)
    with mx.stream(mx.cpu):
        wide = inputs | {name: x.astype(mx.float64) for name, x in primals.items()}
        wanted = gradients(wide, [x.astype(mx.float64) for x in cotangents])
    for actual, expected in zip(found, wanted, strict=True):
        assert_close(actual, exact(expected), dtype, drift)


@pytest.mark.parametrize(
    ("model", "steps", "key_width", "width", "dtype"),
    [
        ("qwen", 1, 128, 24, "bfloat16"),
        ("qwen", 19, 128, 19, "float16"),
        ("kimi", 18, 32, 8, "bfloat16"),
        ("mamba2", 3, 16, 40, "float32"),
        ("rwkv", 20, 21, 5, "float32"),
        ("delta", 9, 260, 5, "float32"),
        ("qwen", CHUNKED, 128, 72, "bfloat16"),
        ("mamba2", CHUNKED, 24, 8, "bfloat16"),
        ("delta", 48, 40, 16, "bfloat16"),
        ("linear", CHUNKED, 24, 8, "bfloat16"),
        pytest.param("rwkv", 3, 1024, 5, "float16", marks=large),
        pytest.param("delta", 2, 1028, 5, "float32", marks=large),
        pytest.param("gla", 100, 131, 33, "float16", marks=large),
        pytest.param("kimi", 300, 128, 128, "bfloat16", marks=large),
        pytest.param("rwkv", 300, 64, 64, "bfloat16", marks=large),
        pytest.param("qwen", 2051, 128, 128, "bfloat16", marks=large),
        pytest.param("delta", 500, 96, 192, "bfloat16", marks=large),
        pytest.param("mamba2", 2051, 256, 64, "bfloat16", marks=large),
    ],
)
def test_outputs_and_last_state(model, steps, key_width, width, dtype):
    check(layer(model, steps, key_width, width, dtype), dtype)
    check(layer(model, steps, key_width, width, dtype, batch=2, ragged=True, start=3), dtype)


@pytest.mark.parametrize("steps", [3, CHUNKED])
def test_inputs_that_are_transposed_or_broadcast(steps):
    inputs = layer("qwen", steps, 128, 24, "bfloat16", batch=2)
    for name in ("q", "v", "gate", "state"):
        inputs[name] = mx.contiguous(inputs[name].swapaxes(1, -1)).swapaxes(1, -1)
    inputs["k"] = mx.broadcast_to(inputs["k"][:1], inputs["k"].shape)
    inputs["beta"] = mx.broadcast_to(mx.array(0.5), inputs["beta"].shape)
    inputs["mask"] = mx.broadcast_to(mx.arange(steps) != 1, (2, steps))
    expected = reference(recurrent.linear_recurrence, inputs)
    for actual, wanted in zip(fast.linear_recurrence(**inputs), expected, strict=True):
        assert_close(actual, wanted, "bfloat16")


def test_a_prompt_in_pieces():
    inputs = layer("qwen", 75, 128, 16, "bfloat16")
    state, outputs = inputs["state"], []
    for steps in itertools.starmap(slice, itertools.pairwise([0, 33, 33, 34, 35, 36, 37, 38, 75])):
        piece = {name: inputs[name][:, steps] for name in ("q", "k", "v", "gate", "beta")}
        out, state = fast.linear_recurrence(**inputs | piece | {"state": state})
        mx.eval(out, state)
        outputs.append(out)
    expected = reference(recurrent.linear_recurrence, inputs)
    assert_close(mx.concatenate(outputs, 1), expected[0], "bfloat16")
    assert_close(state, expected[1], "bfloat16")


@pytest.mark.parametrize("decay", [0, 1e-30, 1])
def test_one_key_again_and_again(decay):
    """The matrix that a chunk inverts is then as far from the identity as it can be."""
    inputs = layer("qwen", 64, 128, 8, "bfloat16", heads=1)
    del inputs["log_rate"], inputs["step_bias"], inputs["beta_is_logit"]
    inputs["k"] = mx.broadcast_to(inputs["k"][:, :1], inputs["k"].shape)
    check(inputs | {"gate": mx.full((1, 64, 1), decay), "beta": mx.ones((1, 64, 1))}, "bfloat16")


@pytest.mark.parametrize(
    ("model", "steps", "key_width", "width", "dtype"),
    [
        ("delta", 19, 36, 35, "float32"),
        ("gla", 17, 7, 3, "float16"),
        ("rwkv", 18, 8, 5, "float32"),
        ("delta", CHUNKED, 40, 16, "bfloat16"),
        ("linear", CHUNKED, 24, 8, "bfloat16"),
        pytest.param("kimi", 70, 260, 40, "float32", marks=large),
        pytest.param("rwkv", 600, 64, 64, "bfloat16", marks=large),
        pytest.param("delta", 1100, 128, 128, "bfloat16", marks=large),
        pytest.param("linear", 1100, 256, 72, "bfloat16", marks=large),
    ],
)
def test_gradients(model, steps, key_width, width, dtype):
    inputs = layer(model, steps, key_width, width, dtype, batch=2, ragged=True)
    given = inputs if model == "kimi" else with_nan_where_masked(inputs)
    check_gradients(fast.linear_recurrence, inputs, dtype, given)


@pytest.mark.parametrize(("steps", "key_width", "width"), [(0, 36, 35), (3, 0, 2), (3, 36, 0)])
def test_empty_axes(steps, key_width, width):
    inputs = layer("delta", steps, key_width, width, "float32")
    check(inputs, "float32")
    check_gradients(fast.linear_recurrence, inputs, "float32")


def test_gradients_through_two_segments():
    inputs = layer("delta", 515, 8, 8, "bfloat16", heads=1)
    inputs["gate"] = mx.full(inputs["gate"].shape, 0.99)
    check_gradients(fast.linear_recurrence, inputs, "bfloat16")


@pytest.mark.parametrize(
    ("steps", "channels", "width", "dtype"),
    [
        (1, 40, 16, "bfloat16"),
        (18, 67, 16, "float32"),
        (5, 3, 35, "float32"),
        pytest.param(600, 200, 16, "float16", marks=large),
    ],
)
def test_selective_scan(steps, channels, width, dtype):
    rng = np.random.default_rng(2)
    sizes = rng.uniform(0, 0.5, (2, steps, channels))
    sizes[..., ::3] = rng.choice([0, 1e-4, 300], sizes[..., ::3].shape)
    inputs = {
        "x": sliced(rng, (2, steps, channels), dtype, 0.1),
        "step": mx.array(sizes, getattr(mx, dtype)),
        "b": sliced(rng, (2, steps, width), dtype),
        "c": sliced(rng, (2, steps, width), dtype),
        "rate": -mx.exp(normal(rng, (channels, width))),
        "skip": normal(rng, (channels,)),
        "state": normal(rng, (2, channels, width)),
    }
    expected = reference(recurrent.selective_scan, inputs)
    for actual, wanted in zip(fast.selective_scan(**inputs), expected, strict=True):
        assert_rounded_once(actual, wanted)
    # A GPU's exponential errs to one side, and a slow channel multiplies one for each step.
    check_gradients(fast.selective_scan, inputs, dtype, drift=steps * 2.0**-24)


@pytest.mark.sanitize
def test_a_small_case_of_each_kernel():
    test_outputs_and_last_state("qwen", 1, 128, 24, "bfloat16")
    check(layer("mamba2", CHUNKED, 24, 8, "bfloat16", ragged=True), "bfloat16")
    test_gradients("delta", CHUNKED, 40, 16, "bfloat16")
    test_selective_scan(1, 40, 16, "bfloat16")

"""The recurrent layers and their gradients, against float64."""

import itertools

import numpy as np
import pytest

import brazen.core as mx
from support import recurrent
from support.dense import KERNEL_DTYPES, ROUNDING, exact, name_of, normal

fast = mx.fast
# Each has the options of one kind of model, and then the rest of what the op takes.
LAYERS = ("qwen", "kimi", "mamba2", "rwkv", "delta", "linear by channel", "low rank by head")


def layer_inputs(layer, shape, dtype="float32", layout="dense"):
    """Arguments of `linear_recurrence`, for (batch, steps, key heads, heads, key width, width)."""
    rng = np.random.default_rng(0)
    batch, steps, key_heads, heads, key_width, width = shape
    gates = (batch, steps, heads)
    gate = (*gates, key_width) if layer in ("kimi", "rwkv", "linear by channel") else gates

    def keys():
        return normal(rng, (batch, steps, key_heads, key_width), dtype, layout)

    def short_keys():
        return keys() * (0.7 * max(key_width, 1) ** -0.5)

    given = {"q": short_keys(), "k": short_keys(), "v": normal(rng, (*gates, width), dtype, layout)}
    given |= {"gate": normal(rng, gate, dtype, layout), "beta": normal(rng, gates, dtype, layout)}
    given["state"] = normal(rng, (batch, heads, width, key_width), layout=layout)
    if layer in ("qwen", "kimi", "mamba2"):
        given["log_rate"] = normal(rng, heads) - 2
        given["step_bias"] = normal(rng, gate[2:], dtype)
    else:
        given |= {"gate": mx.sigmoid(given["gate"] + 2), "beta": mx.sigmoid(given["beta"])}
    if layer in ("qwen", "kimi"):
        given |= {"q": keys(), "k": keys(), "beta_is_logit": True, "norm_eps": 1e-3, "scale": 0.4}
    if layer in ("mamba2", "rwkv"):
        del given["beta"]
    if layer == "mamba2":
        given |= {"skip": normal(rng, heads, dtype), "step_limits": (0.1, 2.0)}
    if layer in ("rwkv", "low rank by head"):
        removed = short_keys()
        return given | {"rule": "low_rank", "a": -removed, "b": removed * 0.5}
    return given | {"rule": "delta" if layer in ("qwen", "kimi", "delta") else "linear"}


def scan_inputs(shape, dtype="float32", layout="dense"):
    rng = np.random.default_rng(0)
    batch, steps, channels, size = shape
    x, step, b, c = (
        normal(rng, (batch, steps, last), dtype, layout) for last in (channels,) * 2 + (size,) * 2
    )
    rate = -mx.exp(normal(rng, (channels, size), layout=layout) - 1)
    state = normal(rng, (batch, channels, size), layout=layout)
    given = {"x": x, "step": mx.sigmoid(step), "b": b, "c": c}
    return given | {"rate": rate, "skip": normal(rng, channels), "state": state}


def conv_inputs(shape, dtype="float32", layout="dense"):
    rng = np.random.default_rng(0)
    batch, steps, channels, taps = shape
    return {
        "x": normal(rng, (batch, steps, channels), dtype, layout),
        "weight": normal(rng, (channels, taps, 1), dtype, layout),
        "bias": normal(rng, channels, dtype),
        "state": normal(rng, (batch, taps - 1, channels), dtype, layout),
        "silu": True,
    }


def floats_in(given):
    arrays = {name: a for name, a in given.items() if isinstance(a, mx.array)}
    return {name: a for name, a in arrays.items() if mx.issubdtype(a.dtype, mx.floating)}


def reference(function, given):
    arrays = {name: np.array(given[name]) for name in ("mask", "lengths") if name in given}
    arrays |= {name: exact(a) for name, a in floats_in(given).items()}
    return getattr(recurrent, function)(**given | arrays)


def assert_near(actual, expected, dtype, roundings=1, what=""):
    """A CPU rounds each result once. A GPU's matrix units also round to the data's dtype."""
    assert actual.shape == expected.shape, what
    is_once = roundings == 1 and mx.default_device() == mx.cpu
    floor = 4e-6 * roundings + (0 if is_once else (3 + roundings) * ROUNDING[dtype])
    rounding = 1.01 * ROUNDING[name_of(actual.dtype)]
    largest = np.abs(expected).max(initial=1e-6)
    np.testing.assert_allclose(exact(actual), expected, rounding, floor * largest, err_msg=what)


def check_values(function, given, dtype="float32"):
    results = getattr(fast, function)(**given)
    assert name_of(results[0].dtype) == dtype
    for actual, expected in zip(results, reference(function, given), strict=True):
        assert_near(actual, expected, dtype)


def check_gradients(function, given, dtype="float32"):
    """Against the float64 composite, whose own gradients are checked against NumPy's slope."""
    rng = np.random.default_rng(1)
    names, primals = zip(*floats_in(given).items(), strict=True)

    def run(*arrays):
        return getattr(fast, function)(**given | dict(zip(names, arrays, strict=True)))

    seeds = [normal(rng, result.shape, name_of(result.dtype)) for result in run(*primals)]
    found = mx.vjp(run, primals, seeds)[1]
    with mx.stream(mx.cpu):
        wide = [[a.astype(mx.float64) for a in arrays] for arrays in (primals, seeds)]
        expected = [np.array(a) for a in mx.vjp(run, *wide)[1]]
    for name, actual, gradient in zip(names, found, expected, strict=True):
        assert_near(actual, gradient, dtype, 4, name)

    moves = [1e-7 * rng.standard_normal(a.shape) for a in primals]

    def loss(sign):
        moved = {name: exact(given[name]) + sign * m for name, m in zip(names, moves, strict=True)}
        results = reference(function, given | moved)
        return sum((a * exact(seed)).sum() for a, seed in zip(results, seeds, strict=True))

    slope = sum((gradient * move).sum() for gradient, move in zip(expected, moves, strict=True))
    assert slope == pytest.approx((loss(1) - loss(-1)) / 2, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((1, 1, 1, 2, 128, 70), "bfloat16", "sliced"),
        ((2, 3, 2, 2, 21, 5), "float32", "spaced"),
        ((1, 37, 1, 2, 64, 48), "bfloat16", "sliced"),
        ((1, 32, 1, 9, 16, 16), "float16", "dense"),
        ((2, 19, 2, 4, 21, 35), "float32", "transposed"),
        ((2, 7, 1, 1, 1, 1), "float32", "reversed"),
    ],
)
def test_recurrence(layer, shape, dtype, layout):
    check_values("linear_recurrence", layer_inputs(layer, shape, dtype, layout), dtype)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((1, 1, 1, 1, 5, 3), "float16", "dense"),
        ((2, 35, 1, 2, 21, 18), "float32", "sliced"),
        ((1, 20, 2, 2, 32, 32), "bfloat16", "dense"),
    ],
)
def test_gradients_of_a_recurrence(layer, shape, dtype, layout):
    check_gradients("linear_recurrence", layer_inputs(layer, shape, dtype, layout), dtype)


@pytest.mark.cpu
@pytest.mark.parametrize("steps", [512, 1043])
def test_gradients_over_several_checkpoints(steps):
    check_gradients("linear_recurrence", layer_inputs("delta", (1, steps, 1, 1, 3, 2)))


@pytest.mark.parametrize("layer", ["qwen", "rwkv"])
@pytest.mark.parametrize("empty", [0, 1, 3, 4, 5])
def test_a_recurrence_with_an_empty_axis(layer, empty):
    shape = [0 if axis == empty else length for axis, length in enumerate((2, 9, 1, 2, 3, 4))]
    given = layer_inputs(layer, shape)
    results = fast.linear_recurrence(**given)
    if empty == 1:
        assert mx.array_equal(results[1], given["state"])
    assert not results[0].any()
    gradient = mx.grad(lambda v: fast.linear_recurrence(**given | {"v": v})[0].sum())(given["v"])
    assert not gradient.any()


@pytest.mark.parametrize("layer", ["delta", "linear by channel", "rwkv"])
@pytest.mark.parametrize("decays", [(0,), (1,), (1e-30, 1e-5), (0, 1e-20, 1 - 1e-7, 1, 1, -0.9)])
def test_extreme_decays(layer, decays):
    given = layer_inputs(layer, (1, 35, 1, 2, 16, 8))
    given["gate"] = mx.array(np.random.default_rng(0).choice(decays, given["gate"].shape))
    check_values("linear_recurrence", given)
    if 1e-30 not in decays:
        check_gradients("linear_recurrence", given)


@pytest.mark.parametrize("layer", ["qwen", "kimi", "mamba2"])
def test_gates_that_saturate(layer):
    given = layer_inputs(layer, (1, 35, 1, 2, 16, 8)) | {"step_limits": (0, np.inf)}
    given["gate"] = mx.array(np.random.default_rng(0).choice([-200.0, 0, 2e3], given["gate"].shape))
    check_values("linear_recurrence", given)


def ragged(steps):
    """Padded on the left, on the right, all over, and wholly."""
    at = np.arange(steps)
    return np.stack([at >= steps // 2, at < steps // 3, at % 3 != 1, at < 0])


@pytest.mark.parametrize("layer", ["qwen", "mamba2", "rwkv"])
@pytest.mark.parametrize("steps", [2, 37])
def test_masked_steps_are_left_out_whatever_they_hold(layer, steps):
    given = layer_inputs(layer, (4, steps, 1, 2, 16, 8)) | {"mask": mx.array(ragged(steps))}
    check_gradients("linear_recurrence", given)
    for name in given.keys() & {"q", "k", "v", "gate", "beta", "a", "b"}:
        mask = given["mask"].reshape(4, steps, *[1] * (given[name].ndim - 2))
        given[name] = mx.where(mask, given[name], np.nan)
    with np.errstate(invalid="ignore"):
        check_values("linear_recurrence", given)


@pytest.mark.cpu
@pytest.mark.parametrize("layer", ["qwen", "mamba2", "rwkv"])
def test_a_nan_does_not_reach_earlier_steps(layer):
    given = layer_inputs(layer, (1, 16, 1, 2, 16, 8))
    clean = fast.linear_recurrence(**given)[0]
    for name in ("k", "v", "gate"):
        spoilt = mx.array(given[name])
        spoilt[:, 10] = np.nan
        out = fast.linear_recurrence(**given | {name: spoilt})[0]
        assert mx.array_equal(out[:, :10], clean[:, :10])
        assert mx.isnan(out[:, 10:]).all()


PIECES = [
    *[("linear_recurrence", layer_inputs, layer, (1, 45, 1, 2, 16, 8)) for layer in LAYERS[:4]],
    ("selective_scan", scan_inputs, (2, 45, 9, 4)),
    ("causal_conv1d", conv_inputs, (2, 45, 9, 4)),
]


@pytest.mark.parametrize("row", PIECES, ids=lambda row: row[0])
def test_a_prompt_in_pieces(row):
    function, make, *arguments = row
    given = make(*arguments)
    expected = reference(function, given)
    timed = {name: a for name, a in floats_in(given).items() if a.shape[1:2] == (45,)}
    outputs, state = [], given["state"]
    for start, stop in itertools.pairwise([0, 1, 19, 21, 22, 22, 45]):
        piece = {name: a[:, start:stop] for name, a in timed.items()}
        out, state = getattr(fast, function)(**given | piece | {"state": state})
        outputs.append(out)
    assert_near(mx.concatenate(outputs, 1), expected[0], "float32")
    assert_near(state, expected[1], "float32")
    # The first state was held, so it is still whole.
    check_values(function, given)
    assert np.array_equal(reference(function, given)[1], expected[1])


@pytest.mark.parametrize(
    ("function", "make"),
    [
        ("linear_recurrence", lambda: layer_inputs("qwen", (1, 1, 1, 2, 128, 128))),
        ("selective_scan", lambda: scan_inputs((8, 1, 4096, 16))),
        ("causal_conv1d", lambda: conv_inputs((4, 1, 4096, 4))),
    ],
)
def test_a_step_updates_its_state_in_place(function, make):
    # A product lies on the default device, so nothing is uploaded meanwhile.
    given = {name: x * 1 if isinstance(x, mx.array) else x for name, x in make().items()}
    mx.eval(given)
    results = getattr(fast, function)(state=given.pop("state"), **given)
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(results)
    assert mx.get_peak_memory() - before < results[1].nbytes / 2


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((1, 1, 130, 16), "bfloat16", "sliced"),
        ((2, 70, 67, 5), "float32", "spaced"),
        ((1, 33, 7, 17), "float16", "transposed"),
        ((2, 0, 3, 2), "float32", "dense"),
        ((2, 3, 3, 0), "float32", "dense"),
    ],
)
def test_selective_scan(shape, dtype, layout):
    given = scan_inputs(shape, dtype, layout)
    check_values("selective_scan", given, dtype)
    check_gradients("selective_scan", given, dtype)


def test_a_selective_scan_that_forgets_all_or_nothing():
    given = scan_inputs((1, 20, 5, 4))
    given["step"] = mx.array(np.random.default_rng(0).choice([0, 1e-9, 3e3], (1, 20, 5)))
    check_values("selective_scan", given)


@pytest.mark.parametrize("dtype", KERNEL_DTYPES)
@pytest.mark.parametrize(
    ("shape", "layout"),
    [((4, 1, 1030, 4), "sliced"), ((4, 9, 21, 3), "spaced"), ((4, 2, 8, 7), "transposed"),
     ((4, 5, 16, 1), "dense"), ((4, 1, 1040, 4), "dense")],
)  # fmt: skip
def test_causal_convolution(shape, layout, dtype):
    given = conv_inputs(shape, dtype, layout)
    for check in (check_values, check_gradients):
        check("causal_conv1d", {"x": given["x"], "weight": given["weight"]}, dtype)
    given |= {"mask": mx.array(ragged(shape[1])), "lengths": mx.array([2**40, 1, -3, 2])}
    check_values("causal_conv1d", given, dtype)
    check_gradients("causal_conv1d", given, dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rule": "gru"}, "must be 'linear', 'delta' or 'low_rank', but is 'gru'"),
        ({"rule": "low_rank"}, "needs both a and b"),
        ({"log_rate": None}, "need log_rate"),
        ({"beta": None}, "beta_is_logit needs beta"),
        ({"step_limits": (2, 1)}, "cannot lie between 2 and 1"),
        ({"v": (1, 3, 3, 4)}, "Hk divides H"),
        ({"gate": (1, 3, 4, 2)}, r"a gate of shape \(1, 3, 4, 5\), but got \(1, 3, 4, 2\)"),
        ({"state": (1, 4, 5, 6)}, r"a state of shape \(1, 4, 6, 5\)"),
        ({"mask": (3,)}, r"a mask of shape \(1, 3\)"),
        ({"skip": (3,)}, r"skip of shape \(4,\)"),
    ],
)
def test_a_recurrence_says_what_does_not_fit(change, message):
    shapes = {n: mx.ones(s) for n, s in change.items() if type(s) is tuple and n != "step_limits"}
    with pytest.raises(ValueError, match=f"linear_recurrence.*{message}"):
        fast.linear_recurrence(**layer_inputs("qwen", (1, 3, 2, 4, 5, 6)) | change | shapes)

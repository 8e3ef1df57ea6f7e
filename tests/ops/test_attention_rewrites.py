"""Attention that a program writes out runs as one kernel."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from support.attention import Expected
from support.dense import KERNEL_DTYPES, exact, normal
from support.written_attention import Written

both_kernels = pytest.mark.parametrize("queries", [2, 70])


@st.composite
def problems(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    queries, mask = pick(1, 1, 3, 17, 70), pick("", "where", "where", "add")
    widths, group_size = pick(((64, 64), 64), ((96, 32), 32), ((128, 256), 128), ((128, 64), 32))
    dtype = pick(*KERNEL_DTYPES)
    # Float32 cannot keep a score beside a float16's lowest number, as float64 does.
    fills = [-2.0] if mask == "add" and dtype == "float16" else [None, None, -2.0]
    return Written(
        queries,
        queries + pick(1, 30, 255, 530),
        widths,
        dtype,
        heads=pick((2, 2), (3, 1), (8, 2), (20, 1)),
        bits=pick(0, 8, 4, *([2, 3, 5, 6] if queries == 70 else [])),
        group_size=group_size,
        cap=pick(False, True),
        mask=mask,
        fill=pick(*fills),
        window=pick(1 << 30, 40),
    )


# On a GPU nearly every example compiles a kernel.
@settings(
    max_examples=100 if mx.default_device() == mx.cpu else 20,
    derandomize=True,
    deadline=None,
    database=None,
)
@given(problems())
def test_kernel_matches_numpy(problem):
    problem.check()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(("mask", "fill"), [("", None), ("where", None), ("where", -np.inf)])
@pytest.mark.parametrize("heads", [(2, 2), (4, 1)])
def test_kernel_joins_a_product_that_is_the_mask(heads, mask, fill, dtype):
    Written(70, 300, (32, 48), dtype, heads, mask=mask, fill=fill, positional=24).check()


def test_a_mild_fill_of_such_a_product_leaves_the_other_scores():
    Written(70, 90, dtype="float32", mask="where", fill=-2.0, positional=16).check()


@both_kernels
@pytest.mark.parametrize(
    "options", [{}, {"mask": "causal"}, {"sinks": 2}, {"mask": 300, "sinks": 2}]
)
def test_kernel_reads_a_half_cache_for_float32_queries(options, queries):
    rng = np.random.default_rng(2)
    q = normal(rng, (1, 2, queries, 64))
    k, v = (normal(rng, (1, 1, 300, 64), dtype) for dtype in ("bfloat16", "float16"))
    options = {n: x if x == "causal" else normal(rng, (x,)) for n, x in options.items()}
    output = mx.fast.scaled_dot_product_attention(q, k, v, scale=0.125, **options)
    Expected(q, k, v, scale=0.125, **options).check_output(output)


def error_of(output, expected):
    return np.sqrt(np.mean((exact(output) - expected.out) ** 2))


@both_kernels
@pytest.mark.parametrize("form", [{"bits": 8}, {"cap": True}, {"positional": 32}])
def test_any_value_may_be_held_and_the_ops_alone_are_no_closer(form, queries):
    problem = Written(queries, 90, mask="where", **form)
    expected, alone = problem.expected(), problem.values()
    for value in alone:
        mx.eval(value)
    for index in range(len(alone)):
        held, output = (lambda values, i: (values[i], values[-1]))(problem.values(), index)
        assert error_of(output, expected) <= 1.05 * error_of(alone[-1], expected)
        if held.shape[-1] == 90 or index == 0:
            np.testing.assert_array_equal(exact(held), exact(alone[index]))


@both_kernels
@pytest.mark.parametrize("mask", ["where", "add"])
def test_kernel_gives_nan_where_softmax_would(mask, queries):
    problem = Written(queries, 300, dtype="float32", mask=mask, fill=-np.inf)
    output, is_blind = exact(problem.values()[-1]), ~problem.seen.any(-1, keepdims=True)
    assert is_blind.any()
    np.testing.assert_allclose(
        output, np.where(is_blind, np.nan, problem.expected().out), atol=1e-5
    )


def peak_bytes(compute):
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(compute())
    return mx.get_peak_memory() - before


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("form", [{"bits": 4}, {"cap": True}, {"positional": 32}])
def test_no_scores_are_stored(form, compiles):
    problem = Written(256, 1024, (32, 32), heads=(8, 1), mask="where", **form)

    def run(q):
        problem.q = q
        return problem.values()[-1]

    scores_bytes = 2 * 8 * 256 * 1024 * 2
    assert peak_bytes(lambda: (mx.compile(run) if compiles else run)(problem.q)) < scores_bytes / 2


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 8), (9, 8), (9, 4), (9,)],
        [(3, 5, 8), (9, 8), (3, 9, 4), (3, 1, 9)],
        [(2, 3, 5, 8), (2, 1, 9, 8), (1, 3, 9, 4), (5, 1)],
        [(1, 3, 5, 8), (2, 1, 9, 8), (2, 1, 9, 4), ()],
        [(2, 3, 2, 5, 8), (2, 3, 1, 9, 8), (3, 1, 9, 4), (3, 1, 5, 9)],
        [(2, 1, 2, 5, 8), (2, 3, 1, 9, 8), (2, 3, 1, 9, 4), (2, 5, 9)],
        [(2, 3, 2, 5, 8), (2, 3, 2, 9, 8), (2, 3, 1, 9, 4), (5, 9)],
        [(3, 5, 8), (3, 9, 8), (2, 3, 9, 4), (5, 9)],
        [(3, 1, 8), (3, 9, 8), (3, 9, 4), (2, 3, 5, 9)],
        [(3, 5, 8), (3, 1, 8), (3, 9, 4), (5, 9)],
        [(3, 5, 0), (3, 9, 0), (3, 9, 4), (5, 9)],
    ],
)
def test_operands_broadcast_as_they_do_for_the_ops(shapes):
    rng = np.random.default_rng(0)
    q, k, v, mask = (normal(rng, shape) for shape in shapes)
    output = mx.softmax(mask + q @ k.swapaxes(-1, -2) / 3, axis=-1) @ v
    weights = np.exp(exact(q) @ exact(k).swapaxes(-1, -2) / 3 + exact(mask))
    expected = weights / weights.sum(-1, keepdims=True) @ exact(v)
    np.testing.assert_allclose(exact(output), expected, atol=1e-5)


def test_operands_may_be_views_that_need_a_copy():
    def attend(q, k, v, softmax):
        q = (q * 0.5).transpose(1, 0, 2).reshape(3, 4, 8)
        return softmax(q @ k.T.reshape(3, 8, 5)) @ v.reshape(5, 3, 8).transpose(1, 0, 2)

    rng = np.random.default_rng(3)
    inputs = [normal(rng, shape) for shape in ((2, 6, 8), (10, 12), (10, 12))]
    expected = attend(*map(exact, inputs), lambda x: np.exp(x) / np.exp(x).sum(-1)[..., None])
    output = attend(*inputs, lambda x: mx.softmax(x, axis=-1))
    np.testing.assert_allclose(exact(output), expected, atol=1e-5)


NEAR_MISSES = {
    "negative cap": lambda m, s, seen: -2 * m.tanh(s * 0.5),
    "bare tanh": lambda m, s, seen: m.tanh(s),
    "negative scale": lambda m, s, seen: m.where(seen, s * -0.5, -1e9),
    "zero scale": lambda m, s, seen: s * 0,
    "scalar over scores": lambda m, s, seen: 1 / (s + 100),
    "fill where seen": lambda m, s, seen: m.where(seen, -1e9, s),
    "scale after mask": lambda m, s, seen: m.where(seen, s, -3.0) * 0.5,
    "cap after mask": lambda m, s, seen: m.tanh(m.where(seen, s, -1e9)),
    "two masks": lambda m, s, seen: m.where(seen, s + seen[::-1], -1e9),
    "an array as fill": lambda m, s, seen: m.where(seen, s, seen[::-1] * 1.0),
    "scores twice": lambda m, s, seen: s + s,
    "squared": lambda m, s, seen: s * s / 16,
    "added scalar": lambda m, s, seen: s + 2,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_other_work_on_the_scores_keeps_its_meaning(name):
    rng = np.random.default_rng(1)
    q, k, v = (normal(rng, (1, 2, length, 8)) for length in (5, 9, 9))
    seen, change = np.tri(5, 9, 2, dtype=bool), NEAR_MISSES[name]
    output = mx.softmax(change(mx, q @ k.swapaxes(2, 3), mx.array(seen)), axis=-1) @ v
    weights = np.exp(change(np, exact(q) @ exact(k).swapaxes(2, 3), seen))
    expected = weights / weights.sum(-1, keepdims=True) @ exact(v)
    np.testing.assert_allclose(exact(output), expected, atol=1e-5)


def test_one_schedule_follows_its_scalars_and_lengths():
    for keys, fill in ((40, None), (41, -1.0), (41, 0.0), (42, None)):
        Written(3, keys, dtype="float32", bits=8, mask="where", fill=fill).check()

"""Reductions that are fused with the work around them, against float64 and the unfused ops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import brazen.core as mx
from core.test_schedules import traced
from harness.inputs import padded, reversed_, sliced, transposed, widened
from patterns.reductions import (
    ROW_PROGRAMS,
    cosine,
    gated_norm,
    holding_each,
    log_softmax,
    one_at_a_time,
    together,
    variance,
)
from patterns.test_router import in_a_slow_run

ROUNDING = {mx.float32: 2.0**-23, mx.float16: 2.0**-10, mx.bfloat16: 2.0**-7}
ROWS = [(64, mx.float16), (777, mx.bfloat16), (1500, mx.float32), (8192, mx.float32)]


def normal(shape, dtype=mx.float32, seed=0):
    values = mx.array(np.random.default_rng(seed).standard_normal(shape, np.float32)).astype(dtype)
    mx.eval(values)
    return values


def enough(length):
    """How many rows it takes for the CPU to fuse. A GPU fuses any number."""
    return 7 if mx.default_device() == mx.gpu else 2**18 // length + 3


def assert_close(results, expected, dtype):
    for found, wanted in zip(results, expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        found, wanted = widened(found), widened(wanted)
        assert_allclose(found, wanted, rtol=0, atol=4 * ROUNDING[dtype] * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("graph", "length", "dtype"),
    [
        (gated_norm, 136, mx.bfloat16),
        (log_softmax, 1001, mx.float32),
        (cosine, 3, mx.float32),
        *(in_a_slow_run(graph, length, dtype) for graph in ROW_PROGRAMS for length, dtype in ROWS),
    ],
)
def test_rows_are_as_close_to_float64_as_unfused(graph, length, dtype):
    x, y = normal((enough(length), length), dtype), normal(length, dtype, 1)
    (fused,), (unfused,) = together(graph, x, y), one_at_a_time(graph, x, y)
    assert_close([fused], [unfused], dtype)
    if length <= 4096 and (graph is not variance or dtype == mx.float32):
        assert mx.array_equal(fused, unfused)  # Its sums are in the same order.
    with mx.stream(mx.cpu):
        exact = np.array(one_at_a_time(graph, x.astype(mx.float64), y.astype(mx.float64))[0])
    error, unfused_error = (np.abs(widened(a) - exact).mean() for a in (fused, unfused))
    assert error <= 1.1 * unfused_error + ROUNDING[mx.float32] * np.abs(exact).mean()


@pytest.mark.parametrize("graph", [in_a_slow_run(graph) for graph in ROW_PROGRAMS])
def test_each_member_of_a_row_program_may_be_held(graph):
    x, y = normal((enough(200), 200)), normal(200, seed=1)
    for results, expected in holding_each(graph, x, y):
        assert_close(results, expected, mx.float32)


@pytest.mark.parametrize("layout", [sliced, padded, reversed_, transposed])
def test_rows_of_views_and_of_a_spent_input(layout):
    x, y = layout(normal((3, enough(3 * 40), 40))), layout(normal((3, 1, 40), seed=1))
    expected = one_at_a_time(log_softmax, x, y)
    assert_close(together(log_softmax, x, y), expected, mx.float32)
    spent = [mx.contiguous(x + 0)]
    mx.eval(spent)
    assert_close(log_softmax(lambda a: a, spent.pop(), y), expected, mx.float32)


def test_a_value_without_the_last_axis_broadcasts_along_the_other():
    side = 512 if mx.default_device() == mx.cpu else 12
    x, y = normal((side, side)), normal(side, seed=1)
    a, b = widened(x), widened(y)
    assert_allclose(x * 2 - (x * x).max(-1), a * 2 - (a * a).max(-1), atol=1e-5)
    assert_allclose((x * y).max(-1) * y, (a * b).max(-1) * b, rtol=1e-6)


def random_graph(s, x, y, seed):
    """Every value is exact, so no order of sums matters."""
    rng = np.random.default_rng(seed)
    steps = [
        lambda a, b: a + b,
        lambda a, b: s(a * b) % 7,
        lambda a, b: mx.where(s(a > b), a, y),
        lambda a, b: mx.stop_gradient(a),
        lambda a, b: s(a.sum(-1, keepdims=True)) % 5,
        lambda a, b: a.max(-1, keepdims=True),
        lambda a, b: s(s(a.min(-1)) + 1)[..., None],
        lambda a, b: s(mx.take_along_axis(s(a + x), s(s(mx.argsort(s(b + x)))[..., :3]), -1)).sum(
            -1, keepdims=True
        ),
    ]
    values = [y, x]
    for _ in range(rng.integers(3, 14)):
        a, b = (values[-min(i, len(values))] for i in rng.geometric(0.5, 2))
        values.append(s(rng.choice(steps)(a, b)))
    return [values[i] for i in (-1, *rng.integers(len(values), size=rng.integers(3)))]


@pytest.mark.parametrize("seed", [in_a_slow_run(seed) for seed in range(40)])
def test_random_graphs(seed):
    x, y = (mx.round(normal(shape) * 2) for shape in [(enough(20), 20), 20])
    compiled = mx.compile(lambda x, y: random_graph(lambda a: a, x, y, seed))
    expected = one_at_a_time(random_graph, x, y, seed)
    for results in together(random_graph, x, y, seed), compiled(x, y):
        for found, wanted in zip(results, expected, strict=True):
            assert mx.array_equal(found, wanted)


def loss(s, x, y, name, axes):
    return (s(getattr(mx, name)(s(s(mx.square(s(x - y))) + 1), axes)),)


@pytest.mark.parametrize(
    ("shape", "other", "name", "axes", "dtype"),
    [
        ((2, 16388), (16388,), "mean", None, mx.float32),
        ((131, 264), (131, 1), "sum", 0, mx.bfloat16),
        in_a_slow_run((2, 131101), (), "mean", -1, mx.float32),
        in_a_slow_run((70, 4001), (4001,), "max", 0, mx.float32),
        pytest.param((1025, 8200), (8200,), "mean", 0, mx.float16, marks=pytest.mark.cpu),
        in_a_slow_run((9, 1100, 32), (9, 1, 32), "mean", 1, mx.float32),
        in_a_slow_run((40, 50, 140), (50, 1), "sum", (0, 2), mx.float32),
        in_a_slow_run((90000, 3), (3,), "min", 0, mx.float32),
        in_a_slow_run((600, 1, 7), (70, 7), "sum", (0, 1), mx.float32),
    ],
)
def test_a_map_before_any_axes(shape, other, name, axes, dtype):
    x, y = normal(shape, dtype), normal(other, dtype, 1)
    terms = widened(mx.square(x - y) + 1).astype(np.float64)
    exact = getattr(np, name)(terms, axes)
    for layout in mx.array, transposed:
        (found,) = together(loss, layout(x), y, name, axes)
        assert found.dtype == dtype
        assert_allclose(widened(found), exact, rtol=3 * ROUNDING[dtype])


@pytest.mark.cpu
def test_each_member_of_a_map_may_be_held():
    for results, expected in holding_each(loss, normal((600, 500)), normal(500), "sum", 0):
        assert_close(results, expected, mx.float32)


@pytest.mark.cpu
def test_counts_and_means_that_would_overflow():
    x, y = normal((600, 500)), normal((2**14, 1))
    a, b = np.array(x), np.array(y)
    assert_array_equal((x.flatten()[:520] > y).sum(0), (a.flatten()[:520] > b).sum(0))
    assert_array_equal((x.flatten()[:520] > y + 4).any(0), (a.flatten()[:520] > b + 4).any(0))
    for axis in None, 0, 1:
        expected = np.abs(a).mean(axis, np.float64) * 1e37
        assert_allclose((mx.abs(x) * 1e37).mean(axis), expected, rtol=1e-5)


def test_each_graph_is_one_step(tmp_path):
    program = f"""
        import sys
        sys.path.insert(0, {__file__.rpartition("/patterns/")[0]!r})
        import brazen.core as mx
        from patterns.reductions import *
        def ready(*shape, dtype=mx.bfloat16):
            return mx.array(np.ones(shape, np.float32)).astype(dtype)
        x, y, gates = ready({enough(136)}, 136), ready(136), ready(2, 5, 128)
        wide, column = ready(1000, 264, dtype=mx.float32), ready(1000, 1, dtype=mx.float32)
        mx.eval(x, y, gates, wide, column)
        mx.eval(mx.cumsum(y))
        together(gated_norm, x, x)
        # As in a model, the indices are read before the weights are made.
        indices, weights = qwen(lambda a: a, gates, 8)
        results = mx.cumsum(indices, -1), mx.cumsum(weights, -1)
        del indices, weights
        mx.eval(results)
        mx.eval((mx.square(wide - column) + 1).sum(0))
    """
    steps = {"Scan", "RowProgram", "MapReduce", "Elementwise", "Reduce", "Softmax", "ArgSort"}
    names = [name for name in traced(program, tmp_path) if name in steps]
    fused = ["RowProgram", "RowProgram", "Scan", "Scan", "MapReduce"]
    assert names[names.index("Scan") + 1 :] == fused

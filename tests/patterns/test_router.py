"""A fused router chooses the same experts as its ops do one at a time, with the same weights."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import brazen.core as mx
from harness.inputs import sliced, transposed, widened
from patterns import reductions
from patterns.reductions import ROUTERS, holding_each, one_at_a_time, qwen, together

DTYPES = [mx.float32, mx.float16, mx.bfloat16]


def logits_of(shape, dtype):
    """With many ties, and with near ties that a softmax's last bit decides."""
    rng = np.random.default_rng(shape)
    near = rng.integers(-4, 4, shape) * 2.0**-24
    return mx.array(np.round(rng.normal(size=shape) * 3) / 8 + near).astype(dtype)


def assert_same(results, expected):
    for found, wanted in zip(results, expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert_array_equal(widened(found), widened(wanted))


def in_a_slow_run(*values):
    """Each is a compilation for a GPU."""
    return pytest.param(*values, marks=[pytest.mark.slow] * (mx.default_device() == mx.gpu))


@pytest.mark.parametrize(
    ("router", "dtype"),
    [
        *((router, mx.bfloat16) for router in (reductions.deepseek_v3, reductions.llama4)),
        (qwen, mx.bfloat16),
        *(in_a_slow_run(router, dtype) for router in ROUTERS for dtype in DTYPES),
    ],
)
def test_each_form(router, dtype):
    x = logits_of((2, 5, 128), dtype)
    x[0, 0, 3], x[0, 1, 5], x[0, 2, 4:], x[0, 3] = np.nan, np.inf, -np.inf, 0
    assert_same(together(router, x, 8), one_at_a_time(router, x, 8))


@pytest.mark.parametrize(
    ("experts", "k", "dtype"),
    [
        (60, 4, mx.float32),
        *(
            in_a_slow_run(experts, k, dtype)
            for experts, k in [(2, 1), (8, 2), (31, 30), (72, 6), (257, 32), (512, 10), (513, 33)]
            for dtype in (mx.float32, mx.bfloat16)
        ),
    ],
)
def test_the_softmax_before_a_choice_keeps_its_bits(experts, k, dtype):
    def router(s, x):
        gates = s(mx.softmax(x, -1))
        indices = reductions.highest(s, gates, k)
        return indices, s(mx.take_along_axis(gates, indices, -1))

    for layout in mx.array, sliced, transposed:
        x = layout(logits_of((max(41, 1031 // experts), experts), dtype))
        mx.eval(x)
        assert_same(together(router, x), one_at_a_time(router, x))


@pytest.mark.parametrize("router", [in_a_slow_run(router) for router in ROUTERS])
def test_each_member_may_be_held(router):
    for results, expected in holding_each(router, logits_of((67, 16), mx.bfloat16), 2):
        assert_same(results, expected)


@pytest.mark.parametrize(
    "part", [np.s_[:, 1:4], np.s_[:, :6:2], np.s_[::-1, :3], np.s_[:1, :3], np.s_[:, :3]], ids=str
)
@pytest.mark.parametrize(("sorted_axis", "taken_axis"), [(1, 1), (0, 1), (1, 0)])
@pytest.mark.cpu
def test_graphs_that_only_look_like_a_router(part, sorted_axis, taken_axis):
    x = np.random.default_rng(0).normal(size=(40, 40)).astype(np.float32)
    table = x if taken_axis == 1 else x[:, :3]
    indices = mx.argsort(mx.array(x), sorted_axis)[part]
    found = mx.take_along_axis(mx.array(table), indices, taken_axis) * 2
    del indices
    expected = np.take_along_axis(table, np.argsort(x, sorted_axis)[part], taken_axis) * 2
    assert_array_equal(found, expected)


def test_weights_that_depend_on_a_reader_of_the_indices():
    def router(s, x, scales):
        indices, weights = reductions.gpt_oss(s, x, 2)
        return (s(weights * s(scales[indices])),)

    arguments = logits_of((67, 16), mx.float32), mx.arange(16.0)
    assert_same(together(router, *arguments), one_at_a_time(router, *arguments))

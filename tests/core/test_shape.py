"""The Python forms and edge cases of the ops that rearrange or create elements."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import brazen.core as mx
from core.snippets import DTYPE_NAMES, agreement_test, assert_agrees

VALID = """
    m.reshape(3, 2), m.reshape((3, -1)), m.reshape([6]), m.T.reshape(-1), array([1]).reshape(())
    mx.reshape(m, shape=(np.int64(6),)), m.reshape(6, stream=mx.cpu)
    mx.zeros((0, 2)).reshape(-1, 4)
    t.flatten(), t.flatten(1), mx.flatten(t, 0, -2), mx.flatten(t, -9, 9), array(1).flatten()
    mx.unflatten(t, -1, (2, -1)), mx.unflatten(mx.zeros((0, 4)), 1, (2, 2))
    mx.expand_dims(m, 0), mx.expand_dims(m, (-1, 1)), mx.expand_dims(m, [])
    x = mx.ones((1, 2, 1)); x.squeeze(), x.squeeze(-1), mx.squeeze(x, (0, 2)), x.squeeze(())
    [f(x) for f in (mx.atleast_1d, mx.atleast_2d, mx.atleast_3d) for x in (array(1), v, m, t)]
    mx.atleast_2d(v, m), mx.atleast_1d()
    t.transpose(), t.transpose(1, 0, 2), t.transpose([-1, 0, 1]), mx.permute_dims(t, axes=(0, 2, 1))
    t.swapaxes(0, -1), t.moveaxis(0, 2), mx.moveaxis(t, -1, 0), mx.matrix_transpose(t)
    mx.flip(t), mx.flip(t, 1), mx.flip(t, (0, -1)), mx.flip(array(1)), mx.flip(mx.zeros((0, 2)))
    mx.broadcast_to(1, (2,)), mx.broadcast_to(v, [2, 3]), mx.broadcast_to(array([1]), (0,))
    mx.broadcast_arrays(v, m, array(1.0)), mx.broadcast_arrays()
    mx.broadcast_shapes((1, 2), [3, 1], ()), mx.broadcast_shapes((0,), (1,))
    mx.split(m, 2), m.split(3, 1), m.split((1, 2), axis=-1), mx.split(v, []), mx.split(v, [1])
    mx.split(v, [2, 1]), mx.split(v, [-1]), mx.split(v, [0, 9]), mx.split(v, np.int64(3))
    mx.unstack(m), mx.unstack(t, axis=-1), mx.unstack(mx.zeros((0, 2)))
    mx.as_strided(m), mx.as_strided(m, (2, 2)), mx.as_strided(m.T, (2, 2), (1, 1), 2)
    mx.as_strided(v, (3,), (-1,), 2), mx.as_strided(v, (2, 2), (0, 1))
    m.view(mx.uint8), mx.view(t, mx.int64), mx.view(1.0, mx.int32), t.T.view(mx.uint16)
    mx.contiguous(t.T), mx.contiguous(t.T, allow_col_major=True), mx.stop_gradient(h)
    mx.depends(v, m), mx.depends([v, h], [m]), mx.depends((v,), [])
    mx.concatenate([m, m]), mx.concat((m, m), -1), mx.concatenate([v, h]), mx.concatenate(m)
    mx.concatenate([m, v], None), mx.concatenate([v, mx.zeros(0)]), mx.concatenate([v])
    mx.stack([m, m], -1), mx.stack([v, v], None), mx.stack([array(1), array(2.5)])
    mx.repeat(m, 2), mx.repeat(m, 2, axis=0), mx.repeat(m, 1, -1), mx.repeat(array(1), 3)
    mx.repeat(m, 0, 1), mx.repeat(m, 0)
    mx.tile(v, 2), mx.tile(v, (2, 1)), mx.tile(m, [2]), mx.tile(m, 0), mx.tile(m, ())
    mx.roll(m, 1), mx.roll(m, (1, 1)), mx.roll(m, -7, 1), mx.roll(m, 1, (0, 1))
    mx.roll(m, (1, 1), 1), mx.roll(t, (1, 2), (2, 1)), mx.roll(mx.zeros((0, 2)), 1, 0)
    mx.pad(m, 1), mx.pad(m, (1,)), mx.pad(m, (1, 2)), mx.pad(m, [(1, 0)]), mx.pad(array(1), 2)
    mx.pad(m, ((0, 0), (1, 2))), mx.pad(v, 1, constant_values=1.5), mx.pad(mx.zeros(0), 1)
    mx.pad(h, 1, constant_values=array(2)), mx.pad(h, 1, constant_values=-np.inf)
    [mx.pad(m, [(1, 0), (2, 2)], mode) for mode in ("edge", "reflect", "symmetric")]
    mx.zeros(2), mx.ones([]), mx.zeros((0, 2), None), mx.empty(1), mx.ones(v)
    mx.ones(np.array([2]))
    mx.zeros_like(h), mx.ones_like(v, mx.int8), mx.empty_like(v)
    mx.full(2, 1), mx.full(2, 1.5, mx.int32), mx.full(2, True), mx.full((2, 3), v)
    mx.full(1, 2**40)
    mx.full(1, 0.1, mx.float64), mx.full(1, np.float32(2)), mx.full(2, 2, mx.bool_)
    mx.full_like(v, 1.5), mx.full_like(h, 1), mx.full_like(m, v), mx.full_like(v, 1.5, mx.float16)
    mx.arange(3), mx.arange(3.0), mx.arange(1, 3, 0.5), mx.arange(3, 0), mx.arange(3, 0, -2)
    mx.arange(3, None), mx.arange(stop=3), mx.arange(5, step=2), mx.arange(3, None, mx.int8)
    mx.arange(2, step=2**40), mx.arange(2, 0, -(2**31)), mx.arange(2, 0, -(2**31) - 1)
    mx.arange(2**31, 2**31 + 2), mx.arange(0, 3, np.inf), mx.arange(0, 3, -np.inf), mx.arange(-1)
    mx.arange(0.5, 3, dtype=mx.int32), mx.arange(0, 3, 0.5, mx.int32), mx.arange(0, 1, 0.1)
    mx.linspace(0, 1), mx.linspace(2, -1, 4, False), mx.linspace(0, 10, 4, dtype=mx.int32)
    mx.linspace(3, 5, 1), mx.linspace(0, 1, 0), mx.linspace(0, 1, 2, True, None, mx.cpu)
    mx.eye(2), mx.eye(2, 3, 1), mx.eye(3, k=-1), mx.eye(2, 3, 5), mx.eye(0), mx.identity(2, None)
    mx.tri(-1, 2), mx.tri(2), mx.tri(2, 3, -1, mx.bool_), mx.tril(t), mx.triu(t, 1), mx.tril(m, -9)
"""

INVALID = """
    m.reshape(4, 2)
    m.reshape(-1, -1)
    m.reshape(-2, 3)
    m.reshape(shape=(3, 2))
    mx.reshape(m, (2.0, 3))
    mx.zeros((0, 2)).reshape(0, -1)
    t.flatten(2, 1)
    t.flatten(5)
    mx.unflatten(t, 0, (3,))
    mx.unflatten(t, 3, (1,))
    mx.expand_dims(m, 3)
    mx.expand_dims(m, (0, 0))
    mx.expand_dims(m, None)
    m.squeeze(0)
    m.squeeze(2)
    m.transpose(0, 0)
    m.transpose(0)
    m.transpose(())
    m.transpose(0, 2)
    m.transpose(0, 1, 2)
    m.swapaxes(0, 2)
    m.moveaxis(0, 2)
    mx.flip(m, 2)
    mx.broadcast_to(m, (3,))
    mx.broadcast_arrays(v, h)
    mx.broadcast_shapes()
    mx.broadcast_shapes((2,), (3,))
    mx.split(v, 2)
    mx.split(v, 0)
    mx.split(v, 1, 1)
    mx.split(v, [1], 1)
    mx.split(v, "a")
    mx.unstack(array(1))
    v.view(mx.int64)
    array(1).view(mx.int8)
    mx.concatenate([])
    mx.concatenate([m, v])
    mx.concatenate([m, m], 2)
    mx.concatenate([array(1), array(1)])
    mx.stack([])
    mx.stack([v, h])
    mx.stack([1, 2])
    mx.stack([v, h], 5)
    mx.stack([v, v], 2)
    mx.repeat(v, -1)
    mx.repeat(v, 2, 1)
    mx.repeat(v, v)
    mx.tile(v, -1)
    mx.roll(m, 1, 2)
    mx.roll(t, (1, 2), (0, 1, 2))
    mx.pad(v, -1)
    mx.pad(v, 1, "wrap")
    mx.pad(v, (1, 2, 3))
    mx.pad(t, [(1, 1), (1, 1)])
    mx.pad(v.astype(mx.uint8), 1, constant_values=None)
    mx.zeros(-1)
    mx.full(2, v)
    mx.full(2, 300, mx.uint8)
    mx.full(2, [1, 2])
    mx.arange(0, 3, 0)
    mx.arange(np.nan)
    mx.arange(np.inf)
    mx.arange(array(3))
    mx.arange(start=3)
    mx.arange(2, dtype=mx.bool_)
    mx.linspace(0, 1, -1)
    mx.eye(-1)
    mx.tril(v)
"""


test_calls_match_the_wheel = agreement_test(VALID, INVALID)


@pytest.mark.parametrize("name", [name for name in DTYPE_NAMES if name != "bool_"])
def test_creation_in_each_dtype_matches_the_wheel(name):
    assert_agrees(
        f"d = mx.{name}; mx.ones(2, d), mx.full(2, 3, d), mx.arange(1, 9, 3, d), "
        "mx.linspace(0, 8, 3, dtype=d), mx.tri(2, dtype=d)"
    )


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data(), numpy_strategies.array_shapes(max_dims=3, max_side=4))
def test_wide_pads_and_rolls_match_numpy(data, shape):
    values = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    a = mx.array(values)
    widths = [data.draw(st.tuples(st.integers(0, 9), st.integers(0, 9))) for _ in shape]
    mode = data.draw(st.sampled_from(["constant", "edge", "reflect", "symmetric"]))
    np.testing.assert_array_equal(mx.pad(a, widths, mode), np.pad(values, widths, mode))

    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=3))
    shifts = [data.draw(st.integers(-20, 20)) for _ in axes]
    np.testing.assert_array_equal(mx.roll(a, shifts, axes), np.roll(values, shifts, axes))


def test_sizes_past_32_bits():
    assert mx.concatenate([mx.zeros(2**30)] * 4).shape == (2**32,)
    assert mx.arange(2**60, 2**60 + 3).tolist() == [2**60, 2**60 + 1, 2**60 + 2]
    assert mx.full(1, 1e18, mx.int64).item() == 10**18
    with pytest.raises(OverflowError):
        mx.zeros((2**40, 2**40))


def test_linspace_hits_whole_numbers_and_its_end():
    assert mx.linspace(0, 49, 50, dtype=mx.int32).tolist() == list(range(50))
    assert mx.linspace(0.1, 0.7, 38, dtype=mx.float64).tolist()[::37] == [0.1, 0.7]


@pytest.mark.parametrize("layout", [((4,), (1,), 0), ((2,), (-1,), 0), ((2,), (1, 1), 0)])
def test_a_strided_view_cannot_leave_its_array(layout):
    with pytest.raises(ValueError, match="does not lie within"):
        mx.as_strided(mx.arange(3), *layout)

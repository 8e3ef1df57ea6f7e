"""The forms of the elementwise and copy kernels that only large or odd layouts take."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx

LARGE = 1 << 15
DTYPES = [
    "bool_",
    "uint8",
    "int16",
    "int32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
]


def numbers(shape, dtype="float32"):
    host = np.random.default_rng(0).integers(0, 7, shape).astype(getattr(np, dtype))
    return host, mx.array(host, getattr(mx, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_packs_with_a_tail_or_out_of_alignment(dtype):
    host, x = numbers(LARGE + 7, dtype)
    np.testing.assert_array_equal(x * x, host * host)
    np.testing.assert_array_equal(x[1:] * x[:-1], host[1:] * host[:-1])


@pytest.mark.sanitize
@pytest.mark.parametrize("other", [(), (256,), (160, 1), (2, 1, 256)])
def test_packs_with_broadcasting_and_mixed_widths(other):
    (a, x), (b, y) = numbers((2, 160, 256), "float16"), numbers(other)
    np.testing.assert_array_equal(mx.where(x > 2, x * y, 0.5), np.where(a > 2, a * b, 0.5))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex64"])
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 0, 2)])
def test_transposing_copies(dtype, order):
    host, x = numbers((3, 97, 130), dtype)
    np.testing.assert_array_equal(mx.contiguous(x.transpose(order)), host.transpose(order))


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex64"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concatenating_more_parts_than_one_launch_takes(dtype, axis):
    def parts(xp, x):
        first = x[(slice(None),) * axis + (slice(1),)]
        empty = x[(slice(None),) * axis + (slice(0),)]
        constant = xp.broadcast_to(xp.array(3, x.dtype), x.shape)
        return [x, x[::-1], first, empty, x.transpose(2, 0, 1), constant, x[:, :, ::-1], first, x]

    host, x = numbers((7, 7, 7), dtype)
    expected = np.concatenate(parts(np, host), axis)
    np.testing.assert_array_equal(mx.concatenate(parts(mx, x), axis), expected)


def test_concatenating_large_parts_and_parts_with_many_axes():
    host, x = numbers((200, 200))
    np.testing.assert_array_equal(mx.concatenate([x[:1], x.T]), np.concatenate([host[:1], host.T]))
    host, x = numbers((2,) * 11)
    np.testing.assert_array_equal(mx.concatenate([x, x.T], 3), np.concatenate([host, host.T], 3))


def test_more_axes_than_a_kernel_walks():
    host, x = numbers((2,) * 11)
    np.testing.assert_array_equal(x + x.T, host + host.T)


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32])
def test_a_fused_chain_rounds_as_its_steps_do(dtype):
    x, y = (mx.random.normal((LARGE,), key=mx.random.key(seed)).astype(dtype) for seed in (0, 1))
    with mx.stream(mx.cpu):
        expected = (x * y + x) * (1 / 3) - y
    assert mx.array_equal((x * y + x) * (1 / 3) - y, expected)


@pytest.mark.parametrize("function", [mx.tanh, mx.exp, mx.sigmoid])
def test_a_step_that_is_always_one_changes_no_later_bit(function):
    flags = mx.array([False, True])
    ones = flags**flags
    mx.eval(ones)
    assert function(flags**flags).tolist() == function(ones).tolist()


@pytest.mark.parametrize("dtype", ["bool_", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_conversions_out_of_range_are_the_cpus(dtype):
    x = mx.array([0.0, -0.9, -1.5, 300.7, 3e9, -3e9, 1e19, -1e19, 1e30, np.inf, -np.inf, np.nan])
    to = getattr(mx, dtype)
    assert x.astype(to).tolist() == x.astype(to, stream=mx.cpu).tolist()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.sampled_from([1, 2, -1, -3])), max_size=5),
    st.randoms(),
)
def test_any_view_is_read_and_written_in_order(axes, random):
    host, x = numbers([length for length, _ in axes])
    index = tuple(slice(None, None, step) for _, step in axes)
    order = random.sample(range(len(axes)), len(axes))
    np.testing.assert_array_equal(x[index].transpose(order), host[index].transpose(order))
    np.testing.assert_array_equal(x[index].transpose(order) + 1, host[index].transpose(order) + 1)
    host[index] += 1
    x[index] += 1
    np.testing.assert_array_equal(x, host)


@pytest.mark.large
def test_more_than_two_billion_elements():
    rows = (mx.arange(32769) % 251).astype(mx.uint8)
    x = mx.contiguous(mx.broadcast_to(rows[:, None], (32769, 65536)))
    for result in (x + 1, x[:, 7:] + 1, mx.contiguous(x.T).T + 1):
        assert mx.array_equal(result[:, -1], rows + 1)

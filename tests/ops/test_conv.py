"""Convolutions: random settings against NumPy, and edge cases against the MLX wheel."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import brazen.core as mx
from support.convolution import convolved
from support.op_probes import SEEDED
from support.ramps import assert_line_matches_wheel


@st.composite
def problems(draw):
    spatial = draw(st.integers(1, 3))

    def per_axis(low, high):
        return [draw(st.integers(low, high)) for _ in range(spatial)]

    groups = draw(st.sampled_from([1, 1, 2, 5]))
    channels, outputs = draw(st.sampled_from([(1, 1), (1, 2), (3, 1), (2, 11)]))
    lengths, taps = per_axis(1, 7), per_axis(1, 4)
    settings = {
        "stride": per_axis(1, 4),
        "padding": (per_axis(-1, 5), per_axis(-1, 5)),
        "kernel_dilation": per_axis(1, 2),
        "input_dilation": per_axis(1, 4),
        "groups": groups,
        "flip": draw(st.booleans()),
    }
    padded = (np.array(lengths) - 1) * settings["input_dilation"] + np.sum(settings["padding"], 0)
    assume(np.all(padded >= (np.array(taps) - 1) * settings["kernel_dilation"]))
    shapes = (
        (draw(st.integers(1, 2)), *lengths, groups * channels),
        (groups * outputs, *taps, channels),
    )
    return shapes, settings, draw(st.sampled_from([mx.float32, mx.float64]))


@SEEDED
@given(problems())
def test_values_and_gradients_are_exact_on_small_integers(problem):
    shapes, settings, dtype = problem
    rng = np.random.default_rng(0)
    x, w, dx, dw = (rng.integers(-3, 4, shape).astype(float) for shape in shapes * 2)
    expected = convolved(x, w, **settings)
    seed = rng.integers(-3, 4, expected.shape)
    (out,), (x_gradient, w_gradient) = mx.vjp(
        lambda x, w: mx.conv_general(x, w, **settings),
        [mx.array(x, dtype), mx.array(w, dtype)],
        [mx.array(seed, dtype)],
    )
    np.testing.assert_array_equal(out, expected)
    assert (np.array(x_gradient) * dx).sum() == (convolved(dx, w, **settings) * seed).sum()
    assert (np.array(w_gradient) * dw).sum() == (convolved(x, dw, **settings) * seed).sum()


@pytest.mark.parametrize("groups", [1, 4])
def test_half_types_accumulate_in_float32(groups):
    x, w = mx.ones((1, 1024, 4), mx.bfloat16), mx.ones((4, 1024, 4 // groups), mx.bfloat16)
    assert mx.conv1d(x, w, groups=groups).tolist() == [[[4096 // groups] * 4]]


def test_a_complex_weight_keeps_its_imaginary_part():
    x, w = np.arange(8.0).reshape(1, 4, 2), np.arange(12.0).reshape(3, 2, 2)
    result = mx.conv1d(mx.array(x), mx.array(w) * (1 + 2j))
    np.testing.assert_array_equal(result, convolved(x, w) * (1 + 2j))


def test_three_axes_take_groups():
    x, w = np.arange(108.0).reshape(1, 3, 3, 3, 4), np.arange(32.0).reshape(2, 2, 2, 2, 2)
    np.testing.assert_array_equal(
        mx.conv3d(mx.array(x), mx.array(w), groups=2), convolved(x, w, groups=2)
    )


@pytest.mark.parametrize(
    "settings",
    [{"groups": 0}, {"kernel_dilation": 2**62}, {"input_dilation": 2**62}, {"padding": 2**63 - 1}],
)
def test_absurd_settings_are_refused(settings):
    with pytest.raises(ValueError, match=r"\[conv_general\]"):
        mx.conv_general(mx.ones((1, 4, 2)), mx.ones((2, 2, 2)), **settings)


@pytest.mark.parametrize(
    "line",
    [
        "mx.conv1d(ramp(1, 4, 2), ramp(1, 2, 2).astype(mx.int32))",
        "mx.conv1d(ramp(1, 4, 2).astype(mx.float16), ramp(1, 2, 2))",
        # The wheel reads past the end of the input here.
        "mx.conv1d(ramp(1, 4, 2), ramp(1, 5, 2), stride=2).shape",
        "mx.conv1d(ramp(1, 0, 2), ramp(1, 1, 2), padding=1)",
        "mx.conv1d(ramp(1, 4, 0), ramp(1, 2, 0))",
        "mx.conv1d(ramp(1, 6, 1), ramp(1, 2, 1), padding=-1)",
        "mx.conv2d(ramp(1, 5, 4, 2), ramp(2, 2, 2, 1), [1, 2], (2, 0), 2, 2)",
        "mx.conv_general(ramp(1, 4, 1), ramp(1, 2, 1), padding=([-1], [0]), input_dilation=3)",
        "mx.conv_general(ramp(1, 3, 3, 1), ramp(1, 2, 2, 1), padding=(1, 0), stride=[2])",
        "mx.conv_general(ramp(1, 3, 3, 1), ramp(1, 2, 2, 1), padding=[], stride=[])",
        "mx.conv_transpose1d(ramp(1, 4, 1), ramp(1, 2, 1), 3, 2)",
        "mx.conv_transpose1d(ramp(1, 3, 4), ramp(2, 3, 2), 2, 1, 2, 3, 2)",
        "mx.conv_transpose2d(ramp(1, 3, 2, 2), ramp(3, 2, 3, 2), (2, 3), (0, 1), 1, (1, 0))",
        "mx.conv_transpose3d(ramp(1, 2, 2, 2, 2), ramp(1, 2, 3, 2, 2), 2, 1)",
        "[mx.convolve(ramp(5), ramp(k), 'same') for k in (2, 3, 4, 6)]",
    ],
)
def test_matches_the_wheel(line):
    assert_line_matches_wheel(line)


@pytest.mark.parametrize(
    "line",
    [
        "mx.conv1d(ramp(1, 4, 2).astype(mx.int32), ramp(1, 2, 2))",
        "mx.conv1d(ramp(1, 4, 2), ramp(1, 5, 2))",
        "mx.conv1d(ramp(1, 4, 2), ramp(1, 2, 3))",
        "mx.conv1d(ramp(1, 4, 2), ramp(1, 2, 2), stride=0)",
        "mx.conv1d(ramp(1, 4, 2), ramp(1, 2, 2), dilation=0)",
        "mx.conv1d(ramp(1, 4, 4), ramp(3, 2, 2), groups=2)",
        "mx.conv2d(ramp(1, 4, 2), ramp(1, 2, 2))",
        "mx.conv_general(ramp(1, 2), ramp(1, 2))",
        "mx.conv_general(ramp(1, 4, 2), ramp(1, 2, 2), padding=(1, 2))",
        "mx.convolve(ramp(0), ramp(2))",
        "mx.convolve(ramp(2), ramp(2), 'wrap')",
    ],
)
def test_fails_as_the_wheel_does(line):
    assert_line_matches_wheel(line, raises=True)

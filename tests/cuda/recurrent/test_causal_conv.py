"""The GPU's short convolution against float64."""

import numpy as np
import pytest

import brazen.core as mx
from cuda.recurrent.test_recurrence import sliced
from support import recurrent
from support.dense import assert_rounded_once, exact, normal


@pytest.mark.parametrize(
    ("steps", "channels", "taps", "dtype"),
    [
        pytest.param(19, 40, 4, "bfloat16", marks=pytest.mark.sanitize),
        (2, 40, 4, "bfloat16"),
        (1, 264, 4, "float16"),
        (0, 264, 4, "float16"),
        (25, 7, 11, "float32"),
        (9, 4, 1, "float32"),
        pytest.param(2051, 2304, 4, "bfloat16", marks=pytest.mark.large),
    ],
)
@pytest.mark.parametrize("has_options", [False, True])
def test_outputs_and_last_state(steps, channels, taps, dtype, has_options):
    rng = np.random.default_rng(0)
    x = sliced(rng, (3, steps, channels), dtype, start=3 if steps == 2 else 8)
    weight = normal(rng, (channels, taps, 1), dtype)
    state = normal(rng, (3, taps - 1, channels), dtype)
    bias = normal(rng, (channels,), dtype) if has_options else None
    mask, lengths = rng.random((3, steps)) < 0.7, np.array([-1, steps // 2, steps + 5], np.int32)
    options = (mx.array(mask), mx.array(lengths)) if has_options else ()
    if has_options:
        x = mx.where(options[0][..., None], x, mx.nan)
    # Nothing else refers to the product, so the kernel writes over it.
    results = mx.fast.causal_conv1d(x, weight, bias, state * 1, *options, silu=has_options)
    mx.eval(results)
    arrays = (a if a is None else exact(a) for a in (x, weight, bias, state))
    out, kept = recurrent.causal_conv1d(*arrays, *map(np.array, options), silu=has_options)
    assert_rounded_once(results[0], out)
    np.testing.assert_array_equal(exact(results[1]), kept)

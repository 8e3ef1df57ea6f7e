"""Top-k, top-p and min-p, against a sort in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import brazen.core as mx
from harness.inputs import reversed_, sliced, transposed, widened

INF, NAN = np.inf, np.nan


def by_sorting(row, top_k=0, top_p=1.0, min_p=0.0, min_keep=1, slack=0.0):
    """One row. `slack` moves both thresholds of probability, so as to keep more or fewer."""
    x = np.where(np.isnan(row), -INF, row).astype(np.float64)
    order = np.argsort(-x, kind="stable")
    falling = x[order]
    with np.errstate(invalid="ignore"):
        weights = np.where(falling == falling[0], 1, np.exp(falling - falling[0]))
    larger = np.r_[0, np.cumsum(weights)][np.searchsorted(-falling, -falling)] / weights.sum()
    ranks = np.arange(len(x))
    keep = (top_p >= 1) | (larger < top_p + slack) | (larger == 0)
    keep &= (weights >= min_p * (1 - slack)) | (ranks < max(min_keep, 1))
    keep &= (top_k < 1) | (ranks < top_k)
    x[order[~keep]] = -INF
    return x


def assert_filters(logits, **options):
    found = mx.fast.filter_logits(logits, **options)
    assert (found.shape, found.dtype) == (logits.shape, logits.dtype)
    found, logits = widened(found), widened(logits)
    for at in np.ndindex(logits.shape[:-1]):
        own = {name: np.broadcast_to(x, logits.shape[:-1])[at] for name, x in options.items()}
        fewest, most = (by_sorting(logits[at], **own, slack=slack) for slack in (-1e-6, 1e-6))
        assert_array_equal(found[at], np.where(found[at] == most, most, fewest), err_msg=str(own))


def logits_of(shape, spread=3.0, dtype=mx.float32):
    return mx.array(np.random.default_rng(0).normal(size=shape) * spread).astype(dtype)


SETTINGS = [
    {"top_k": 40},
    {"top_p": 0.9},
    {"min_p": 0.5, "min_keep": 30},
    {"top_k": 900, "top_p": 0.7, "min_p": 0.001},
]


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize(
    ("shape", "spread", "dtype"),
    [
        ((1, 9001), 0.1, mx.bfloat16),  # With many ties.
        ((2, 4500), 4.0, mx.float32),
        ((2, 100), 2.0, mx.float64),
        pytest.param((3, 151_936), 2.0, mx.bfloat16, marks=pytest.mark.slow),
        pytest.param((1, 262_144), 1.0, mx.float32, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_vocabularies(shape, spread, dtype, options):
    assert_filters(logits_of(shape, spread, dtype), **options)


ROW = st.fixed_dictionaries(
    {
        "logits": st.lists(
            st.sampled_from([0.0, -0.0, 1.0, -1.0, -2.5, 30.0, -3e38, 3e38, -INF, -INF, INF, NAN]),
            min_size=7,
            max_size=7,
        ),
        "top_k": st.integers(-1, 9),
        "top_p": st.sampled_from([-1.0, 0.0, 0.3, 0.62, 0.95, 1.0, 2.0]),
        "min_p": st.sampled_from([0.0, 0.05, 0.5, 1.0]),
        "min_keep": st.integers(0, 9),
    }
)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=str)
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.lists(ROW, min_size=4, max_size=4))
def test_each_row_has_its_own_settings_and_any_values(dtype, rows):
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    assert_filters(mx.array(columns.pop("logits"), dtype), **columns)


@pytest.mark.parametrize("value", [0.0, -INF, INF, NAN])
def test_a_row_of_equals(value):
    assert_filters(mx.full((3, 4100), value), top_k=np.array([4098, 0, 5]), top_p=0.5, min_p=0.1)


@pytest.mark.parametrize("layout", [sliced, reversed_, transposed])
def test_views_and_broadcast_settings(layout):
    assert_filters(layout(logits_of((2, 3, 50))), top_k=np.array([[3], [20]]), top_p=0.8)


def test_runs_repeat_and_may_write_over_their_input():
    logits = logits_of((1, 8200), 0.5)
    first = mx.fast.filter_logits(logits, top_p=0.5)
    assert mx.array_equal(first, mx.fast.filter_logits(logits * 1, top_p=0.5))
    assert_array_equal(first[0], by_sorting(widened(logits)[0], top_p=0.5))


def test_transforms():
    logits, counts = logits_of((3, 2, 9)), mx.array([1, 4, 2])
    expected = mx.fast.filter_logits(logits, top_k=counts[:, None])
    batched = mx.vmap(lambda x, k: mx.fast.filter_logits(x, top_k=k))
    assert mx.array_equal(batched(logits, counts), expected)
    slopes = mx.grad(lambda x: mx.exp(batched(x, counts)).sum())(logits)
    assert mx.allclose(slopes, mx.exp(expected))


def test_empty_arrays():
    for shape in (0, 5), (2, 0):
        assert mx.fast.filter_logits(mx.zeros(shape), top_p=0.5).shape == shape


@pytest.mark.parametrize(
    ("logits", "options", "cause"),
    [
        ([1, 2], {}, "logits"),
        (1.0, {}, "axis"),
        ([1.0, 2.0], {"top_k": 1.5}, "top_k"),
        ([[1.0, 2.0]], {"top_p": np.array([0.5, 0.5])}, r"top_p has shape \(2,?\)"),
    ],
)
def test_errors(logits, options, cause):
    with pytest.raises(ValueError, match=cause):
        mx.fast.filter_logits(mx.array(logits), **options)

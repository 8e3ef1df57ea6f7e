"""Draws respect their bounds and their distributions, in every dtype."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import brazen.core as mx
import brazen.nn as nn
from cli.commands import python

R = mx.random
KEY = R.key(7)
FLOATS = [mx.float16, mx.bfloat16, mx.float32, mx.float64]
INTEGERS = [mx.int8, mx.uint8, mx.int16, mx.uint16, mx.int32, mx.uint32, mx.int64, mx.uint64]
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def exact(x):
    return np.array(x.astype(mx.float64))


def rounded(value, dtype):
    return mx.array(value, dtype).item()


def fractions(count, dtype):
    """The uniform draws that KEY gives a distribution of this dtype."""
    return exact(R.uniform(shape=(count,), dtype=mx.result_type(dtype, mx.float32), key=KEY))


def lazy(value, dtype=None):
    """A bound whose value no builder can see."""
    return mx.array([value, value], dtype).max()


def assert_shares(indices, shares):
    expected = len(indices) * np.asarray(shares)
    counts = np.bincount(indices.astype(int), minlength=len(shares))
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all(), counts


@each_float
def test_uniform_stays_below_high(dtype):
    eps = mx.finfo(dtype).eps
    assert exact(R.uniform(1, 2, (50_000,), dtype, KEY)).max() < 2
    assert exact(nn.init.uniform(1, 2, dtype)(mx.zeros(50_000))).max() < 2
    assert set(R.uniform(1, 1 + 2 * eps, (999,), dtype, KEY).tolist()) == {1, 1 + eps}
    assert set(R.uniform(-1 - 2 * eps, -1, (999,), dtype, KEY).tolist()) == {-1 - 2 * eps, -1 - eps}
    assert R.uniform(3, 3, (2,), dtype, KEY).tolist() == [3, 3]


@each_float
@quick
@given(data=st.data())
def test_uniform_between_any_two_values(dtype, data):
    width = 32 if dtype == mx.bfloat16 else 8 * dtype.size
    finite = st.floats(mx.finfo(dtype).min, mx.finfo(dtype).max, width=width)
    low, high = sorted(rounded(data.draw(finite), dtype) for _ in range(2))
    bound = data.draw(st.sampled_from([mx.array, lazy]))
    draws = exact(R.uniform(bound(low, dtype), bound(high, dtype), (2000,), dtype, KEY))
    assert draws.min() >= low and (draws.max() < high or draws.max() == low)
    u, info = fractions(2000, dtype), mx.finfo(dtype)
    step = info.eps * max(-low, high, info.smallest_normal)
    assert_allclose(draws, low * (1 - u) + high * u, rtol=0, atol=4 * step)


@each_float
def test_uniform_over_the_whole_dtype(dtype):
    top = mx.finfo(dtype).max
    draws = exact(R.uniform(-top, top, (20_000,), dtype, KEY)) / top
    assert_shares((draws + 1) * 2, [1 / 4] * 4)


def truncated_quantiles(low, high, u):
    """By integrating the density in float64."""
    peak = min(max(0, low), high)
    reach = 40 / max(abs(peak), 4)
    x = np.linspace(max(low - peak, -reach), min(high - peak, reach), 400_001)
    density = np.exp(-x * (peak + x / 2))
    mass = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return peak + np.interp(u, mass / mass[-1], x)


@each_float
@pytest.mark.parametrize("bound", [float, lazy])
@pytest.mark.parametrize(
    ("low", "high"),
    [
        *[(-2, 2), (-math.inf, math.inf), (0, 2**-10), (1.5, 8), (2.0625, math.inf), (3, 3.0625)],
        *[(6, 100), (40, 41), (1024, math.inf), (-math.inf, -5), (-9, -8), (-30, 0.5)],
    ],
)
def test_truncated_normal(dtype, bound, low, high):
    draws = exact(R.truncated_normal(bound(low * 1.0), bound(high * 1.0), (4000,), dtype, KEY))
    assert np.isfinite(draws).all() and low <= draws.min() and draws.max() <= high
    u = fractions(4000, dtype)
    inner = abs(u - 0.5) < 0.495  # At the very ends, a step of `u` is a long way.
    expected = truncated_quantiles(low, high, u[inner])
    tolerance = 1e-8 if dtype == mx.float64 else max(mx.finfo(dtype).eps, 1e-5)
    assert_allclose(draws[inner], expected, rtol=tolerance, atol=min(tolerance, 1e-6))


def test_the_mean_of_a_far_tail():
    assert R.truncated_normal(6, 100, (20_000,), key=KEY).mean().item() == pytest.approx(
        6.158, 1e-3
    )
    assert R.truncated_normal(1e30, math.inf, key=KEY).item() == rounded(1e30, mx.float32)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (3, 4), (6, math.inf), (-math.inf, -6)])
def test_truncated_normal_has_the_derivatives_of_its_quantiles(low, high):
    def total(low, high):
        return R.truncated_normal(low, high, (50,), key=KEY).sum()

    slopes = mx.grad(total, (0, 1))(mx.array(float(low)), mx.array(float(high)))
    for slope, (a, b) in zip(slopes, 1e-3 * np.eye(2), strict=True):
        u = fractions(50, mx.float32)
        ends = [truncated_quantiles(low + s * a, high + s * b, u).sum() for s in (1, -1)]
        assert slope.item() == pytest.approx((ends[0] - ends[1]) / 2e-3, rel=2e-3, abs=1e-3)


@each_float
def test_gumbel_keeps_its_tail(dtype):
    draws = exact(R.gumbel((100_000,), dtype, KEY))
    assert draws.max() > 9
    eps = mx.finfo(dtype).eps
    assert_allclose(draws, -np.log(-np.log(fractions(100_000, dtype))), rtol=4 * eps, atol=4 * eps)


@each_float
@pytest.mark.parametrize(
    ("name", "beyond"),
    [("normal", lambda x: math.erfc(x / 2**0.5) / 2), ("laplace", lambda x: math.exp(-x) / 2)],
)
def test_symmetric_distributions(dtype, name, beyond):
    draws = exact(getattr(R, name)((200_000,), dtype, key=KEY))
    edges = [0, 0.7, 1.9, 3.3, math.inf]
    side = [beyond(a) - beyond(b) for a, b in itertools.pairwise(edges)]
    assert np.isfinite(draws).all()
    assert_shares(np.digitize(abs(draws), edges[1:]) + 4 * (draws < 0), side * 2)
    if dtype == mx.float64:
        assert len(np.unique(draws)) == len(draws)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@quick
@given(data=st.data())
def test_randint_between_any_two_values(dtype, data):
    values = st.integers(mx.iinfo(dtype).min, mx.iinfo(dtype).max)
    low, high = sorted(data.draw(values) for _ in range(2))
    bound = data.draw(st.sampled_from([mx.array, lazy]))
    draws = R.randint(bound(low, dtype), bound(high, dtype), (200,), dtype, KEY).tolist()
    assert low <= min(draws) and max(draws) < max(high, low + 1)
    offsets = np.array([draw - low for draw in draws], float)
    span = high - low
    assert_allclose(offsets, span * fractions(200, mx.float32), atol=1.05 + span * 2**-23)


@pytest.mark.parametrize("bound", [int, lazy])
@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (2**23, 2**23 + 3, mx.int32),
        (2**30, 2**30 + 3, mx.int32),
        (-(2**60), 3 - 2**60, mx.int64),
        (0, 3 * 2**22, mx.int32),
        (-(2**31), 2**30, mx.int32),
        (0, 3 * 2**30, mx.uint32),
        (-(2**62), 2**63 - 1, mx.int64),
    ],
)
def test_randint_gives_each_integer_its_share(bound, low, high, dtype):
    draws = R.randint(bound(low), bound(high), (30_000,), dtype, KEY).tolist()
    assert_shares(np.array([(draw - low) % 3 for draw in draws]), [1 / 3] * 3)
    assert_shares(np.array([(draw - low) * 3 // (high - low) for draw in draws]), [1 / 3] * 3)
    if high - low > 3:
        assert_shares(np.array([draw % 4 for draw in draws]), [1 / 4] * 4)


def test_randint_and_the_range_of_its_dtype():
    for low, high, dtype in [(0, 2**32, mx.int32), (-1, 5, mx.uint8), (0, 3, mx.bool_)]:
        with pytest.raises(ValueError, match=r"\[randint\].* lacks"):
            R.randint(low, high, dtype=dtype)
    draws = np.array(R.randint(lazy(-100), lazy(1000), (9999,), mx.uint8, KEY))
    assert_shares(draws // 64, [1 / 4] * 4)
    whole = R.randint(-(2**63), mx.array(2**63, mx.uint64), (9999,), mx.int64, KEY)
    assert_shares((np.array(whole) >> 62) + 2, [1 / 4] * 4)


@each_float
@pytest.mark.parametrize("p", [0, 2**-13, 0.3, 1 - 2**-8, 1])
def test_bernoulli(dtype, p):
    p = mx.array(p, dtype)
    assert_shares(np.array(R.bernoulli(p, (300_000,), KEY)), [1 - p.item(), p.item()])


@each_float
@pytest.mark.parametrize("p", [2**-11, 0.3, 0.99])
def test_dropout_drops_its_share(dtype, p):
    R.seed(0)
    assert_shares(exact(nn.Dropout(p)(mx.ones(100_000, dtype))) != 0, [p, 1 - p])


@each_float
@pytest.mark.parametrize("offset", [0, 2**-4, -(2**-4)])
@pytest.mark.parametrize("rows", [(), (2,)])
def test_categorical_depends_only_on_differences(dtype, offset, rows):
    shift = offset * mx.finfo(dtype).max
    logits = mx.array([shift, -math.inf, shift + 1, shift], dtype)
    weights = np.exp(exact(logits) - exact(logits).max())
    draws = R.categorical(mx.broadcast_to(logits, (*rows, 4)), num_samples=9999, key=KEY)
    assert_shares(np.array(draws).ravel(), weights / weights.sum())


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_categorical_draws_no_masked_entry_beside_a_logit_that_is_not_finite(special):
    logits = mx.array([[-math.inf, 1, special], [-math.inf, special, 1]])
    assert R.categorical(logits, key=KEY).tolist() == [2, 1]


def test_categorical_reaches_many_unlikely_entries_after_a_likely_one():
    count, weight = 250_000, 2e-8
    logits = mx.concatenate([mx.zeros(1), mx.full(count, math.log(weight))])
    draws = np.array(R.categorical(logits, num_samples=100_000, key=KEY))
    weights = np.array([1, count * weight / 2, count * weight / 2])
    assert_shares(np.digitize(draws, [1, count // 2]), weights / weights.sum())


@pytest.mark.cpu
def test_a_long_permutation_does_not_keep_the_order_of_ties():
    count = 1_100_000
    words = np.array(R.split(KEY, count // 2)).ravel()
    order = np.array(R.permutation(count, key=KEY)).astype(int)
    assert (np.bincount(order) == 1).all() and (np.diff(words[order].astype(int)) >= 0).all()
    ties = np.diff(words[order]) == 0
    assert ties.sum() > 100
    assert_shares(np.diff(order)[ties] > 0, [1 / 2] * 2)


def test_a_covariance_of_very_different_scales():
    scales = np.array([1e-3, 1, 1e3, 1e-1])
    correlation = np.full((4, 4), 0.6) + 0.4 * np.eye(4)
    cov = mx.array(correlation * np.outer(scales, scales), mx.float32)
    draws = exact(R.multivariate_normal(mx.zeros(4), cov, (20_000,), key=KEY))
    assert_allclose(np.cov((draws / scales).T), correlation, atol=0.05)


def test_a_matrix_that_is_no_covariance_gives_nan():
    cov = mx.array([[1.0, 2], [2, 1]])
    assert mx.isnan(R.multivariate_normal(mx.zeros(2), cov, key=KEY)).all()


@each_float
@pytest.mark.parametrize("name", ["glorot_normal", "glorot_uniform", "he_normal", "he_uniform"])
def test_initializers_have_their_deviation(dtype, name):
    R.seed(0)
    weights = exact(getattr(nn.init, name)(dtype)(mx.zeros((400, 400))))
    assert weights.std() == pytest.approx(0.05, 0.015) and abs(weights.mean()) < 6e-4


def test_sparse_rounds_up_only_a_true_fraction():
    assert (nn.init.sparse(0.07)(mx.zeros((2, 100))) == 0).sum(1).tolist() == [7, 7]


@pytest.mark.cpu
def test_forked_workers_differ_unless_seeded():
    code = """
        import os
        import brazen.core as mx

        state = [mx.random.state]
        draw = mx.compile(lambda: mx.random.uniform(shape=(3,)), state, state)

        def round_of_forks():
            draw().tolist()
            for _ in range(2):
                if os.fork() == 0:
                    print(draw().tolist(), flush=True)
                    os._exit(0)
                os.wait()
            print(draw().tolist(), flush=True)

        round_of_forks()
        mx.random.seed(1)
        round_of_forks()
    """
    lines = python(code).stdout.splitlines()
    R.seed(1)
    seeded = [str(R.uniform(shape=(3,)).tolist()) for _ in range(2)][1]
    assert len(set(lines[:3])) == 3 and lines[3:] == [seeded] * 3

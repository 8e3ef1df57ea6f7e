"""The float32 functions, over their whole range, against float64."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import brazen.core as mx
from support.special import erf, erfinv

# The bound that the manual states, in units in the last place.
MAX_ULPS = 4

SPECIAL = [0.0, 1.0, 2.0, 3.0, 0.5, np.inf, np.nan, 1e-45, 1e-38, 3e38, 88.7, 89.4, 103.0, 2.0**24]
SPECIAL = np.array(SPECIAL + [-value for value in SPECIAL], np.float32)

UNARY = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": erf,
    "erfinv": erfinv,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def samples(seed, count=8000):
    """Every exponent, the ranges where routines change method, and the approaches to 1 and kπ/2."""
    rng = np.random.default_rng(seed)
    parts = [rng.integers(0, 2**32, count, np.uint32).view(np.float32)]
    parts += [rng.uniform(-bound, bound, count) for bound in (1.1, 6, 110)]
    parts += [(1 - 2 ** rng.uniform(-24, 0, count)) * rng.choice([-1, 1], count)]
    parts += [np.round(2 ** rng.uniform(0, 21, count)) * np.pi / 2]
    return np.concatenate([part.astype(np.float32) for part in [*parts, SPECIAL]])


def assert_accurate(result, exact, floor=0.0):
    """`floor` is the least magnitude whose last place counts, for results that cancel."""
    result = np.array(result)
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    assert_array_equal(result[~finite], rounded[~finite])
    unit = np.spacing(np.maximum(np.abs(rounded), floor).astype(np.float32))
    assert np.max((np.abs(result - exact) / unit)[finite]) <= MAX_ULPS
    assert_array_equal(np.signbit(result[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    x = samples(0)
    assert_accurate(getattr(mx, name)(mx.array(x)), UNARY[name](x.astype(np.float64)))


def pairs():
    rng = np.random.default_rng(1)
    a = samples(2)
    b = np.where(rng.random(a.size) < 0.3, rng.integers(-9, 9, a.size), rng.permutation(a))
    a = np.concatenate([a, np.repeat(SPECIAL, SPECIAL.size)])
    b = np.concatenate([b, np.tile(SPECIAL, SPECIAL.size)]).astype(np.float32)
    return a * np.float32(1), b  # The product quiets signalling NaNs, which pow treats apart.


def test_power():
    a, b = pairs()
    assert_accurate(mx.array(a) ** mx.array(b), a.astype(np.float64) ** b)


def test_logaddexp():
    a, b = pairs()
    exact = np.logaddexp(a.astype(np.float64), b)
    assert_accurate(mx.logaddexp(mx.array(a), mx.array(b)), exact, floor=1.0)


def test_exact_powers_stay_exact():
    for base, logarithm, count in ((2.0, mx.log2, 127), (10.0, mx.log10, 11)):
        powers = base ** mx.arange(count, dtype=mx.float32)
        assert powers.tolist() == [base**k for k in range(count)]
        assert logarithm(powers).tolist() == list(range(count))


@pytest.mark.parametrize("name", UNARY)
def test_a_result_does_not_depend_on_its_lane(name):
    x = np.random.default_rng(3).permutation(samples(3, 40))
    whole = np.array(getattr(mx, name)(mx.array(x)))
    assert_array_equal(np.array(getattr(mx, name)(mx.array(x[5:][::-1].copy()))), whole[5:][::-1])


def test_float64_erfinv_inverts_erf():
    x = np.concatenate([np.linspace(-1, 1, 201), 1 - 2.0 ** -np.arange(1, 53), [1e-300, 1e-9, 2]])
    result = mx.erfinv(mx.array(x, mx.float64))
    # The reference loses up to three digits as it forms 1 - x.
    np.testing.assert_allclose(np.array(result), erfinv(x), rtol=1e-13)

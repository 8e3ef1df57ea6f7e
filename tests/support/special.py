"""Float64 references for functions that NumPy lacks."""

import math
from statistics import NormalDist

import numpy as np

erf = np.vectorize(math.erf, otypes=[np.float64])


def _erfinv(x):
    if not abs(x) < 1:
        return math.copysign(math.inf, x) if abs(x) == 1 else math.nan
    if abs(x) < 1e-3:  # 1 - x would round x's digits away; the next term is under 1e-18.
        t = x * math.sqrt(math.pi) / 2
        return t * (1 + t**2 / 3 + 7 * t**4 / 30)
    return math.copysign(NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2), x)


erfinv = np.vectorize(_erfinv, otypes=[np.float64])


def logaddexp(a, b):
    """Also takes complex numbers, whose imaginary parts must be small enough not to wrap."""
    return np.log(np.exp(a) + np.exp(b)) if np.iscomplexobj(a) else np.logaddexp(a, b)

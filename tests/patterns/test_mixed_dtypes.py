"""Random chains through booleans, integers and floats into a reduction, against NumPy.

The values are small whole numbers, so every dtype holds them and no order of sums matters.
"""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import brazen.core as mx
from patterns.test_router import in_a_slow_run

DTYPES = ["bool_", "uint8", "int8", "int16", "uint32", "int32", "int64", "float16", "float32"]
STEPS = [
    lambda xp, a, b: xp.maximum(a, b),
    lambda xp, a, b: xp.where(a > b, b, a),
    lambda xp, a, b: a * (b > 0),
    lambda xp, a, b: a == b,
    lambda xp, a, b: xp.logical_or(a, b),
    lambda xp, a, b: xp.minimum(a + xp.ones_like(a), b),
]
# Each is large enough for its device to fuse. Few results make a GPU split the reduction.
SHAPES = {
    "gpu": [(1, 40_000), (3, 12_289), (16, 4096), (4100, 8), (33, 40, 28), (300, 130)],
    "cpu": [(1, 300_000), (3, 90_001), (2048, 4096), (33_000, 8), (33, 400, 28), (600, 500)],
}


def program(xp, arrays, seed):
    choose = random.Random(seed)
    value = arrays[0]
    for _ in range(choose.randint(1, 4)):
        dtype = getattr(xp, choose.choice(DTYPES))
        operands = (a.astype(dtype) for a in (value, choose.choice(arrays)))
        value = choose.choice(STEPS)(xp, *operands)
    name = choose.choice(["sum", "sum", "mean", "mean", "max", "min", "any", "all"])
    if value.dtype == xp.float16 or choose.random() < 0.5:
        value = value.astype(xp.float32)
    total = getattr(xp, name)(value, choose.choice([None, 0, -1, -1, (0, -1)]), keepdims=True)
    if choose.random() < 0.3:  # Along the last axis, this makes it a row program.
        return value.astype(xp.float32) * total.astype(xp.float32)
    return total


@pytest.mark.parametrize("seed", [*range(4), *(in_a_slow_run(seed) for seed in range(4, 150))])
def test_a_chain_and_its_reduction(seed):
    rng = np.random.default_rng(seed)
    shapes = SHAPES["gpu" if mx.default_device() == mx.gpu else "cpu"]
    shape = shapes[seed % len(shapes)]
    arrays = [
        rng.integers(4, size=size, dtype=np.uint8).astype(getattr(np, rng.choice(DTYPES)))
        for size in (shape, shape, shape[-1:], (*shape[:-1], 1))
    ]
    found = program(mx, [mx.array(a) for a in arrays], seed)
    expected = program(np, arrays, seed)
    assert_allclose(np.array(found, np.float64), expected.astype(np.float64), rtol=1e-6)

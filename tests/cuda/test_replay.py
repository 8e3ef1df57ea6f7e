"""Steps that repeat are replayed as graphs, with whatever changed patched in."""

import numpy as np

import brazen.core as mx


def test_a_repeated_step_follows_its_changing_scalars_sizes_and_addresses():
    def step(x, number, length):
        for layer in range(150):
            x = (x[:length][::-1] * 3 + (number + layer)) % 101
        return x

    random, kept = np.random.default_rng(0), []
    for number in range(10):
        length = int(random.integers(200, 900)) if number % 2 else 500
        host = random.integers(0, 101, 1000, np.int32)
        result = step(mx.array(host), number, length)
        mx.async_eval(result)
        kept.append((result, step(host, number, length)))
    for result, expected in kept:
        np.testing.assert_array_equal(result, expected)

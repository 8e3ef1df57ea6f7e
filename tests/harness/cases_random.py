"""Rows for random bits, against Threefry-2x32 written in NumPy."""

import numpy as np

import brazen.core as mx
from harness.case import Case, Index

KEY = Index((2,), 2**31 - 1)


def words(key, count):
    half = (count + 1) // 2
    x, y = np.append(np.arange(count), [0] * (count % 2)).astype(np.uint32).reshape(2, half)
    schedule = np.array([*key, key[0] ^ key[1] ^ 0x1BD11BDA], np.uint32)
    x, y = x + schedule[0], y + schedule[1]
    for group in range(1, 6):
        for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << bits | y >> 32 - bits) ^ x
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + group
    return np.concatenate([x, y])[:count]


CASES = [
    Case(
        "random.split",
        lambda key: mx.random.split(key.astype(mx.uint32), 2053),
        lambda key: words(key, 2 * 2053).reshape(-1, 2),
        [(KEY,)],
        ("uint32",),
        differentiable=False,
    ),
    Case(
        "random.uniform",
        lambda high, key: mx.random.uniform(0, high, (3, 5), key=key.astype(mx.uint32)),
        lambda high, key: high * words(key, 15).reshape(3, 5) / 2**32,
        [((5,), KEY)],
        ("float32",),
    ),
]

import numpy as np
import pytest

import brazen.core as mx
from support.mlx_wheel import assert_matches_wheel

CALLS = [
    "mx.vmap(lambda x: s)(a)",
    "mx.vmap(lambda x: x * 2, in_axes=-1, out_axes=-1)(a)",
    "mx.vmap(lambda x, y: x * y, in_axes=(0, None))(a, 2.0)",
    "mx.vmap(lambda x, y: x * y, in_axes=(1, None), out_axes=1)(a, s)",
    "mx.vmap(lambda x: x['a'] + x['b'], in_axes={'a': 0, 'b': None})({'a': a, 'b': s})",
    "mx.vmap(lambda x: x[0] + x[1], in_axes=[0, None])([a, s])",
    "mx.vmap(lambda x: x, in_axes=(1,), out_axes=(1,))(a)",
    "mx.vmap(lambda x: {'p': x, 'q': (x.sum(), -x)}, out_axes={'p': 1, 'q': 0})(a)",
    "mx.vmap(lambda x, y: x, in_axes=(0, 1))(a, a)",
    "mx.vmap(lambda x, y: x, in_axes=(0,))(a, a)",
    "mx.vmap(lambda x, y: x, in_axes=(None, None))(a, a)",
    "mx.vmap(lambda x: x, in_axes=2)(a)",
    "mx.vmap(lambda x, y: x)(a, y=a)",
    "mx.vmap(lambda x: (x, 1))(a)",
    "mx.vmap(lambda x: x.sum().item())(a)",
    "mx.vmap(mx.vmap(lambda x, y: x * y, (0, None)), (None, 0))(a[0], a[1])",
    "mx.vmap(mx.grad(lambda x: (x * x * x).sum()))(a)",
    "mx.grad(lambda x: mx.vmap(lambda r: (r * x[0]).max())(x).sum())(a)",
    "mx.vmap(lambda k: mx.random.uniform(shape=(2,), key=k))(mx.random.split(mx.random.key(1), 3))",
]


@pytest.mark.parametrize("call", CALLS)
def test_calls_match_the_wheel(call):
    arrays = "m.mx.array(2.0), m.mx.arange(6.0).reshape(2, 3)"
    assert_matches_wheel(f"lambda m: (lambda mx, s, a: {call})(m.mx, {arrays})")


def test_empty_batch():
    assert mx.vmap(lambda x: mx.sort(x).sum())(mx.zeros((0, 3))).shape == (0,)


def test_an_output_without_an_axis_must_not_vary():
    x = mx.ones((2, 3))
    assert mx.vmap(lambda x: (x, mx.array(1)), out_axes=(0, None))(x)[1].shape == ()
    with pytest.raises(ValueError, match="varies across the batch"):
        mx.vmap(lambda x: (x, x), out_axes=(0, None))(x)


def per_row(f):
    return lambda x: mx.vmap(f)(mx.stack([x, 2 * x])).sum(0)


def forward(f):
    return lambda x: mx.jvp(f, [x], [mx.ones_like(x)])[1][0]


def reverse(f):
    return lambda x: mx.vjp(f, [x], [mx.ones_like(x)])[1][0]


# Each transform, and what it makes of the polynomial that an elementwise function computes.
TRANSFORMS = [
    (per_row, lambda p: p + p(np.polynomial.Polynomial([0, 2]))),
    (forward, lambda p: p.deriv()),
    (reverse, lambda p: p.deriv()),
    (mx.compile, lambda p: p),
    (mx.checkpoint, lambda p: p),
]


@pytest.mark.parametrize("seed", range(60))
def test_transforms_compose_in_any_order(seed):
    rng = np.random.default_rng(seed)
    polynomial = np.polynomial.Polynomial([0, 3, 0, 0, 0, 0, 1])

    def f(x):
        return x * x * x * x * x * x + 3 * x

    for choice in rng.integers(0, len(TRANSFORMS), 5):
        transform, effect = TRANSFORMS[choice]
        f, polynomial = transform(f), effect(polynomial)
    for _ in range(2):  # The second call repeats compiled graphs.
        x = rng.uniform(-1, 1, 3)
        np.testing.assert_allclose(f(mx.array(x, mx.float64)), polynomial(x), 1e-9, 1e-12)

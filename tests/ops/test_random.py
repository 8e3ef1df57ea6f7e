from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import brazen.core as mx
from support.mlx_wheel import assert_matches_wheel
from support.statements import run_statements

KEY = mx.random.key(7)


def test_known_values():
    halves = mx.random.split(mx.random.key(0))
    assert halves.tolist() == [[4146024105, 967050713], [2718843009, 1272950319]]
    mx.random.seed(0)
    assert_allclose(mx.random.uniform(shape=(3,)), [0.87241435, 0.11105156, 0.27708054], 1e-7)
    assert mx.random.state[0].tolist() == halves[0].tolist()
    mx.random.seed(0)
    assert_allclose(mx.random.normal((3,)), [1.13787842, -1.22095466, -0.59153634], 1e-6)


@pytest.mark.parametrize(
    "source",
    [
        "R.key(2**64 - 1), R.split(key, 0), R.split(key, 37), R.split(R.split(key, 2).T[0])",
        "[R.uniform(shape=(n,), key=key) for n in (0, 1, 2, 15, 33, 4096, 4097, 100_001)]",
        "[R.uniform(-0.3, 1.7, (9999,), d, key) for d in (None, mx.float16, mx.bfloat16)]",
        "R.uniform(f, 5, (3, 4), key=key)",
        "R.seed(3); [R.uniform() for _ in range(5)], list(R.state), len(R.state)",
        "[R.randint(*b, (999,), key=key) for b in [(-5, 5), (5, 0), (-10**5, 7), (1000, 2**17)]]",
        "R.randint(0, 99, (9,), mx.int64, key), R.randint(0.5, 2.5, (99,), key=key)",
        "R.randint(0, 2, (9,), mx.bool_, key), R.randint(0, 256, (999,), mx.uint8, key)",
        "R.bernoulli(key=key), R.bernoulli(f / 4, key=key)",
        "R.bernoulli(A(0.3, mx.bfloat16), (9999,), key), R.bernoulli(1.0, (9,), key)",
        "R.permutation(999, key=key), R.permutation(0, key=key), R.permutation(a, 1, key)",
        "[R.categorical(x, key=key) for x in (f, f[None], a / 9, a.astype(mx.bfloat16))]",
        "R.categorical(f, num_samples=999, key=key), R.categorical(f, shape=(3, 5), key=key)",
        "R.categorical(a / 9, 0, (9, 4), key=key), R.categorical(a / 9, 0, None, 9, key)",
        "R.categorical(A([np.inf, 1, np.inf]), num_samples=99, key=key)",
        "R.categorical(A([-np.inf] * 3), num_samples=99, key=key)",
        "mx.vmap(lambda k: R.uniform(shape=(3, 5), key=k))(R.split(key, 4))",
        "mx.vmap(mx.vmap(R.split))(R.split(key, 6).reshape(2, 3, 2))",
        "mx.vmap(lambda x, k: R.categorical(x, key=k))(a / 9, R.split(key, 3))",
    ],
)
def test_draws_equal_the_wheels(source):
    assert_matches_wheel(run_statements, source, rtol=0, atol=0, raises=False)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "call",
    [
        "normal((999,), {}, key=key)",
        "normal((99, 4), {}, f, 0.7, key)",
        "truncated_normal(-0.3, 1.7, (999,), {}, key)",
        "truncated_normal(-f, f, None, {}, key)",
        "laplace((999,), {}, 0.3, 0.7, key)",
    ],
)
def test_draws_through_transcendentals_are_close_to_the_wheels(call, dtype):
    assert_matches_wheel(run_statements, "R." + call.format("mx." + dtype), raises=False)


@pytest.mark.parametrize(
    "source",
    [
        "R.normal((9,), mx.complex64, 1 + 1j, 2.0, key)",
        "R.normal((9,), mx.float64, key=key).astype(mx.float32)",
        "R.gumbel((999,), key=key)",
        "R.truncated_normal(2, 1, (2,), key=key)",
        "R.multivariate_normal(f[:2], A([[2.0, 1], [1, 3]]), (5,), key=key)",
        "R.multivariate_normal(a[:, :2], mx.eye(2) * f[:3, None, None], (4, 1), key=key)",
        "mx.grad(lambda x, y: R.uniform(x, y, (3,), key=key).sum(), (0, 1))(A(1.0), A(2.0))",
        "mx.grad(lambda x, y: R.normal((3, 4), None, x, y, key).sum(), (0, 1))(f, f)",
        "mx.grad(lambda x: R.truncated_normal(0, x, (3,), key=key).sum())(A(2.0))",
    ],
)
def test_edges_match_the_wheel(source):
    assert_matches_wheel(run_statements, source, raises=False)


@pytest.mark.parametrize(
    "call",
    [
        "key(-1)",
        "state[1]",
        "split(key, -1)",
        "split(A([1, 2]))",
        "uniform(key=R.split(key))",
        "uniform(dtype=mx.complex64)",
        "uniform(f, 5)",
        "normal((-1,))",
        "normal(dtype=mx.int32)",
        "normal(loc=f)",
        "randint(0, 2, dtype=mx.float32)",
        "bernoulli(1)",
        "bernoulli(f, ())",
        "truncated_normal(-f, f, ())",
        "gumbel(dtype=mx.int32)",
        "laplace(dtype=mx.int32)",
        "categorical(f, shape=(2,), num_samples=2)",
        "categorical(a, shape=(1,))",
        "categorical(a, 2)",
        "categorical(f[:0])",
        "permutation(-1)",
        "permutation(A(3))",
        "multivariate_normal(f[:2], mx.eye(2), dtype=mx.float16)",
        "multivariate_normal(f[:3], mx.eye(2))",
    ],
)
def test_errors_match_the_wheel(call):
    assert_matches_wheel(run_statements, "R." + call, raises=True)


def test_float64_uniform_has_its_full_precision():
    draws = np.array(mx.random.uniform(shape=(10_000,), dtype=mx.float64, key=KEY))
    assert 0 <= draws.min() < draws.max() < 1
    # Both means have a standard deviation of 0.003.
    assert_allclose([draws.mean(), (draws * 2**40 % 1).mean()], 0.5, atol=0.015)


def test_a_masked_logit_is_never_drawn():
    allowed = mx.random.bernoulli(0.01, (50_000,), KEY)
    logits = mx.where(allowed, mx.random.normal((50_000,), key=KEY), -np.inf)
    assert allowed[mx.random.categorical(logits, num_samples=200_000, key=KEY)].all()
    assert mx.random.categorical(mx.array([[1, np.nan, 2]]), key=KEY).item() < 3


def test_a_singular_covariance():
    draws = np.array(mx.random.multivariate_normal(mx.zeros(3), mx.ones((3, 3)), (4000,), key=KEY))
    # Each entry has a standard deviation of 0.022.
    assert_allclose(np.cov(draws.T), np.ones((3, 3)), atol=0.11)


def test_each_thread_has_its_own_key():
    def seeded():
        unseeded = mx.random.state[0].tolist()
        mx.random.seed(9)
        return unseeded, mx.random.state[0].tolist()

    mx.random.seed(5)
    with ThreadPoolExecutor(1) as pool:
        before, after = pool.submit(seeded).result()
    assert before != [0, 5]
    assert after == [0, 9]
    assert mx.random.state[0].tolist() == [0, 5]


def test_a_compiled_function_advances_the_key_as_eager_calls_do():
    def draws(function):
        mx.random.seed(1)
        first = [function() for _ in range(3)]
        return [x.item() for x in (*first, mx.random.uniform(), mx.random.uniform())]

    compiled = mx.compile(lambda: mx.random.uniform(), mx.random.state, mx.random.state)
    assert draws(compiled) == draws(mx.random.uniform)


def test_vmap_draws_from_each_distribution_as_a_loop_does():
    def draw(logits, key):
        return mx.random.categorical(logits, num_samples=20, key=key)

    logits, keys = mx.random.normal((3, 9), key=KEY), mx.random.split(KEY, 3)
    expected = [draw(*pair).tolist() for pair in zip(logits, keys, strict=True)]
    assert mx.vmap(draw)(logits, keys).tolist() == expected

"""Schedules are cached by a graph's structure, and must be right for every graph that shares it."""

import json
import threading

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python

MODULUS = 251
OPS = [
    lambda m, a, b, n: a + b,
    lambda m, a, b, n: a * b % MODULUS,
    lambda m, a, b, n: (a - n) % MODULUS,
    lambda m, a, b, n: m.where(a > b, a, b + n),
    lambda m, a, b, n: a[::-1],
    lambda m, a, b, n: (a.sum(0, keepdims=True) + b) % MODULUS,
    lambda m, a, b, n: a[n % a.shape[0]] * 2 + b,
    lambda m, a, b, n: m.cumsum(a, 1) % MODULUS,
    lambda m, a, b, n: m.concatenate([a[:1], b[1:]]),
    lambda m, a, b, n: written(m, a, n % a.shape[0], b[0]),
    lambda m, a, b, n: written(m, a, slice(None, None, -1), a),
]


def written(module, a, index, update):
    copy = module.array(a)
    copy[index] = update
    return copy


def random_function(random, inputs):
    """Gives some of its values, at times one twice, or an input."""
    count = int(random.integers(3, 24))
    code = [
        (random.choice(OPS), *random.integers(max(0, i - 4), inputs + i, 2)) for i in range(count)
    ]
    outputs = [*random.integers(0, inputs + count, inputs - 1), inputs + count - 1]

    def function(module, values, number):
        values = list(values)
        for op, a, b in code:
            values.append(op(module, values[a], values[b], number))
        return [values[output] % MODULUS if output % 3 else values[output] for output in outputs]

    return function


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_a_repeated_graph_follows_its_lengths_numbers_and_holders(seed, compiles):
    random = np.random.default_rng(seed)
    function = random_function(random, 3)

    def ours(values, number):
        return function(mx, values, number)

    step = mx.compile(ours) if compiles else ours
    kept = []
    for rows in random.integers(4, 8, 2):
        expected = list(random.integers(0, MODULUS, (3, rows, 5), np.int32))
        state = [mx.array(each) for each in expected]
        for turn in range(10):
            number = turn // 4
            expected = [
                (each % MODULUS).astype(np.int32) for each in function(np, expected, number)
            ]
            state = step(state, number)
            if random.random() < 0.2:
                kept.append((state[0], expected[0]))
            if turn % 2:
                mx.eval(state[int(random.integers(3))])
            state = [each % MODULUS for each in state]
            random.choice([mx.eval, mx.eval, mx.async_eval, len])(state)
        kept += zip(state, expected, strict=True)
    for result, wanted in kept:
        np.testing.assert_array_equal(np.array(result) % MODULUS, wanted)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.int8])
@pytest.mark.parametrize("size", [1, 70, 1 << 15])
def test_a_fused_step_stores_each_value_that_is_held(dtype, size):
    def chain(x, finish):
        scaled = finish(x * 3)
        positive = finish(scaled > 0)
        widened = finish(finish(scaled * scaled).astype(mx.float32))
        return scaled, positive, widened, finish(mx.where(positive, widened, -1))

    def at_once(a):
        mx.eval(a)
        return a

    host = np.random.default_rng(0).normal(0, 3, size)
    fused = chain(at_once(mx.array(host).astype(dtype)), lambda a: a)
    mx.eval(fused)
    for result, alone in zip(fused, chain(mx.array(host).astype(dtype), at_once), strict=True):
        assert result.dtype == alone.dtype
        assert result.tolist() == alone.tolist()


def traced(program, tmp_path):
    path = tmp_path / "trace"
    python(program, env=environment(BRAZEN_TRACE=path, BRAZEN_CUDA_TRACE="0"))
    return [event["name"] for event in json.loads(path.read_text()) if event["ph"] == "X"]


def test_a_growing_cache_needs_one_schedule(tmp_path):
    program = """
        import brazen.core as mx
        cache, x = mx.zeros((300, 4)), mx.ones((1, 4))
        mx.eval(cache, x)
        for length in range(1, 300, 7):
            cache[length : length + 1] = x * length
            x = cache[: length + 1].max(0, keepdims=True) / length
            mx.eval(x)
        assert x.tolist() == [[1.0] * 4]
    """
    assert traced(program, tmp_path).count("schedule") == 2


def test_an_optimizer_step_with_three_results_is_one_kernel(tmp_path):
    program = """
        import brazen.core as mx
        @mx.compile
        def step(p, m, v, g):
            m, v = 0.9 * m + 0.1 * g, 0.9 * v + 0.1 * g * g
            return p - m / mx.sqrt(v), m, v
        mx.eval(step(*[mx.array([1.0, 2.0]) for _ in range(4)]))
    """
    assert traced(program, tmp_path).count("Elementwise") == 1


@pytest.mark.cpu
def test_a_compiled_call_that_fails_half_way_loses_nothing():
    @mx.compile
    def step(x, matrix):
        doubled = mx.cumsum(x * 2)  # This writes over `x`.
        return doubled, mx.linalg.cholesky(matrix * doubled[1]), mx.cumsum(doubled)

    for _ in range(3):
        x = mx.arange(1000.0)
        mx.eval(x)
        doubled, root, later = step(x, -mx.eye(2))
        del x
        for _ in range(2):
            with pytest.raises((RuntimeError, ValueError), match="positive"):
                mx.eval(doubled, root, later)
        expected = np.cumsum(np.arange(1000.0) * 2)
        np.testing.assert_array_equal(doubled, expected)
        np.testing.assert_allclose(later, np.cumsum(expected), rtol=1e-6)


@pytest.mark.cpu
def test_a_failure_in_a_result_that_was_not_asked_for_is_not_raised():
    step = mx.compile(lambda matrix: (mx.linalg.cholesky(matrix), matrix.sum()))
    root, total = step(-mx.eye(2))
    assert total.item() == -2
    with pytest.raises((RuntimeError, ValueError), match="positive"):
        mx.eval(root)


@pytest.mark.cpu
def test_another_thread_can_take_over_a_long_compiled_call():
    @mx.compile
    def sorts(x):
        for _ in range(12):
            x = mx.sort((x * 7 + 1) % 1_000_003)
        return x, x.sum()

    expected = np.arange(1_000_000)
    values, total = sorts(mx.array(expected, mx.int64))
    other = threading.Thread(target=mx.eval, args=[total])
    other.start()
    mx.eval(values)
    other.join()
    for _ in range(12):
        expected = (expected * 7 + 1) % 1_000_003
    np.testing.assert_array_equal(values, np.sort(expected))
    assert total.item() == expected.sum()


def test_a_compiled_result_can_be_used_under_a_transform_before_it_is_evaluated():
    scale = mx.compile(lambda x: x * 2 + 1)

    def loss(w):
        value = (w * (weights.pop() + 1)).sum()
        mx.eval(value)
        return value

    weights = [scale(mx.array([1.0, 2.0]))]
    assert mx.grad(loss)(mx.ones(2)).tolist() == [4.0, 6.0]


@pytest.mark.cpu
def test_a_long_compiled_call_keeps_its_schedule_through_pauses(tmp_path):
    program = """
        import time, brazen.core as mx
        x = mx.arange(500_000)
        mx.eval(mx.sort(-x))
        start = time.perf_counter()
        mx.eval(mx.sort(-x))
        count = int(0.6 / (time.perf_counter() - start))
        @mx.compile
        def sorts(x):
            for _ in range(count):
                x = mx.sort(-x)
            return mx.cumsum(x)
        mx.eval(mx.argmax(x), sorts(x))
    """
    names = traced(program, tmp_path)
    assert "plan" not in names[names.index("ArgReduce") :]

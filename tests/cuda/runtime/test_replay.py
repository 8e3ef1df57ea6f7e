"""Steps that repeat are replayed as graphs, with whatever changed patched in."""

import json

import numpy as np

import brazen.core as mx
from cli.commands import environment, python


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


def test_a_replayed_product_reads_the_weights_that_it_is_given():
    random = np.random.default_rng(0)

    @mx.compile
    def network(x, w):
        for _ in range(6):
            x = mx.tanh(x @ w)
        return x

    for turn in range(12):
        if turn % 5 == 0:
            w = None  # So the next can have its address.
            host = random.normal(0, 0.3, (40, 40)).astype(np.float32)
            w = mx.array(host) + 0
        expected = random.normal(size=(40, 40)).astype(np.float32)
        result = np.array(network(mx.array(expected) + 0, w))
        for _ in range(6):
            expected = np.tanh(expected.astype(np.float64) @ host)
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_a_replayed_step_does_not_write_over_what_is_held_this_time():
    x, kept = mx.zeros(64) + 0, []
    for turn in range(12):
        mx.eval(x)
        if turn % 4 == 3:
            kept.append((x, turn))
        x = x + 1
    assert [(a.tolist(), turn) for a, turn in kept] == [([turn] * 64, turn) for _, turn in kept]


def test_only_the_steps_that_change_are_prepared_again(tmp_path):
    program = """
        import brazen.core as mx
        w, cache = mx.ones((8, 64)) + 0, mx.zeros((64, 64)) + 0
        mx.eval(w, cache)
        for length in range(2, 22):
            x = w
            for _ in range(10):
                x = x.sum(0) + w
            cache[length] = x[0]
            del x
            mx.eval(cache)
    """
    path = tmp_path / "trace"
    python(program, env=environment(BRAZEN_TRACE=path, BRAZEN_CUDA_TRACE="0", BRAZEN_DEVICE="gpu"))
    spans = sorted(
        (event["ts"], event["name"]) for event in json.loads(path.read_text()) if event["ph"] == "X"
    )
    names = [name for _, name in spans]
    last = names[len(names) - names[::-1].index("plan") :]
    assert (last.count("Reduce"), last.count("prepare")) == (10, 1)
    assert "make a graph" in names
    assert "make a graph" not in last

"""Evaluation: laziness, donation, memory, threads, signals and forks."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx

MIB = 1 << 20


def extra_peak(work):
    """The most memory, in MiB, that evaluating `work()` takes beyond what is active now."""
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(work())
    return (mx.get_peak_memory() - before) / MIB


def run_script(source, **environment):
    return subprocess.run(
        [sys.executable, "-c", "import brazen.core as mx\n" + textwrap.dedent(source)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def test_nothing_is_computed_until_it_is_needed():
    before = mx.get_active_memory()
    joined = mx.concatenate([mx.zeros(2**30)] * 4)
    assert joined.shape == (2**32,)
    assert mx.get_active_memory() <= before


def test_a_size_that_overflows_is_an_error():
    with pytest.raises(OverflowError, match="too many elements"):
        mx.zeros((2**31, 2**31, 2**31))


@pytest.mark.parametrize("evaluate", [mx.eval, mx.async_eval])
def test_a_cache_is_updated_in_place(evaluate):
    cache = mx.zeros((1, 8, 1024, 256))  # 8 MiB
    mx.eval(cache)

    def decode():
        totals = []
        for step in range(20):
            cache[..., step : step + 1, :] = mx.ones((1, 8, 1, 256))
            totals.append(cache[..., : step + 1, :].sum())
            evaluate(totals[-1])
        assert [t.item() for t in totals] == [2048 * (i + 1) for i in range(20)]

    assert extra_peak(decode) < 1


def test_a_value_that_is_still_held_is_never_donated():
    x = mx.ones(MIB)
    mx.eval(x)
    part, exported = x[10:], np.asarray(x)
    mx.eval(part)
    x += 1
    x[0] = 7
    mx.eval(x)
    assert part.max().item() == exported.max() == 1
    assert x[:2].tolist() == [7, 2]


def test_inputs_are_released_after_their_last_use():
    def chain():
        x = mx.ones(MIB)  # 4 MiB
        for _ in range(30):
            x = mx.cumsum(x) * 0
        return x

    assert extra_peak(chain) <= 8.5


def test_a_long_sum_does_not_hold_all_of_its_terms():
    assert extra_peak(lambda: sum(mx.arange(i, i + MIB) for i in range(40))) <= 32.5


def test_sources_are_made_one_at_a_time():
    def quantized_model():
        return [mx.quantize(mx.random.normal((1024, 1024))) for _ in range(24)]

    # 13.5 + 1.5 MiB of results, and the words and floats of one matrix.
    assert extra_peak(quantized_model) <= 15 + 12


def test_weight_gradients_do_not_keep_activations_waiting():
    weights = [mx.eye(32) for _ in range(20)]
    x = mx.ones((32768, 32))  # 4 MiB
    mx.eval(weights, x)

    def loss(weights):
        y = x
        for w in weights:
            y = y @ w
        return y.sum()

    # The first layer's gradient is asked for first. Each cotangent kept would add 4 MiB to 80.
    assert extra_peak(lambda: mx.grad(loss)(weights)) <= 80 + 16


def test_freed_memory_is_cached_and_reused():
    mx.clear_cache()
    mx.eval(mx.zeros(4 * MIB))
    assert mx.get_cache_memory() == 16 * MIB
    smaller = mx.zeros(MIB)
    mx.eval(smaller)
    assert mx.get_cache_memory() == 12 * MIB
    previous = mx.set_cache_limit(0)
    try:
        del smaller
        assert mx.get_cache_memory() == 0
    finally:
        mx.set_cache_limit(previous)


@pytest.mark.cpu
def test_cached_memory_that_stays_unused_is_given_back():
    mx.eval(mx.zeros(4 * MIB))
    deadline = time.monotonic() + 60
    while mx.get_cache_memory() > MIB and time.monotonic() < deadline:
        mx.eval(mx.zeros(MIB // 16))
        time.sleep(0.1)
    assert mx.get_cache_memory() <= MIB


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 3 * MIB), st.booleans()), max_size=30))
def test_live_arrays_never_share_memory(steps):
    live = {}
    for number, (slot, length, clear) in enumerate(steps):
        live[slot] = (number, mx.full(length, number, mx.uint8))
        mx.eval(live[slot])
        if clear:
            mx.clear_cache()
    for number, a in live.values():
        assert (np.asarray(a) == number).all()


@pytest.mark.parametrize("evaluate", [lambda a: None, mx.async_eval])
def test_an_error_leaves_the_rest_usable(evaluate):
    small = mx.arange(4) + 1
    huge = mx.zeros(2**45) + small.sum()
    evaluate(huge)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="Cannot allocate"):
            mx.eval(huge)
    assert small.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("failing", "error"),
    [
        (lambda: mx.linalg.inv(mx.zeros((2, 2))), RuntimeError),
        (lambda: mx.embedding(mx.array([5]), mx.ones(2)), IndexError),
    ],
)
def test_an_error_in_the_background_is_raised_once(failing, error):
    mx.async_eval(failing())
    mx.async_eval(mx.ones(2) + 1)
    with pytest.raises(error):
        mx.synchronize()
    mx.synchronize()

    result = failing()
    mx.async_eval(result)
    with pytest.raises(error):
        mx.eval(result)
    mx.synchronize()


def test_an_error_that_nobody_asked_about_is_shown_at_exit():
    result = run_script("""
        mx.async_eval(mx.linalg.inv(mx.zeros((2, 2))))
        done = mx.ones(2) + 1
        mx.async_eval(done)
        mx.eval(done)
    """)
    assert "singular" in result.stderr


def test_any_thread_may_evaluate_any_array():
    x = mx.ones(50_000)
    chain = []
    for _ in range(200):
        x = mx.cumsum(x)[:1] + mx.ones(50_000)
        chain.append(x)

    def work(seed):
        rng = np.random.default_rng(seed)
        for i in rng.permutation(len(chain)):
            total = chain[i].max() * 2
            if rng.random() < 0.5:
                mx.async_eval(total)
            assert total.item() == 2 * (i + 2)
            assert mx.grad(lambda s, i=i: (s * chain[i][0]).sum())(mx.array(1.0)).item() == i + 2

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_the_background_queue_is_bounded():
    x = mx.zeros(1 << 18)
    held = []
    before = mx.get_active_memory()
    for _ in range(500):
        x = mx.cumsum(x * mx.array(np.ones(1 << 18, np.float32)))
        mx.async_eval(x)
        held.append(mx.get_active_memory() - before)
    assert x.max().item() == 0
    assert max(held) <= 70 * MIB  # Each waiting job holds 1 MiB.


LONG_CHAIN = """
    import signal
    x = mx.ones(1 << 22)
    for _ in range(200_000):
        x = mx.cumsum(x) * 0
    signal.setitimer(signal.ITIMER_REAL, 0.2)
"""


@pytest.mark.parametrize("start", ["pass", "mx.async_eval(x)"])
def test_a_signal_interrupts_a_long_evaluation(start):
    result = run_script(f"""{LONG_CHAIN}
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        {start}
        mx.eval(x)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
    """)
    assert (result.stdout, result.returncode) == ("interrupted\n", 0)


def test_a_signal_handler_may_evaluate():
    result = run_script(f"""{LONG_CHAIN}
    def save_and_stop(*_):
        print(mx.arange(5).sum().item())
        raise SystemExit
    signal.signal(signal.SIGALRM, save_and_stop)
    mx.eval(x)
    """)
    assert (result.stdout, result.returncode) == ("10\n", 0)


@pytest.mark.cpu
def test_a_forked_child_can_compute():
    result = run_script("""
        import os
        pending = [mx.ones(1 << 22).sum() for _ in range(20)]
        for total in pending:
            mx.async_eval(total)
        child = os.fork()
        later = mx.ones(1 << 22).sum()
        mx.async_eval(later)
        correct = all(total.item() == 1 << 22 for total in [*pending, later])
        if child:
            print(correct, os.waitpid(child, 0)[1])
        else:
            raise SystemExit(not correct)
    """)
    assert result.stdout == "True 0\n"


@pytest.mark.parametrize("threads", ["1", "3", "16"])
@pytest.mark.cpu
def test_results_do_not_depend_on_the_thread_count(threads):
    source = """
        x = mx.random.normal((300, 1000), key=mx.random.key(0))
        print([a.sum().item() for a in (x, x.cumsum(0), mx.softmax(x, -1) * x, x @ x.T)])
    """
    assert run_script(source, BRAZEN_THREADS=threads).stdout == run_script(source).stdout != ""


@pytest.mark.parametrize(
    "setting", [{"BRAZEN_THREADS": "many"}, {"BRAZEN_ISA": "sse9"}, {"BRAZEN_TUNING": "fast"}]
)
@pytest.mark.cpu
def test_a_wrong_setting_is_named(setting):
    result = run_script("mx.eval(mx.ones(1 << 20).sum())", **setting)
    assert f"{next(iter(setting))} must be" in result.stderr

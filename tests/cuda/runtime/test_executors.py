"""The CPU and the GPU evaluate at the same time."""

import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import environment, python

# One kernel of many minutes, which only an interrupt or the program's end stops. So whatever is
# printed has happened while it ran.
ENDLESS = """
import os, signal, threading, time
import brazen.core as mx
import numpy as np
signal.alarm(60)
with mx.stream(mx.cpu):
    queries, keys = (mx.broadcast_to(mx.array(1.0), (1, 1, 1 << n, 64)) for n in (21, 16))
    endless = mx.fast.scaled_dot_product_attention(queries, keys, keys, scale=1)
    {start}
    while mx.get_active_memory() < endless.nbytes:
        time.sleep(0.005)
"""


def beside_an_endless_cpu_kernel(program, start="mx.async_eval(endless)"):
    source = ENDLESS.format(start=start) + textwrap.dedent(program)
    return python(source, env=environment(BRAZEN_DEVICE="gpu", BRAZEN_THREADS=1)).stdout.strip()


@pytest.mark.parametrize(
    "start",
    [
        "mx.async_eval(endless)",
        "threading.Thread(target=mx.eval, args=[endless], daemon=True).start()",
    ],
    ids=["async", "thread"],
)
def test_work_on_the_cpu_does_not_hold_up_the_gpu(start):
    program = """
        x = mx.array([1, 2]) + 1
        mx.eval(x)
        y = x + 1
        mx.async_eval(y)
        print(y.tolist(), end=" ")
        view = np.asarray(y)
        view[0] = 7
        print((mx.array(y) + 1).tolist())
    """
    assert beside_an_endless_cpu_kernel(program, start) == "[3, 4] [8, 5]"


def test_a_job_that_waits_for_the_cpu_lets_callers_use_the_gpu_and_can_be_interrupted():
    program = """
        mixed = endless[0, 0, 0, :2] + 1
        mx.async_eval(mixed)
        print((mx.array([1, 2]) + 1).tolist(), end=" ")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            mx.eval(mixed)
        except KeyboardInterrupt:
            mx.synchronize()
            print((mx.add(mx.array([1, 2]), 1, stream=mx.cpu) + 1).tolist())
    """
    assert beside_an_endless_cpu_kernel(program) == "[2, 3] [3, 4]"


@pytest.mark.parametrize("device", [mx.cpu, mx.gpu])
def test_synchronize_raises_the_error_of_either_queue(device):
    for each in (mx.cpu, mx.gpu):
        with mx.stream(each):
            mx.async_eval(mx.linalg.inv(mx.zeros((2, 2))) if each == device else mx.ones(2) + 1)
    with pytest.raises(RuntimeError, match="singular"):
        mx.synchronize()
    mx.synchronize()


def test_threads_extend_and_evaluate_one_graph_on_both_devices():
    known = [(mx.array([0, 0, 0]), 0)]

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(150):
            (a, left), (b, right) = (known[i] for i in rng.integers(-min(len(known), 12), 0, 2))
            with mx.stream(mx.gpu if rng.random() < 0.5 else mx.cpu):
                result, expected = (a + b[::-1] + 1) % 1009, (left + right + 1) % 1009
            known.append((result, expected))
            if (choice := rng.random()) < 0.4:
                mx.async_eval(result)
            if choice < 0.1 or choice > 0.7:
                assert result.tolist() == [expected] * 3

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))
    mx.synchronize()
    assert [a.tolist() for a, _ in known] == [[expected] * 3 for _, expected in known]

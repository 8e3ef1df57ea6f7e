"""How evaluation shares the interpreter with other threads, signals and exit."""

import subprocess
import sys
import textwrap

# `slow` would take many minutes to evaluate, so each program must end by other means.
PRELUDE = """
import os, signal, threading, time
import brazen.core as mx

# A job that a shell started in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
slow = mx.ones(2**22)
for _ in range(100_000):
    slow = mx.cumsum(slow)
"""


def run(program):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(program)],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_another_thread_runs_during_eval_and_can_interrupt_it():
    program = """
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            slow.tolist()
        except KeyboardInterrupt:
            print((mx.array(1) + 1).item())
    """
    assert run(program) == ["2"]


def test_a_signal_handler_may_evaluate():
    program = """
        def handler(*_):
            print(mx.arange(4).sum().item())
            raise SystemExit(0)

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        bool(slow[0])
    """
    assert run(program) == ["6"]


def test_exit_is_clean_with_daemon_threads_and_queued_work():
    program = """
        import numpy as np

        def work():
            while True:
                (mx.ones(1000) * 2).sum().item()

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        borrowed = mx.asarray(np.ones(2**20, np.float32), copy=False)
        view = np.asarray(mx.ones(4))
        mx.async_eval(mx.cumsum(borrowed))
        print("done")
    """
    assert run(program) == ["done"]

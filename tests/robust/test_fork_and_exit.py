"""A process forks or ends while its other threads are computing."""

import numpy as np
import pytest

from cli.commands import python
from robust.programs import run

WORKERS = """
        x = mx.random.normal((192, 192), key=mx.random.key(0))
        compiled = mx.compile(lambda a: mx.softmax(a @ a, -1))

        def in_background():
            result = mx.sort(x * 2, 0)
            mx.async_eval(result)
            return result

        JOBS = [
            lambda: compiled(x),
            lambda: mx.grad(lambda a: (a @ a).sum() * a[0, 0].item())(x),
            lambda: mx.fft.fft2(x).real,
            lambda: mx.linalg.svd(x, compute_uv=False),
            in_background,
        ]
        expected = [job().sum().item() for job in JOBS]
        wrong = []

        def work(job, answer):
            while True:
                if job().sum().item() != answer:
                    wrong.append(job)

        for pair in zip(JOBS, expected):
            threading.Thread(target=work, args=pair, daemon=True).start()
"""


@pytest.mark.parametrize("forks", [5, pytest.param(200, marks=pytest.mark.slow)])
def test_children_of_a_busy_process_compute_the_same(forks):
    program = f"""{WORKERS}
        for _ in range({forks}):
            time.sleep(0.003)
            if (child := os.fork()) == 0:
                sys.exit([job().sum().item() for job in JOBS] != expected)
            assert os.waitpid(child, 0)[1] == 0
        print(len(wrong))
    """
    assert run(program, BRAZEN_THREADS=2, PYTHONWARNINGS="ignore") == ["0"]


def test_a_fork_while_the_main_thread_is_inside_a_kernel():
    program = """
        def fork():
            if (child := os.fork()) == 0:
                os._exit((mx.ones((256, 256)) @ mx.ones((256, 256))).min().item() != 256)
            print(os.waitpid(child, 0)[1])
            os.kill(os.getpid(), signal.SIGINT)

        x = mx.broadcast_to(mx.array(1.0), (1 << 14, 1 << 12))
        product = x @ x.T
        threading.Timer(0.05, fork).start()
        try:
            mx.eval(product)
        except KeyboardInterrupt:
            print(mx.get_active_memory() < product.nbytes)
    """
    assert run(program, BRAZEN_THREADS=2, PYTHONWARNINGS="ignore") == ["0", "True"]


@pytest.mark.parametrize("repeats", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_the_exit_status_is_the_programs_own(repeats):
    program = f"""{WORKERS}
        time.sleep(0.02)
        print("done")
        sys.exit(3)
    """
    for _ in range(repeats):
        assert run(program, status=3, BRAZEN_THREADS=2) == ["done"]


@pytest.mark.parametrize("repeats", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_exit_while_a_thread_is_inside_lapack(repeats):
    """OpenBLAS frees its buffers at exit."""
    program = """
        x = mx.random.normal((1200, 1200))
        mx.eval(x, mx.linalg.inv(mx.eye(8)))

        def work():
            while True:
                mx.eval(mx.linalg.inv(x))

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    for _ in range(repeats):
        assert run(program) == ["done"]


def test_a_later_exit_handler_can_still_evaluate_what_was_dropped(tmp_path):
    program = f"""
        import atexit
        atexit.register(lambda: mx.save({str(tmp_path / "last")!r}, x[-1]))
        import brazen.core as mx
        x = mx.zeros(1 << 18)
        for _ in range(300):
            x = (x + 1)[::-1]
        mx.async_eval(x)
    """
    python(program)
    assert np.load(tmp_path / "last.npy") == 300

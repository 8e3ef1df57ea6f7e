"""The checks of arrays and layers on each back end, and what happens when ranks go wrong."""

import functools
import signal
import sys
import textwrap
from pathlib import Path

import pytest

import brazen.core as mx
from cli.commands import environment, python
from distributed import checks_of_arrays, checks_of_layers
from distributed.jobs import back_end, checks_in, free_ports, launch, run_checks, start

JOBS = [
    (checks_of_arrays, "ring", 3),
    (checks_of_arrays, "jaccl", 2),
    (checks_of_arrays, "mpi", 4),
    (checks_of_layers, "ring", 2),
    (checks_of_layers, "jaccl-ring", 3),
]


@functools.cache
def output_of(module, name, ranks):
    return run_checks(module.__name__, "-n", ranks, *back_end(name))


@pytest.mark.parametrize(
    ("module", "name", "ranks", "check"),
    [(*job, check) for job in JOBS for check in checks_in(job[0])],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_on_every_rank(module, name, ranks, check):
    output = output_of(module, name, ranks)
    assert output.count(f"{check} passed") == ranks, output


def program(code):
    prelude = (
        "import mlx.core as mx, os, signal, time; d = mx.distributed; rank = d.init().rank()\n"
    )
    return "-c", prelude + textwrap.dedent(code)


@pytest.fixture
def nccl():
    if not (mx.cuda.is_available() and mx.distributed.is_available("nccl")):
        pytest.skip("needs a GPU and NCCL")
    return ["--backend", "nccl", "--nccl-port", free_ports()]


@pytest.mark.large
def test_nccl_works_in_the_gpus_queue(nccl):
    code = """
        import numpy as np
        from distributed.checks_of_arrays import check_values_in_every_dtype_and_layout
        check_values_in_every_dtype_and_layout(d.init())
        x = mx.arange(1 << 24)
        for step in range(50):
            x = d.all_sum(d.all_gather(x[::-1]) + 1)
        assert x.__dlpack_device__() == (2, 0)
        np.testing.assert_array_equal(x, np.arange(1 << 24) + 50)
        print(d.all_sum(x, stream=mx.cpu)[0].item())
    """
    result = launch(*nccl, *program(code), env=environment(Path(__file__).parents[1]))
    assert result.stdout.endswith("50\n")


@pytest.mark.large
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("time.sleep(1); os._exit(0)", "Lost rank 1"), ("time.sleep(8)", "not matched by rank 1")],
)
@pytest.mark.parametrize("calls", [1, 5000], ids=["one call", "more than NCCL can queue"])
def test_nccl_ends_a_wait_for_the_gpu_and_never_gives_the_garbage(nccl, fault, cause, calls):
    code = f"""
        before = d.all_sum(mx.arange(1000))
        assert before[7].item() == 14
        # A group that is dropped at once still delivers.
        assert d.all_sum(before, group=d.init().split(0))[7].item() == 28
        if rank == 1:
            {fault}
            exit()
        after = before
        for _ in range({calls}):
            after = d.all_sum(after)
        for attempt in range(2):
            try:
                print(after.tolist())
            except RuntimeError as error:
                print(error)
        print(before.tolist()[7])
    """
    # NCCL lets ranks share a GPU if it takes them for different hosts.
    as_hosts = ["sh", "-c", 'NCCL_HOSTID=$MLX_RANK exec "$@"', "sh", sys.executable]
    variables = environment(
        CUDA_VISIBLE_DEVICES="0,0",
        NCCL_SOCKET_IFNAME="lo",
        NCCL_IB_DISABLE=1,
        BRAZEN_COMM_TIMEOUT=4,
    )
    output = launch("-n", 2, *nccl, *as_hosts, *program(code), env=variables).stdout
    assert output.count(cause) == 2 and output.endswith("\n14\n"), output


def test_ranks_meet_over_ssh(over_ssh):
    result = launch(*over_ssh, "-n", 2, *program("print(d.all_gather(rank).tolist())"))
    assert result.stdout == "[0, 1, 2, 3]\n" * 4


def test_what_a_rank_sent_before_it_exited_arrives():
    """Over TCP these fit in the two ends' buffers, but not in the receiver's alone."""
    code = """
        if rank == 0:
            mx.eval([d.send(mx.full(2000, i), 1) for i in range(300)])
        else:
            time.sleep(1.5)
            print(sum(d.recv((2000,), mx.int32, 0)[-1].item() == i for i in range(300)))
    """
    flags = ["-n", 2, *back_end("jaccl"), "--env", "UCX_TLS=tcp"]
    assert launch(*flags, *program(code)).stdout == "300\n"


def test_an_empty_array_against_a_full_one_fails_on_both_and_stays_failed():
    code = """
        x = mx.arange(float(rank)) + 5
        total = d.all_sum(x)
        for attempt in (total, total, d.all_sum(1)):
            try:
                mx.eval(attempt)
            except RuntimeError:
                print("raised", x.tolist())
    """
    lines = launch("-n", 2, *program(code)).stdout.splitlines()
    assert sorted(lines) == ["raised [5.0]"] * 3 + ["raised []"] * 3


def test_a_rank_that_exits_is_named_and_gives_the_status():
    result = launch("-n", 3, *program("rank == 1 and exit(9); d.all_sum(1).item()"), status=9)
    assert "Rank 1 on 127.0.0.1 exited with status 9" in result.stderr


@pytest.mark.parametrize("evaluate", ["mx.eval(x)", "mx.async_eval(x); x.item()"])
def test_ctrl_c_ends_a_wait_for_a_peer(evaluate, tmp_path):
    code = f"""
        x = d.recv((), mx.int32, 1 - rank)
        signal.signal(signal.SIGALRM, lambda *_: print("waiting"))
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            if rank == 0:
                {evaluate}
            time.sleep(600)
        except KeyboardInterrupt:
            mx.synchronize()
            print("then", mx.arange(4).sum().item())
            open(str(rank), "w").close()
            while not os.path.exists("0"):
                time.sleep(0.02)
    """
    with start("-n", 2, *program(code), cwd=tmp_path) as job:
        assert [job.stdout.readline() for _ in range(2)] == ["waiting\n"] * 2
        job.send_signal(signal.SIGINT)
        assert (job.stdout.read(), job.wait()) == ("then 6\n" * 2, 130)


def test_a_waiting_rank_may_fork_but_its_signal_handler_may_not_evaluate(tmp_path):
    code = """
        import threading, warnings
        warnings.simplefilter("ignore")
        def fork():
            os.wait() if os.fork() else os._exit(0)
            os.kill(os.getpid(), signal.SIGUSR1)
        def evaluate(*_):
            try:
                mx.arange(4).sum().item()
            except RuntimeError as error:
                print(error)
                open("go", "w").close()
        if rank == 0:
            signal.signal(signal.SIGUSR1, evaluate)
            threading.Timer(0.3, fork).start()
        while rank == 1 and not os.path.exists("go"):
            time.sleep(0.02)
        assert d.all_sum(1).item() == 2
    """
    assert "signal handler cannot" in launch("-n", 2, *program(code), cwd=tmp_path).stdout


def test_ctrl_c_ends_a_wait_for_a_rank_to_start(tmp_path):
    port = free_ports()
    (tmp_path / "ring").write_text(f'[["127.0.0.1:{port}"], ["127.0.0.1:{port + 1}"]]')
    code = """
        import signal, brazen.core as mx
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            mx.distributed.init()
        except KeyboardInterrupt as error:
            print(repr(error), error.__context__)
    """
    variables = environment(MLX_RANK=0, MLX_HOSTFILE=tmp_path / "ring")
    assert python(code, env=variables).stdout == "KeyboardInterrupt() None\n"


def test_local_ranks_share_the_processors():
    code = "import mlx.core as mx; print(mx.device_info(mx.cpu)['threads'])"
    variables = environment(BRAZEN_THREADS="")
    alone = int(launch("-c", code, env=variables).stdout)
    assert launch("-n", 2, "-c", code, env=variables).stdout.split() == [str(alone // 2 or 1)] * 2
    assert launch("-n", 2, "--env", "BRAZEN_THREADS=3", "-c", code).stdout == "3\n3\n"

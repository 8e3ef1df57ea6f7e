"""Starting the GPU, its memory, and the kernel cache."""

import json
import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import brazen.core as mx

ADD = "print(mx.default_device().type.name, (mx.arange(3) + 1).tolist())"
SUM = "gpu [1, 2, 3]"


def start(program, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", "import os, brazen.core as mx\n" + textwrap.dedent(program)],
        env={**os.environ, "BRAZEN_DEVICE": "", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    return process.communicate(timeout=120)[0].strip()


def run(program, **environment):
    return finish(start(program, **environment))


@pytest.mark.no_gpu
def test_without_a_gpu_the_cpu_is_used_and_the_reason_is_given(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "BRAZEN_CUDA_LIBRARIES": str(tmp_path)}
    result, reason = run(f"{ADD}; print(mx.backends()['cuda'])", **hidden).splitlines()
    assert result == "cpu [1, 2, 3]"
    assert "driver" in reason or "no CUDA back end" in reason
    assert f"no GPU with index 0: {reason}" in run(ADD, BRAZEN_DEVICE="gpu", **hidden)


@pytest.mark.no_gpu
def test_a_wrong_device_name_is_refused():
    assert "must be cpu or gpu, not 'cuda'" in run(ADD, BRAZEN_DEVICE="cuda")


def test_the_gpu_is_the_default_unless_told_otherwise():
    assert run(ADD) == SUM
    assert run(ADD, BRAZEN_DEVICE="cpu") == "cpu [1, 2, 3]"
    assert mx.device_info()["architecture"].startswith("sm_")


def test_a_forked_child_goes_on_with_the_cpu():
    program = """
        x = mx.arange(3) + 1
        mx.eval(x)
        if os.fork() == 0:
            print(mx.default_device().type.name, (mx.arange(3) * 2).tolist())
            try:
                x.tolist()
            except RuntimeError as error:
                print("forked" in str(error), flush=True)
            os._exit(0)
        os.wait()
        print((x * 2).tolist())
    """
    lines = run(program, PYTHONWARNINGS="ignore").splitlines()
    assert lines == ["cpu [0, 2, 4]", "True", "[2, 4, 6]"]


def test_a_request_past_all_memory_raises_and_the_process_goes_on():
    with pytest.raises(RuntimeError, match="Cannot allocate 1099511627776 bytes on the GPU"):
        mx.eval(mx.zeros(1 << 38))
    assert (mx.arange(3) + 1).tolist() == [1, 2, 3]


@pytest.mark.alone
def test_running_out_of_memory_frees_the_cache_and_then_raises():
    mx.clear_cache()
    free = mx.device_info()["free_memory"]

    def filled(share):
        result = mx.contiguous(mx.zeros((int(free * share) >> 23, 1 << 20), mx.int64))
        mx.eval(result)
        return result

    first = filled(0.6)
    with pytest.raises(RuntimeError, match="Cannot allocate"):
        filled(0.6)
    del first
    assert mx.get_cache_memory() > free / 2
    assert filled(0.8)[-1, -1].item() == 0
    mx.clear_cache()
    assert mx.get_cache_memory() == 0
    assert mx.device_info()["free_memory"] > free * 0.9


@pytest.mark.alone
def test_a_loop_that_clears_the_cache_gives_it_back_in_the_end():
    def taken():
        return free - mx.device_info()["free_memory"]

    def loop():
        for _ in range(5):
            mx.eval(mx.zeros(1 << 29))
            mx.clear_cache()
            assert mx.get_cache_memory() == 0

    mx.clear_cache()
    free = mx.device_info()["free_memory"]
    loop()
    mx.clear_cache()
    assert taken() < 1 << 28
    loop()
    deadline = time.monotonic() + 30
    while taken() >= 1 << 28:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_damaged_cache_is_repaired(tmp_path):
    assert run(ADD, BRAZEN_CACHE_DIR=str(tmp_path)) == SUM
    entries = {path: path.read_bytes() for path in (tmp_path / "kernels").iterdir()}
    first, second = entries
    for damaged in (b"", entries[first][:100], entries[first][:-1] + b"x", entries[second]):
        first.write_bytes(damaged)
        assert run(ADD, BRAZEN_CACHE_DIR=str(tmp_path)) == SUM
        assert first.read_bytes() == entries[first]


def test_a_first_run_goes_on_while_its_kernels_compile(tmp_path):
    """Memory that is freed meanwhile is still read by the launches that wait."""
    program = """
        x = mx.arange(300_000).reshape(3, -1)
        y = (x[::-1] + 1).cumsum(0)
        y = (y % 7).sum(0)
        print((y - x.max(0))[::50_000].tolist())
    """
    trace = tmp_path / "trace"
    variables = {"BRAZEN_TRACE": str(trace), "BRAZEN_CUDA_TRACE": "0"}
    printed = finish(start(program, BRAZEN_CACHE_DIR=str(tmp_path), **variables))
    x = np.arange(300_000).reshape(3, -1)
    assert printed == str((((x[::-1] + 1).cumsum(0) % 7).sum(0) - x.max(0))[::50_000].tolist())
    events = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    threads = {event["tid"] for event in events if event["name"] == "compile"}
    first_launch = min(event["ts"] for event in events if event["name"] == "launch")
    assert len(threads) > 3
    assert all(event["ts"] < first_launch for event in events if event["name"] == "Scan")


def test_a_warm_cache_is_not_written_again(tmp_path):
    def inodes():
        assert run(ADD, BRAZEN_CACHE_DIR=str(tmp_path)) == SUM
        return {path.stat().st_ino for path in (tmp_path / "kernels").iterdir()}

    assert inodes() == inodes()


def test_an_unwritable_cache_does_no_harm(tmp_path):
    (tmp_path / "file").touch()
    assert run(ADD, BRAZEN_CACHE_DIR=str(tmp_path / "file")) == SUM


def test_processes_fill_one_cache_at_once(tmp_path):
    processes = [start(ADD, BRAZEN_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert [finish(process) for process in processes] == [SUM] * 3
    assert [len(path.name) for path in (tmp_path / "kernels").iterdir()] == [32, 32]


def test_a_fork_during_background_work_does_not_hang(tmp_path):
    program = """
        import signal, time
        signal.alarm(100)
        total = mx.array([1, 2]) + 1
        mx.eval(total)
        for number in range(500):
            total = (total * mx.array([1, 1]))[::-1]
        mx.async_eval(total)
        time.sleep(0.005)
        if os.fork() == 0:
            os._exit(0)
        print(total.tolist())
    """
    for trace in ("", str(tmp_path / "trace.json")):
        assert run(program, PYTHONWARNINGS="ignore", BRAZEN_TRACE=trace).endswith("[2, 3]")


def test_an_error_that_the_background_thread_meets_is_not_lost():
    x = mx.zeros(4)
    x[mx.array([True, True, True, False])] = mx.array([1.0, 2.0])
    y = mx.add(x, 1, stream=mx.cpu)
    mx.async_eval(y)
    with pytest.raises(RuntimeError, match="more entries than there are values"):
        y.tolist()

"""How ranks find each other, and whom they turn away."""

import contextlib
import os
import random
import socket
import subprocess
import time

import pytest

from comm.ranks import TIMEOUT_S, Job, call, program


def add_sums(job):
    return [job.add(rank, call("all_sum", bytes([rank + 1]))) for rank in range(job.size)]


@pytest.mark.parametrize("backend", ["ring", "jaccl"])
def test_ranks_start_in_any_order(tmp_path, backend):
    with Job(tmp_path, backend, 4) as job:
        sums = add_sums(job)
        for rank in (3, 1, 0, 2):
            job.start(rank)
            time.sleep(0.05)
        assert job.finish() == [0] * 4
    assert [step.block for step in sums] == [bytes([10])] * 4


@pytest.mark.parametrize(("backend", "absent"), [("ring", 2), ("jaccl", 2), ("jaccl", 0)])
def test_one_rank_never_starts(tmp_path, backend, absent):
    with Job(tmp_path, backend, 4, BRAZEN_COMM_STARTUP_TIMEOUT="1") as job:
        for rank in {0, 1, 2, 3} - {absent}:
            job.start(rank)
        assert job.finish() == [1, 1, 1]
    for rank in job.processes:
        assert f"Start-up timed out after 1 s, waiting for rank {absent}" in job.errors(rank)


@pytest.mark.parametrize("backend", ["ring", "jaccl"])
def test_strangers_do_not_disturb_the_job(tmp_path, backend):
    noise = random.Random(0).randbytes(500)
    with Job(tmp_path, backend, 2) as job:
        sums = add_sums(job)
        job.start(0)
        for _ in range(150):  # More than a rank keeps. They say nothing, and stay.
            job.enter_context(job.connect(0))
        for greeting in (b"GET / HTTP/1.0\r\n\r\n", noise, b"brazencomm2\0" + noise):
            with job.connect(0) as stranger, contextlib.suppress(ConnectionResetError):
                stranger.sendall(greeting)
                assert stranger.recv(1) == b""
        job.enter_context(job.connect(0)).sendall(b"brazen")
        job.start(1)
        assert job.finish() == [0, 0]
    assert [step.block for step in sums] == [b"\3", b"\3"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"BRAZEN_JOB_SECRET": "guess"}, "the job secrets differ"),
        ({"MLX_IBV_DEVICES": "", "MLX_WORLD_SIZE": "3"}, "the sizes of the jobs differ: 3 and 2"),
        ({"JACCL_RING": "1"}, "the back ends differ: jaccl-ring and jaccl"),
    ],
)
def test_a_rank_of_another_job_is_told_why(tmp_path, change, reason):
    with Job(tmp_path, "jaccl", 2) as job:
        sums = add_sums(job)
        job.start(0)
        job.connect(0).close()
        assert job.start(1, BRAZEN_COMM_STARTUP_TIMEOUT="0.4", **change).wait(TIMEOUT_S) == 1
        assert f"rank 0 at {job.addresses[0][0]} ({reason})" in job.errors(1)
        job.start(1)
        assert job.finish() == [0, 0]
    assert [step.block for step in sums] == [b"\3", b"\3"]


@pytest.mark.parametrize("backend", ["ring", "jaccl"])
def test_ranks_listen_only_where_they_are_listed(tmp_path, backend):
    with Job(tmp_path, backend, 2) as job:
        job.add_to_all("barrier")
        job.add_to_all("sleep 60000")
        job.start_all()
        job.wait_for_steps(1)
        folder = f"/proc/{job.processes[0].pid}"
        sockets = {os.readlink(entry) for entry in os.scandir(f"{folder}/fd")}
        listening = []
        for table in ("tcp", "tcp6"):
            with contextlib.suppress(FileNotFoundError), open(f"{folder}/net/{table}") as rows:
                fields = [row.split() for row in rows]
                listening += [
                    f[1] for f in fields if f[3] == "0A" and f"socket:[{f[9]}]" in sockets
                ]
    port = int(job.addresses[0][0].split(":")[1])
    assert f"0100007F:{port:04X}" in listening
    # UCX adds a port of its own, on the same interface.
    assert all(address.startswith("0100007F:") for address in listening)
    assert backend == "jaccl" or len(listening) == 1


def test_a_port_that_is_taken(tmp_path):
    with Job(tmp_path, "ring", 2) as job, socket.create_server(("127.0.0.1", 0)) as server:
        address = job.addresses[0][0] = f"127.0.0.1:{server.getsockname()[1]}"
        job.start(0)
        assert job.finish() == [1]
    assert f"Cannot listen on {address} as rank 0: Address already in use" in job.errors(0)


def test_the_proofs_use_siphash(tmp_path):
    # The key is 0..15 and the message 0..n-1, as in the test vectors of SipHash's authors.
    vectors = {0: 0x726FDB47DD0E0E31, 8: 0x93F5F5799A932462, 15: 0xA129CA6149BE45E5}
    with Job(tmp_path, "ring", 1) as job:
        steps = {length: job.add(0, f"siphash {length}") for length in vectors}
        job.run()
    assert {length: int(step.text) for length, step in steps.items()} == vectors


RING = {"MLX_RANK": "0", "MLX_HOSTFILE": '[["x"], ["y"]]'}
JACCL = {"MLX_RANK": "0", "MLX_JACCL_COORDINATOR": "x"}


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({}, "This process was not launched"),
        (RING, "The address 'x' of rank 0 must be"),
        (RING | {"MLX_HOSTFILE": '[["x:70000"], ["y"]]'}, "The address 'x:70000' of rank 0"),
        (RING | {"MLX_HOSTFILE": '[["x"], []]'}, "lists no address for rank 1"),
        (RING | {"MLX_HOSTFILE": '[["x"], [5]]'}, "Entry 1 of MLX_HOSTFILE"),
        (RING | {"MLX_HOSTFILE": "[["}, "is not valid JSON"),
        (RING | {"MLX_HOSTFILE": r'[["x:1\u0000y"]]'}, "Entry 0 of MLX_HOSTFILE"),
        (RING | {"MLX_HOSTFILE": "absent"}, "Cannot read 'absent', which MLX_HOSTFILE names"),
        (RING | {"MLX_RANK": ""}, "needs MLX_RANK to be set"),
        (RING | {"MLX_RANK": "1st"}, "MLX_RANK must be a whole number, but is '1st'"),
        (RING | {"MLX_RANK": "2"}, "There is no rank 2 in a job of 2"),
        (RING | {"BRAZEN_COMM_TIMEOUT": "soon"}, "BRAZEN_COMM_TIMEOUT must be a number"),
        (RING | {"BRAZEN_COMM_STARTUP_TIMEOUT": "nan"}, "must be positive"),
        (JACCL, "needs MLX_IBV_DEVICES to be set"),
        (JACCL | {"MLX_IBV_DEVICES": "[[null], [null]]"}, "Row 0 of MLX_IBV_DEVICES"),
        (JACCL | {"JACCL_IBV_DEVICES": "[[3]]"}, "Entry 0 of row 0 of JACCL_IBV_DEVICES"),
        (JACCL | {"MLX_IBV_DEVICES": "[[null]]", "JACCL_RANK": "4"}, "There is no rank 4"),
        ({"NCCL_HOST_IP": "x", "MLX_RANK": "0"}, "needs MLX_WORLD_SIZE to be set"),
        ({"OMPI_COMM_WORLD_SIZE": "1", "MLX_MPI_LIBNAME": "absent.so"}, "Cannot load Open MPI"),
        ({"OMPI_COMM_WORLD_SIZE": "1", "MLX_MPI_LIBNAME": "libm.so.6"}, "lacks ompi_"),
    ],
)
def test_a_wrong_environment(tmp_path, environment, message):
    command = [program("comm_rank"), tmp_path]
    result = subprocess.run(
        command, env=environment | {"HOME": tmp_path}, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.startswith("[init] ") and message in result.stderr

"""NCCL takes whatever calls it is given, so the ranks compare them on the side."""

from pathlib import Path

import pytest

from cli import commands
from comm.ranks import Job, call


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks")
    source = Path(__file__).parent / "mocks/nccl.c"
    commands.call("c++", "-x", "c", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1")
    (folder / "libnccl.so.2").symlink_to("libcuda.so.1")
    return str(folder)


def add_agreed_calls(job, count):
    for index in range(count):
        for rank in range(job.size):
            job.add(rank, call("all_sum", bytes(4 * index), "float32"))
        job.add(1, call("send", bytes(index), peer=2))
        job.add(2, call("recv", bytes(index), peer=1))


def end_together(job):
    """The mock lets a rank run far ahead, and it must not be gone while others still call."""
    job.add_to_all("hold")
    job.start_all()
    job.wait_for_steps(*(len(script) - 1 for script in job.scripts))
    for process in job.processes.values():
        process.stdin.close()
    return job.finish()


def test_ranks_that_agree(tmp_path, mocks):
    with Job(tmp_path, "nccl", 3, LD_LIBRARY_PATH=mocks) as job:
        add_agreed_calls(job, 201)
        assert not any(end_together(job))
        job.assert_all_ok()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (("all_sum", bytes(8), "float32"), ("all_sum", bytes(8), "int32")),
        (("all_sum", bytes(8), "int32"), ("all_max", bytes(8), "int32")),
        (("send", bytes(8), "uint8", 1), ("recv", bytes(4), "uint8", 0)),
    ],
)
def test_a_later_call_fails(tmp_path, mocks, ours, theirs):
    with Job(tmp_path, "nccl", 2, LD_LIBRARY_PATH=mocks) as job:
        job.add(0, call(*ours))
        job.add(1, call(*theirs))
        later = job.add_to_all("repeat 4")
        job.start_all()
        job.finish()
    for step in later:
        assert step.status == "failed" and "The ranks disagree" in step.text
        assert f"{ours[0]} of 8 bytes of {ours[2]}" in step.text


def test_a_job_whose_last_calls_disagree_does_not_succeed(tmp_path, mocks):
    with Job(tmp_path, "nccl", 3, LD_LIBRARY_PATH=mocks) as job:
        add_agreed_calls(job, 200)
        for rank, dtype in enumerate(["float16", "float16", "bfloat16"]):
            job.add(rank, call("all_sum", bytes(8), dtype))
        failed = [rank for rank, code in enumerate(end_together(job)) if code != 0]
    assert failed and all("by their call number 201" in job.errors(rank) for rank in failed)

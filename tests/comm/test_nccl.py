"""The nccl back end on a real GPU."""

import signal
import sys
from pathlib import Path

import pytest

from comm.ranks import Job
from comm.suite import Suite

pytestmark = pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="needs an NVIDIA GPU")


def nccl_job(folder, size, **environment):
    job = Job(folder, "nccl", size, NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", **environment)
    folders = (Path(entry, "nvidia/nccl/lib") for entry in sys.path)
    job.arguments = [folder for folder in folders if folder.is_dir()][:1]
    return job


@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_one_rank(tmp_path, memory):
    with nccl_job(tmp_path, 1, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="COLL") as job:
        if memory == "gpu":
            job.add(0, "gpu")
        suite = Suite(job, seed=0)
        suite.add_everything()
        job.run()
        suite.verify()
        for name in ("AllReduce", "ReduceScatter", "AllGather", "Broadcast"):
            assert f"NCCL INFO {name}: opCount" in job.errors(0)


def test_two_ranks_and_the_death_of_one(tmp_path):
    """NCCL lets ranks share a GPU if it takes them for different hosts, and then uses sockets."""
    with nccl_job(tmp_path, 2) as job:
        job.add(0, "gpu")  # Rank 1 keeps its buffers on the host.
        suite = Suite(job, seed=0)
        for name in ("bool", "int16", "int64", "bfloat16", "float32", "complex64"):
            suite.each_call(name, 1000)
        for placing in range(3):
            suite.sum_scatter("float16", 50, placing)
            suite.all_gather("uint8", 50, placing)
        suite.split([0, 0], [1, 0])
        job.add_to_all("barrier")
        # Rank 1 must not die while NCCL still holds its part of the barrier.
        job.add(1, "sleep 500")
        job.add(1, f"signal {signal.SIGKILL:d}")
        waiting = job.add(0, "repeat 16")
        for rank in range(2):
            job.start(rank, NCCL_HOSTID=f"host{rank}")
        assert job.finish() == [0, -signal.SIGKILL], job.errors(0)
    for script in job.scripts:
        script.pop()
    suite.verify()
    assert waiting.status == "failed" and "Lost rank 1" in waiting.text

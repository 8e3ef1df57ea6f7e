"""Ranks on hosts of their own: network namespaces, cabled in a ring with no other route."""

import os
import shutil
import subprocess

import pytest

from comm.ranks import Job
from comm.suite import Suite

SIZE = 4


def ip(*commands, host=None):
    options = ["-n", host] if host else []
    script = "\n".join(commands)
    subprocess.run(["ip", *options, "-batch", "-"], input=script, text=True, check=True)


@pytest.fixture
def hosts():
    """Cable N joins host N's `left`, 10.77.N.1, to the `right` of the host before it."""
    names = [f"brazen-{os.getpid()}-{rank}" for rank in range(SIZE)]
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed.")
    try:
        try:
            ip(*(f"netns add {name}" for name in names))
            for rank, name in enumerate(names):
                ip(f"link add left netns {name} type veth peer right netns {names[rank - 1]}")
        except subprocess.CalledProcessError:
            pytest.skip("Network namespaces cannot be made here.")
        for rank, name in enumerate(names):
            ip(
                f"address add 10.77.{rank}.1/24 dev left",
                f"address add 10.77.{(rank + 1) % SIZE}.2/24 dev right",
                *(f"link set {link} up" for link in ("lo", "left", "right")),
                host=name,
            )
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@pytest.mark.parametrize("links", [["left"], ["left", "right"]])
def test_ring_with_a_link_cut(tmp_path, hosts, links):
    with Job(tmp_path, "ring", SIZE, BRAZEN_COMM_TIMEOUT="1.5") as job:
        job.addresses = [[f"10.77.{rank}.1:32323"] * 2 for rank in range(SIZE)]
        suite = Suite(job, seed=0)
        for count in (0, 1000, 400_000):
            suite.all_reduce("all_sum", "float32", count, False)
            suite.all_gather("int8", count, 0)
            suite.broadcast("int32", count, 2)
        steps = len(job.scripts[0])
        sums = job.add_to_all("repeat 4000000")
        for rank, host in enumerate(hosts):
            job.start(rank, ["ip", "netns", "exec", host])
        job.wait_for_steps(steps)
        ip(*(f"link set {link} down" for link in links), host=hosts[2])
        assert job.finish() == [0] * SIZE
    for check in suite.checks:
        check()
    for rank, step in enumerate(sums):
        assert step.status == "failed" and "timed out after 1.5 s" in step.text
        if len(links) == 2 and rank != 2:
            assert "no sign of life from rank 2." in step.text

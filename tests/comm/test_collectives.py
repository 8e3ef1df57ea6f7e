"""One suite on every back end. A launch is dear, so each makes some hundreds of calls."""

import pytest

from comm.ranks import Job, call
from comm.suite import Suite

CASES = [(backend, size) for backend in ("ring", "jaccl", "mpi") for size in (2, 3, 4)]


@pytest.mark.parametrize(("backend", "size"), [*CASES, ("ring", 1), ("jaccl-ring", 4)])
def test_suite(tmp_path, backend, size):
    with Job(tmp_path, backend, size, connections=size % 3 + 1) as job:
        suite = Suite(job, seed=[size, *backend.encode()])
        suite.add_everything()
        if (backend, size) in CASES:
            # Each rank's share is more than the 16 MiB that UCX is given at once.
            job.add_to_all(f"large {(256 if size == 2 else 80) << 20}")
        job.run()
        suite.verify()


def test_jaccl_over_tcp(tmp_path):
    with Job(tmp_path, "jaccl", 3, UCX_TLS="tcp") as job:
        suite = Suite(job, seed=0)
        for count in (0, 100, 500_000):
            suite.each_call("int32", count)
        suite.add_splits()
        job.run()
        suite.verify()


def test_bad_arguments_leave_the_group_usable(tmp_path):
    cases = {
        "[all_sum] 6 bytes are not a whole number": call("all_sum", bytes(6), "float32"),
        "3 elements do not divide among 2 ranks": call("sum_scatter", bytes(12), "int32"),
        "overlap without being the same": call("all_max", bytes(12), size=8, out_at=4),
        "[broadcast] There is no rank 2 in a group of 2": call("broadcast", bytes(1), peer=2),
        "[recv] There is no rank -1": call("recv", bytes(1), peer=-1),
        "[send] The peer must be another rank": call("send", bytes(1), peer=0),
    }
    with Job(tmp_path, "ring", 2) as job:
        for step in cases.values():
            job.add(0, step)
        sums = [job.add(rank, call("all_sum", bytes([rank + 1]))) for rank in range(2)]
        job.run()
    for text, step in cases.items():
        assert step.status == "invalid" and text in step.text
    assert [step.block for step in sums] == [b"\3", b"\3"]

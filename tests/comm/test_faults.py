"""Peers that die, fall silent or disagree."""

import contextlib
import re
import signal

import pytest

from comm.ranks import Job, call

DIRECT = ["ring", "jaccl"]
# The promise is about a fault's being noticed, and a loaded machine leaves it ample room.
DEAD_PEER_S = 5


def assert_failed(step, pattern):
    assert step.status == "failed" and re.search(pattern, step.text), (step.line, step.text)


@pytest.mark.parametrize("backend", [*DIRECT, "jaccl-ring"])
@pytest.mark.parametrize(("victim", "size"), [(0, 4096), (2, 8 << 20)])
def test_a_rank_is_killed_during_all_sum(tmp_path, backend, victim, size):
    with Job(tmp_path, backend, 4) as job:
        job.add_to_all("barrier")
        sums = job.add_to_all(f"repeat {size}")
        later = job.add_to_all("barrier")
        job.start_all()
        job.wait_for_steps(1)
        job.processes[victim].kill()
        codes = job.finish()
    for rank in {0, 1, 2, 3} - {victim}:
        assert codes[rank] == 0, job.errors(rank)
        assert_failed(sums[rank], rf"^\[all_sum\] Lost rank {victim}:")
        assert sums[rank].seconds < DEAD_PEER_S
        assert_failed(later[rank], rf"failed earlier. Lost rank {victim}:")


def test_a_death_is_heard_through_busy_neighbours(tmp_path):
    with Job(tmp_path, "ring", 4) as job:
        waiting = job.add(0, "barrier")
        job.add(1, "sleep 60000")
        job.add(2, f"signal {signal.SIGKILL:d}")
        job.add(3, "sleep 60000")
        job.start_all()
        job.finish([0])
    assert_failed(waiting, "Lost rank 2:")
    assert waiting.seconds < DEAD_PEER_S


@pytest.mark.parametrize("backend", DIRECT)
def test_a_rank_that_leaves_fails_only_calls_that_need_it(tmp_path, backend):
    with Job(tmp_path, backend, 3) as job:
        job.add(1, "sleep 200")
        job.add(1, call("send", b"late", peer=2))
        received = job.add(2, call("recv", bytes(4), peer=1))
        barriers = [job.add(rank, "barrier") for rank in (1, 2)]
        job.run()
    assert (received.status, received.block) == ("ok", b"late")
    for step in barriers:
        assert_failed(step, "Lost rank 0: it has left")


@pytest.mark.parametrize(
    ("backend", "transports"), [("ring", "all"), ("jaccl-ring", "all"), ("jaccl", "tcp")]
)
def test_a_message_outlives_its_sender(tmp_path, backend, transports):
    with Job(tmp_path, backend, 4, UCX_TLS=transports) as job:
        for peer in (1, 2):
            job.add(0, call("send", b"last words", peer=peer))
            job.add(peer, "sleep 1300")
            job.add(peer, call("recv", bytes(10), peer=0))
        job.run()
        job.assert_all_ok()
    assert job.scripts[1][-1].block == job.scripts[2][-1].block == b"last words"


def test_a_message_outlives_its_senders_group(tmp_path):
    with Job(tmp_path, "jaccl", 2, UCX_TLS="tcp") as job:
        job.add_to_all("split 0 -1")
        job.add(1, "sleep 1300")
        for index in range(200):
            job.add(0, call("send", bytes([index]) * 8000, peer=1))
            last = job.add(1, call("recv", bytes(8000), peer=0))
        job.run()
        job.assert_all_ok()
    assert last.block == bytes([199]) * 8000


def test_sends_that_nobody_receives_do_not_keep_ranks_from_ending(tmp_path):
    with Job(tmp_path, "jaccl", 2) as job:
        job.add_to_all("split 0 -1")
        for rank in range(2):
            job.add(rank, call("send", b"unread", peer=1 - rank))
        job.run()
        job.assert_all_ok()


@pytest.mark.parametrize(("backend", "victim"), [("ring", 2), ("jaccl", 2), ("jaccl", 0)])
def test_a_rank_is_stopped_during_all_sum(tmp_path, backend, victim):
    with Job(tmp_path, backend, 4, BRAZEN_COMM_TIMEOUT="1") as job:
        job.add_to_all("barrier")
        sums = job.add_to_all("repeat 1000000")
        job.start_all()
        job.wait_for_steps(1)
        job.processes[victim].send_signal(signal.SIGSTOP)
        survivors = sorted({0, 1, 2, 3} - {victim})
        assert job.finish(survivors) == [0, 0, 0]
    for rank in survivors:
        assert_failed(sums[rank], rf"timed out after 1 s: .* no sign of life from rank {victim}\.")


@pytest.mark.parametrize("backend", DIRECT)
def test_a_rank_never_makes_the_call(tmp_path, backend):
    with Job(tmp_path, backend, 4, BRAZEN_COMM_TIMEOUT="1") as job:
        barriers = [job.add(rank, "barrier") for rank in (0, 1, 2)]
        job.add(3, "sleep 60000")
        job.start_all()
        job.finish([0, 1, 2])
    for step in barriers:
        assert_failed(step, r"not matched by rank 3\.")


def test_ranks_that_all_send_first(tmp_path):
    """The jobs run at once, since each takes seconds. A chain of sends is no cycle."""
    large = bytes(16 << 20)
    with contextlib.ExitStack() as stack:
        jobs = []
        for index, (backend, size) in enumerate([("ring", 2), ("jaccl", 3), ("ring", 3)]):
            (folder := tmp_path / str(index)).mkdir()
            jobs.append(stack.enter_context(Job(folder, backend, size)))
        *cycles, chain = jobs
        for job in cycles:
            for rank in range(job.size):
                job.add(rank, call("send", large, peer=(rank + 1) % job.size))
        # Rank 1 is stuck on rank 0, and later rank 0 for longer on rank 1.
        for sender, pause in ((1, 2500), (0, 4500)):
            chain.add(sender, call("send", large, peer=1 - sender))
            chain.add(1 - sender, f"sleep {pause}")
            chain.add(1 - sender, call("recv", large, peer=sender))
        chain.add(2, call("send", large, peer=0))
        chain.add(0, call("recv", large, peer=2))
        for job in jobs:
            job.start_all()
        for job in jobs:
            assert not any(job.finish())
    chain.assert_all_ok()
    for job in cycles:
        for (step,) in job.scripts:
            assert_failed(step, rf"go from (rank \d)( to rank \d){{{job.size - 1}}} to \1,")


@pytest.mark.parametrize("backend", [*DIRECT, "mpi"])
def test_ranks_that_disagree(tmp_path, backend):
    """Each disagreement ends a subgroup, which leaves the job's group as it was."""
    small, large = bytes(16), bytes(1 << 20)
    pairs = [
        (("all_sum", small), ("all_max", small), "all_max of 16 bytes"),
        (("all_sum", small, "int32"), ("all_sum", small, "float32"), "of float32"),
        (("all_sum", small), ("all_sum", large), "all_sum of 1048576 bytes"),
        (("all_sum", large), ("all_sum", b""), "all_sum of 0 bytes"),
        (("all_sum", large), ("sum_scatter", large), "sum_scatter of"),
        (("broadcast", small), ("broadcast", small, "uint8", 1), "with root 1"),
    ]
    with Job(tmp_path, backend, 4) as job:
        outcomes = []
        for index, (usual, odd, text) in enumerate(pairs):
            job.add_to_all("split 0 -1")
            for rank in range(4):
                outcomes.append((job.add(rank, call(*(odd if rank == index % 4 else usual))), text))
            job.add_to_all("leave")
        barriers = job.add_to_all("barrier")
        job.add_to_all("split 0 -1")
        job.add(0, call("send", small, peer=1))
        outcomes.append((job.add(1, call("recv", bytes(8), peer=0)), "send of 16 bytes"))
        job.add_to_all("leave")
        # After a failure mpirun ends all ranks once one exits, so each waits for the others' logs.
        job.add_to_all("barrier")
        job.start_all()
        job.finish()
    for step, text in outcomes:
        assert_failed(step, f"The ranks disagree: .*{text}")
    assert [step.status for step in barriers] == ["ok"] * 4


@pytest.mark.parametrize("backend", DIRECT)
def test_a_group_may_fail_in_its_first_large_call(tmp_path, backend):
    """UCX aborts if a handshake is under way then. It is a race, so there are many rounds."""
    large = bytes(1 << 17)
    with Job(tmp_path, backend, 4) as job:
        outcomes = []
        for index in range(100):
            job.add_to_all("split 0 -1")
            for rank in range(4):
                op = "sum_scatter" if rank == index % 4 else "all_sum"
                outcomes.append(job.add(rank, call(op, large)))
            job.add_to_all("leave")
        job.run()
    for step in outcomes:
        assert_failed(step, "The ranks disagree: .*sum_scatter of")


@pytest.mark.parametrize("backend", DIRECT)
def test_an_interrupt_ends_the_call_on_all_ranks(tmp_path, backend):
    with Job(tmp_path, backend, 3) as job:
        job.add(0, "interrupt")
        job.add(0, "sleep 60000")
        waiting = job.add(1, "barrier")
        job.add(2, "sleep 60000")
        job.start_all()
        job.finish([1])
    assert_failed(waiting, "The barrier of rank 0 was interrupted")


def test_mpi_calls_can_be_interrupted_and_time_out(tmp_path):
    with Job(tmp_path, "mpi", 2, BRAZEN_COMM_TIMEOUT="0.5") as job:
        interrupted = job.add(0, "interrupt")
        job.add(0, "sleep 1500")
        waiting = job.add(1, call("recv", bytes(1), peer=0))
        job.start_all()
        assert job.finish() != [0]
    assert_failed(interrupted, "^Ctrl-C$")
    assert_failed(waiting, "timed out after 0.5 s: the call was not matched by rank 0")


@pytest.mark.parametrize("backend", DIRECT)
def test_a_forked_child_leaves_the_group_alone(tmp_path, backend):
    with Job(tmp_path, backend, 2) as job:
        forks = job.add_to_all("fork")
        job.add_to_all("large 1000000")
        job.run()
        job.assert_all_ok()
    assert [step.text for step in forks] == ["0", "0"]
    assert "cannot use its parent's group" in job.errors(0)


def test_a_forked_child_does_not_hide_its_parents_death(tmp_path):
    with Job(tmp_path, "ring", 2) as job:
        job.add(0, "orphan")
        waiting = job.add(1, "barrier")
        job.start_all()
        job.finish()
    assert_failed(waiting, "Lost rank 0:")


def test_ucx_leaves_hangups_fatal(tmp_path):
    with Job(tmp_path, "jaccl", 1) as job:
        job.add(0, f"signal {signal.SIGHUP:d}")
        job.start(0, ["env", "--default-signal=HUP"])
        assert job.finish() == [-signal.SIGHUP]

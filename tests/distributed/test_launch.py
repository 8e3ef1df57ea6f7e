"""The launcher's care of processes, on this host, over ssh and through mpirun."""

import hashlib
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from brazen.launch.supervisor import STOP_S
from cli.commands import environment, write
from distributed.jobs import back_end, is_running, launch, start, wait_until


@pytest.fixture(params=["local", "ssh", "mpi"])
def two_ranks(request):
    if request.param == "ssh":
        return request.getfixturevalue("over_ssh")
    return ["-n", 2, *back_end("mpi" if request.param == "mpi" else "ring")]


def shell(code):
    return "sh", "-c", f"rank=${{MLX_RANK:-$OMPI_COMM_WORLD_RANK}}; {code}"


# Prints its own process number and its child's.
FAMILY = "sleep 600 & echo $$ $!"


def families(job):
    return [int(pid) for _ in range(2) for pid in job.stdout.readline().split()]


def test_arguments_variables_and_folder_arrive_as_they_are(two_ranks, tmp_path):
    words = ["", "a b", "it's", '"$(touch x)`id`', "*", "\\n\n", "-n", "--", ":", "é\udcff", "~;"]
    folder = tmp_path / "a 'folder' $HOME"
    code = """
        import json, os, sys, mlx
        found = [sys.argv[1:], os.environ["TEXT"], os.getcwd(), mlx.__name__]
        sys.stdout.write(json.dumps(found) + "\\n")  # mpirun keeps only single writes whole.
    """
    write(folder / "my script.py", code)
    flags = ["--cwd", folder, "--env", "TEXT=a=$b 'c'"]
    lines = launch(*two_ranks, *flags, "my script.py", *words).stdout.splitlines()
    assert list(map(json.loads, lines)) == [[words, "a=$b 'c'", str(folder), "brazen"]] * 2
    assert os.listdir(folder) == ["my script.py"]


def test_a_rank_gets_all_input_while_another_has_read_none(two_ranks, tmp_path):
    text = random.Random(0).randbytes(3 << 20).hex()
    code = "while [ $rank = 1 ] && [ ! -e done ]; do sleep 0.05; done; md5sum; touch done"
    lines = launch(*two_ranks, *shell(code), input=text, cwd=tmp_path).stdout.splitlines()
    assert lines == [hashlib.md5(text.encode()).hexdigest() + "  -"] * 2


def test_a_failure_gives_its_status_and_ends_the_rest(two_ranks, tmp_path):
    code = f"{FAMILY}; touch $rank; [ $rank = 0 ] && wait; until [ -e 0 ]; do sleep 0.05; done"
    result = launch(*two_ranks, *shell(f"{code}; exit 7"), status=7, cwd=tmp_path)
    pids = result.stdout.split()
    assert len(pids) == 4 and "exited with status 7" in result.stderr
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_the_launcher(two_ranks, number):
    # Endless input that nobody reads must not keep the news from the ranks.
    with open("/dev/zero") as endless:
        stdin = {"stdin": endless} if number == signal.SIGKILL else {}
        with start(*two_ranks, *shell(f"{FAMILY}; wait"), **stdin) as job:
            pids = families(job)
            job.send_signal(number)
            assert job.wait(60) == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not any(map(is_running, pids)))


def test_ranks_hear_ctrl_c_and_a_second_one_kills_them(over_ssh):
    code = f"trap 'echo heard' INT; {FAMILY}; while :; do wait; done"
    with start(*over_ssh, *shell(code)) as job:
        pids = families(job)
        job.send_signal(signal.SIGINT)
        assert [job.stdout.readline() for _ in range(2)] == ["heard\n"] * 2
        job.send_signal(signal.SIGINT)
        assert job.wait(60) == 130
    assert not any(map(is_running, pids[::2]))


@pytest.mark.slow
def test_a_server_may_drain_for_long_until_a_second_signal():
    """The last two words make it look like one."""
    code = f"trap 'sleep {STOP_S + 2}; echo drained' TERM; {FAMILY}; while :; do wait; done"
    with start("-n", 2, *shell(code), "brazen", "serve") as job:
        families(job)
        job.send_signal(signal.SIGTERM)
        assert [job.stdout.readline() for _ in range(2)] == ["drained\n"] * 2
        job.send_signal(signal.SIGTERM)
        assert job.wait(60) == 143


def test_an_agent_that_does_not_answer_is_killed_with_its_ranks(tmp_path):
    with start(*shell("echo $$ $PPID; exec sleep 600"), env=environment(TMPDIR=tmp_path)) as job:
        pids = list(map(int, job.stdout.readline().split()))
        os.kill(pids[1], signal.SIGSTOP)
        wait_until(lambda: job.send_signal(signal.SIGINT) or job.poll() is not None)
    wait_until(lambda: not any(map(is_running, pids)))


def test_mpirun_over_ssh_has_input_for_every_rank(over_ssh):
    on_loopback = "--mca oob_tcp_if_include lo --mca if_base_do_not_resolve 1"
    words = ["--hosts", "far", "-n", 2, *back_end("mpi"), "--mpi-arg", on_loopback]
    lines = launch(*words, *shell("echo $rank $(cat)"), input="hello").stdout.splitlines()
    assert sorted(lines) == [f"{rank} hello" for rank in range(2)]


def test_the_secret_is_new_shared_and_on_no_command_line(over_ssh):
    def command_lines_below(pid):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        below = [line for child in children for line in command_lines_below(child)]
        return [Path(f"/proc/{pid}/cmdline").read_text(), *below]

    with start(*over_ssh, *shell("echo $BRAZEN_JOB_SECRET $PPID; exec sleep 600")) as job:
        (secret, near), (same, far) = (job.stdout.readline().split() for _ in range(2))
        lines = [line for pid in (job.pid, near, far) for line in command_lines_below(pid)]
        job.terminate()
    assert secret == same != launch("printenv", "BRAZEN_JOB_SECRET").stdout.strip()
    assert len(secret) == 32 and sum(line.startswith("ssh") for line in lines) == 2
    assert not any(secret in line for line in lines)


def test_a_host_that_refuses_us_is_named(over_ssh, tmp_path):
    hosts = write(tmp_path / "hosts", '[{"ssh": "locked", "ips": ["127.0.0.1"]}]')
    assert "connection to locked" in launch("--hostfile", hosts, "true", status=255).stderr


def test_lines_stay_whole_and_in_order_on_their_own_streams():
    code = 'seq -f "$rank:%.0f" 30000; seq -f "$rank:%.0f" 3 >&2'
    result = launch("-n", 3, *shell(code))
    for stream, count in ((result.stdout, 30000), (result.stderr, 3)):
        lines = sorted(stream.splitlines(), key=lambda line: line[0])
        assert lines == [f"{rank}:{n}" for rank in range(3) for n in range(1, count + 1)]


def test_a_prompt_shows_before_its_line_ends():
    with start("-c", "print(input('? '), end='!')", stdin=subprocess.PIPE) as job:
        assert job.stdout.read(2) == "? "
        assert job.communicate("yes\n", timeout=60)[0] == "yes!"


def test_the_job_ends_when_its_reader_has_gone():
    with start("-n", 2, "yes") as job:
        job.stdout.close()
        assert job.wait(60) == 128 + signal.SIGPIPE


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["no-such-program"], 127, "no-such-program"),
        (["--cwd", "/no/such/folder", "true"], 127, "/no/such/folder"),
        (["/dev/null"], 126, "/dev/null"),
        (shell("kill -SEGV $$"), 139, "signal 11"),
        # The 1 may be from losing the other rank.
        (["-n", 2, *shell("[ $rank = 0 ] && exit 1; sleep 0.1; exit 5")], 5, "Rank 1"),
        ([], 2, "name a script"),
    ],
)
def test_statuses(command, status, message):
    assert message in launch(*command, status=status).stderr


def test_a_program_in_the_working_directory_needs_no_path(tmp_path):
    write(tmp_path / "mine", f"#!{sys.executable}\nimport mlx; print(mlx.__name__)").chmod(0o755)
    assert launch("mine", cwd=tmp_path).stdout == "brazen\n"


def test_each_nccl_rank_sees_one_gpu():
    words = ["-n", 2, "--backend", "nccl", *shell("echo $rank $CUDA_VISIBLE_DEVICES")]
    result = launch(*words, env=environment(CUDA_VISIBLE_DEVICES="5,3,4"))
    assert sorted(result.stdout.splitlines()) == ["0 5", "1 3"]
    result = launch(*words, env=environment(CUDA_VISIBLE_DEVICES="5"), status=126)
    assert "a GPU for each of 2 ranks" in result.stderr

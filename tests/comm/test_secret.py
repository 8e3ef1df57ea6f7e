"""The secret of ranks that are started by hand, and given none."""

import os
import stat

import pytest

from comm.ranks import TIMEOUT_S, Job, call


@pytest.fixture
def job(tmp_path):
    variables = {"BRAZEN_JOB_SECRET": "", "XDG_CONFIG_HOME": "", "HOME": str(tmp_path / "home")}
    with Job(tmp_path, "ring", 2, **variables) as job:
        job.sums = [job.add(rank, call("all_sum", bytes([rank + 1]))) for rank in range(2)]
        yield job


def secret_in(home):
    return home / ".config/brazen/secret"


def write_secret(home, text, mode=0o600):
    secret_in(home).parent.mkdir(parents=True)
    secret_in(home).write_bytes(text)
    secret_in(home).chmod(mode)


def assert_sums(job):
    assert job.finish() == [0, 0], job.errors(1)
    assert [step.block for step in job.sums] == [b"\3", b"\3"]


def test_the_first_job_makes_a_private_file_and_later_ones_keep_it(job, tmp_path):
    path, texts = secret_in(tmp_path / "home"), []
    for _ in range(2):
        job.run()
        texts.append(path.read_text())
    assert texts[0] == texts[1] and len(bytes.fromhex(texts[0])) == 16
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_hosts_with_a_copy_of_the_file_and_other_homes(job, tmp_path):
    texts = [b"0123456789abcdef\n", b"\xef\xbb\xbf0123456789abcdef\r\n"]
    for rank, text in enumerate(texts):
        home = tmp_path / f"home of {rank}"
        write_secret(home, text)
        job.start(rank, ["env", "-C", home], HOME=str(home))
    assert_sums(job)


@pytest.mark.parametrize("difference", ["user", "arguments", "folder", "scheduler", "hostfile"])
def test_a_rank_of_another_job_is_turned_away(job, tmp_path, difference):
    job.start(0)
    job.connect(0).close()
    variables = {
        "user": {"HOME": str(tmp_path / "other")},
        "scheduler": {"SLURM_JOB_ID": "another"},
        "hostfile": {"MLX_HOSTFILE": f'["{job.addresses[0][0]}", "{job.reserve()}"]'},
    }.get(difference, {})
    prefix = ["env", "-C", tmp_path] if difference == "folder" else []
    job.arguments = [tmp_path] if difference == "arguments" else []
    assert job.start(1, prefix, BRAZEN_COMM_STARTUP_TIMEOUT="1", **variables).wait(TIMEOUT_S) == 1
    assert "the job secrets differ" in job.errors(1) and ".config/brazen/secret" in job.errors(1)

    job.arguments = []
    job.start(1)
    assert_sums(job)


def test_a_given_secret_joins_different_commands_and_needs_no_file(job, tmp_path):
    job.start(0, BRAZEN_JOB_SECRET="sesame")
    job.start(1, ["env", "-C", tmp_path], BRAZEN_JOB_SECRET="sesame", SLURM_JOB_ID="another")
    assert_sums(job)
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("text", "mode", "reason"),
    [(b"0123456789abcdef", 0o640, "chmod 600"), (b"\n", 0o600, "fewer than 16 characters")],
)
def test_a_file_that_is_no_secret_is_refused_and_kept(job, tmp_path, text, mode, reason):
    write_secret(tmp_path / "home", text, mode)
    assert job.start(0).wait(TIMEOUT_S) == 1
    assert str(secret_in(tmp_path / "home")) in job.errors(0) and reason in job.errors(0)
    assert secret_in(tmp_path / "home").read_bytes() == text


def test_a_folder_that_cannot_hold_the_file(job):
    assert job.start(0, XDG_CONFIG_HOME=os.devnull).wait(TIMEOUT_S) == 1
    assert "Not a directory" in job.errors(0) and "set BRAZEN_JOB_SECRET" in job.errors(0)

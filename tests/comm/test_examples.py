"""The programs in examples/distributed, through the launcher."""

import math
import os
import random
import re
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from cli.commands import call
from comm.ranks import program
from distributed.jobs import back_end, launch

MB = 1 << 20
# Gives each rank a folder named after it, and far less memory than the largest file.
IN_OWN_FOLDER = ["sh", "-c", 'ulimit -d 150000 && exec "$@" -o "$MLX_RANK"', "sh"]


def field(name, output):
    return float(re.search(rf"{name}: +(\S+)", output)[1])


def broadcast(folder, *arguments, **options):
    command = [*IN_OWN_FOLDER, program("file_broadcast"), *arguments]
    return launch("-n", 3, *command, cwd=folder, **options)


def checksum(path, slow=False):
    total = size = 0
    with open(path, "rb") as file:
        while chunk := file.read(MB):
            total, size = zlib.crc32(chunk, total), size + len(chunk)
            if slow and size % (128 * MB) == MB:
                time.sleep(0.1)
    return total, size


@pytest.mark.parametrize("backend", ["ring", "jaccl", "mpi"])
def test_monte_carlo_pi(backend):
    points = 1_000_001
    command = [program("monte_carlo_pi"), "-n", points, "-s", 7]
    output = launch("-n", 3, *back_end(backend), *command).stdout
    assert field("Ranks", output) == 3
    assert field("Hits", output) == field("Hits", call(*command).stdout)
    assert field("Hits", output) != field("Hits", call(*command[:3]).stdout)
    error = abs(field("Estimate", output) - math.pi)
    assert error < 4 * math.sqrt(math.pi * (4 - math.pi) / points)
    assert field("Error", output) == pytest.approx(error, rel=1e-2)


def test_allreduce_bench():
    output = launch("-n", 2, program("allreduce_bench"), "-b", 1024, "-e", 20000, "-t", 1).stdout
    rows = [line.split() for line in output.splitlines()[2:]]
    assert [int(row[0]) for row in rows] == [1024, 4096, 16384]
    assert all(float(row[1]) > 0 for row in rows)


@pytest.mark.parametrize(("size", "chunk"), [(0, MB), (1, MB), (10_000, 999)])
def test_file_broadcast(tmp_path, size, chunk):
    data = random.Random(size).randbytes(size)
    (tmp_path / "a file").write_bytes(data)
    output = broadcast(tmp_path, "-f", "a file", "-s", 1, "-c", chunk, "-v").stdout
    for rank in range(3):
        assert os.listdir(tmp_path / str(rank)) == ["a file"]
        assert (tmp_path / f"{rank}/a file").read_bytes() == data
        assert f"Rank {rank} wrote" in output


def test_a_gigabyte_with_a_slow_writer(tmp_path):
    """Rank 0 has the source, rank 1 writes a file, and rank 2 a pipe whose reader keeps pausing."""
    source, copy, pipe = (tmp_path / f"{rank}/large" for rank in range(3))
    for path in (source, pipe):
        path.parent.mkdir()
    os.mkfifo(pipe)
    noise = random.Random(0)
    try:
        with open(source, "wb") as file:
            file.truncate(1024 * MB)
            for chunk in range(1024):
                file.seek(chunk * MB + noise.randrange(MB - 64))
                file.write(noise.randbytes(64))
        with ThreadPoolExecutor() as pool:
            piped = pool.submit(checksum, pipe, slow=True)
            with open(pipe, "wb"):  # The reader ends even if rank 2 never comes.
                broadcast(tmp_path, "-f", source, "-c", MB)
            assert checksum(source) == checksum(copy) == piped.result()
        assert piped.result()[1] == 1024 * MB
    finally:
        source.unlink()
        copy.unlink(missing_ok=True)


def test_the_source_is_also_the_destination(tmp_path):
    source = tmp_path / "data"
    source.write_bytes(b"precious" * 1000)
    before = source.stat()
    launch("-n", 3, program("file_broadcast"), "-f", source, "-o", tmp_path, "-c", 100)
    assert (source.stat().st_ino, source.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
    assert source.read_bytes() == b"precious" * 1000
    assert os.listdir(tmp_path) == ["data"]


def test_a_source_that_changes_on_the_way_is_not_delivered(tmp_path):
    source, pipe = tmp_path / "data", tmp_path / "2/data"
    source.write_bytes(bytes(8 * MB))
    pipe.parent.mkdir()
    os.mkfifo(pipe)

    def change_then_read():
        with open(pipe, "rb") as held_up, open(source, "r+b") as file:
            if held_up.read(1):
                for at in (0, 8 * MB - 1):
                    os.pwrite(file.fileno(), b"x", at)
            held_up.read()

    with ThreadPoolExecutor() as pool:
        pool.submit(change_then_read)
        with open(pipe, "wb"):
            errors = broadcast(tmp_path, "-f", "data", "-c", MB, status=1).stderr
    assert errors.count("Rank 0: 'data' changed while it was read.") == 3
    assert os.listdir(tmp_path / "1") == []


def test_all_ranks_fail_if_the_sender_cannot_read(tmp_path):
    errors = broadcast(tmp_path, "-f", "absent", "-s", 2, status=1).stderr
    assert errors.count("Rank 2: cannot read 'absent': No such file or directory.") == 3
    assert os.listdir(tmp_path) == []


def test_a_failed_write_keeps_every_old_copy(tmp_path):
    (tmp_path / "data").write_bytes(bytes(5000))
    for rank in range(3):
        (tmp_path / str(rank)).mkdir()
    (tmp_path / "0/data").write_text("old")
    (tmp_path / "1/data").symlink_to("/dev/full")
    errors = broadcast(tmp_path, "-f", "data", "-c", 1000, status=1).stderr
    assert errors.count("Rank 1: cannot write '1/data': No space left on device.") == 3
    assert (tmp_path / "0/data").read_text() == "old"
    assert [os.listdir(tmp_path / name) for name in "02"] == [["data"], []]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["monte_carlo_pi", "-n", "0"], "-n must be a whole number from 1"),
        (["monte_carlo_pi", "-x"], "There is no option -x"),
        (["file_broadcast"], "Name the file with -f"),
        (["file_broadcast", "-f", "x", "-s", "1"], "-s must be a whole number from 0 to 0"),
        (["allreduce_bench", "-b"], "-b needs a value"),
    ],
)
def test_wrong_options(command, message):
    assert message in call(program(command[0]), *command[1:], status=2).stderr

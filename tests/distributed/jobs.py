"""Launching jobs, and watching their processes."""

import contextlib
import itertools
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

from cli.commands import BRAZEN, TIMEOUT_S, brazen, environment
from support.tools import require_back_end

# Below the ports that the system hands out, and apart for test processes that run at once.
_PORTS = itertools.cycle(range(20000 + os.getpid() % 100 * 100, 20096 + os.getpid() % 100 * 100, 8))

MPI = ["--backend", "mpi", "--mpi-arg", "--allow-run-as-root --mca mpi_yield_when_idle 1"]


def back_end(name):
    require_back_end(name)
    return MPI if name == "mpi" else ["--backend", name]


def is_listening(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return True
    return False


def free_ports():
    """The first of eight."""
    return next(first for first in _PORTS if not any(map(is_listening, range(first, first + 8))))


def launch(*arguments, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return brazen("launch", "-p", free_ports(), *arguments, **options)


@contextlib.contextmanager
def start(*arguments, **options):
    """A launcher that runs on, with its output and errors in one pipe."""
    # A shell's background job ignores SIGINT, and hands that down.
    words = ["env", "--default-signal=INT", *BRAZEN, "launch", "-p", free_ports(), *arguments]
    options.setdefault("stdin", subprocess.DEVNULL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, words)), text=True, **pipes, **options) as job:
        limit = threading.Timer(TIMEOUT_S, job.kill)
        limit.start()
        try:
            yield job
        finally:
            limit.cancel()
            job.terminate()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def checks_in(module):
    return [name for name in vars(module) if name.startswith("check_")]


def run_checks(module, *flags, typed=""):
    """Run a module's checks on every rank of one job. Gives what was printed."""
    variables = environment(Path(__file__).parents[1], BRAZEN_COMM_TIMEOUT=120)
    words = [*flags, "-m", "distributed.rank", module]
    with start(*words, env=variables, stdin=subprocess.PIPE) as job:
        return job.communicate(typed)[0]

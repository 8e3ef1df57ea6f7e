"""Starts an agent on each host, locally or over ssh, and supervises them.

An agent's code and its order travel on its standard input. So a host needs only a Python, and no
argument, variable or secret of the job is read by a shell or shown on ssh's command line.
"""

from __future__ import annotations

import json
import os
import select
import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from brazen.alias import alias_path
from brazen.launch.hostfile import Host
from brazen.launch.job import CONTRACT, Job, Request, make_job
from brazen.launch.streams import CHUNK
from brazen.launch.supervisor import MESSAGE, STOP_S, Child, Supervisor

_AGENT_MODULES = ("streams", "supervisor", "agent")
# A buffer of one byte, so that it reads none of the messages that follow the code.
_BOOTSTRAP = (
    "import io,sys;sys.path[:]=filter(None,sys.path);"
    "exec(io.BufferedReader(io.FileIO(0,closefd=False),1).read({length}))"
)
_LOADER = """
for name, source in {modules!r}:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
sys.exit(module.serve({order!r}))
"""
# Runs the first argument if the host has it, and otherwise its own Python.
_FIND_PYTHON = 'p=$1; shift; [ -x "$p" ] || p=python3; exec "$p" "$@"'
# Nobody could answer a prompt for a password, and a host that falls silent must not hang the job.
_SSH_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=15")
_SSH_FAILED = 255


def order_for(request: Request, job: Job, host: Host) -> dict[str, Any]:
    """All that one host's agent needs to know."""
    processes = [process for process in job.processes if process.host.name == host.name]
    defaults: dict[str, str] = {}
    if os.isatty(1) and all(size := os.get_terminal_size(1)):
        defaults |= {"COLUMNS": str(size.columns), "LINES": str(size.lines)}
    if request.backend != "mpi":  # mpirun gives its ranks a terminal, which is not buffered.
        defaults |= {"PYTHONUNBUFFERED": "1", "BRAZEN_LOCAL_RANKS": str(len(processes))}
    return {
        "host": host.ssh,
        "is_local": host.is_local,
        "command": job.command,
        "ranks": [(process.name, process.variables) for process in processes],
        "rank_count": sum(other.name == host.name for other in request.hosts),
        "input_prefix": job.input_prefix,
        "folder": request.cwd or os.getcwd(),
        "needs_folder": request.cwd is not None,
        "unset": CONTRACT,
        "defaults": defaults,
        "variables": job.variables,
        "files": job.files,
        "alias_path": alias_path(),
        "drains": request.drains,
        "one_gpu_each": request.backend == "nccl",
    }


def _agent_code(order: dict[str, Any]) -> bytes:
    folder = Path(__file__).parent
    modules = [
        (f"{__package__}.{name}", (folder / f"{name}.py").read_bytes()) for name in _AGENT_MODULES
    ]
    return _LOADER.format(modules=modules, order=order).encode()


def _agent_command(host: Host, python: str | None, code: bytes) -> list[str]:
    arguments = ["-c", _BOOTSTRAP.format(length=len(code))]
    if host.is_local:
        return [sys.executable, "-I", "-S", *arguments]
    finder = [python] if python else ["sh", "-c", _FIND_PYTHON, "sh", sys.executable]
    ssh = shlex.split(os.environ.get("BRAZEN_SSH", "")) or ["ssh"]
    return [*ssh, *_SSH_OPTIONS, "--", host.ssh, shlex.join(["exec", *finder, *arguments])]


def _may_read_input() -> bool:
    """A background job that read its terminal would be stopped."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True


class Launcher(Supervisor):
    """Runs a request."""

    # An agent then stops its ranks, and ssh hangs up, which has the same effect.
    orphan_signal = signal.SIGTERM

    def __init__(self, request: Request) -> None:
        self._job = make_job(request)
        super().__init__()
        self._request = request
        self._input_ended = False
        self._told_to_kill = False

    def start_children(self) -> None:
        places = [*self._request.hosts, *(process.host for process in self._job.processes)]
        for name, host in {host.name: host for host in places}.items():
            order = order_for(self._request, self._job, host)
            code = _agent_code(order)
            agent = self.start(name, _agent_command(host, self._request.python, code), code)
            agent.is_awaited = bool(order["ranks"])
            if self._request.verbose and order["ranks"]:
                words = shlex.join(word or "python" for word in self._job.command)
                self.say(f"{', '.join(rank for rank, _ in order['ranks'])} on {name}: {words}")
        if self._request.verbose and self._job.files:
            self.say(json.dumps(self._job.files))

    def input_events(self) -> int:
        wanted = not self._input_ended and self.input.wants_more() and _may_read_input()
        return select.POLLIN if wanted else 0

    def read_input(self, events: int) -> None:
        try:
            data = os.read(0, CHUNK)
        except BlockingIOError:
            return
        except OSError:  # Such as the write-only input that nohup gives.
            data = b""
        self._input_ended = not data
        self.input.add(MESSAGE.pack(0, len(data)) + data)

    def interrupt(self, number: int) -> None:
        may_drain = self._request.drains and not (self.interruption or self.failures)
        super().interrupt(number)
        if may_drain:
            self.lift_deadline()

    def stop(self, number: int) -> None:
        if not self.children:  # Only their output is left.
            return
        for child in self.children:
            # Hang up on an agent that does not answer, or that would hear only after unread input.
            if self._told_to_kill:
                child.send(signal.SIGKILL)
            elif child.status is None and self.input.backlog(child.input) > MESSAGE.size:
                child.send(signal.SIGTERM)
        self._input_ended = True
        self.input.add(MESSAGE.pack(number, 0))
        self._told_to_kill = number == signal.SIGKILL
        self.stop_later(2 if self._told_to_kill else STOP_S + 1, signal.SIGKILL)

    def judge(self, child: Child, status: int) -> None:
        if child.signalled and (status < 0 or status in (_SSH_FAILED, 128 + signal.SIGTERM)):
            return
        if status < 0 or (status == _SSH_FAILED and child.name != "localhost"):
            self.say(f"The connection to {child.name} failed or ended, with status {status}.")
        self.fail(status)


def launch(request: Request) -> int:
    """Run a program on all of its ranks, and give the job's exit status."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # Closed, and a pipe of ours must not take its number.
            os.open(os.devnull, os.O_RDWR)
    return Launcher(request).run()

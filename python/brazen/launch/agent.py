"""The process that starts one host's ranks, and ends them if the launcher goes away.

This module is sent to other hosts, so it uses the standard library alone.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import select
import shutil
import signal
import sys
import tempfile
from typing import Any

from brazen.launch.streams import CHUNK
from brazen.launch.supervisor import MESSAGE, STOP_S, Child, Supervisor

# The statuses that shells give.
CANNOT_RUN, NOT_FOUND = 126, 127
_FEEDER = "feeder"


class Agent(Supervisor):
    """Runs `order`, which `launcher.order_for` made. `leftovers` removes its files."""

    def __init__(self, order: dict[str, Any], leftovers: contextlib.ExitStack) -> None:
        super().__init__()
        self._order = order
        self._leftovers = leftovers
        self._unread = b""
        self._connected = True
        self.was_told = False  # To stop, by the launcher.

    def start_children(self) -> None:
        order = self._order
        try:
            if order["needs_folder"] or os.path.isdir(order["folder"]):
                os.chdir(order["folder"])
            shared = self._shared_environment()
            command = self._command(shared)
            gpus = _gpus(shared, len(order["ranks"])) if order["one_gpu_each"] else None
            if order["input_prefix"]:
                self._start_feeders(order["input_prefix"])
            for index, (name, own) in enumerate(order["ranks"]):
                gpu = {"CUDA_VISIBLE_DEVICES": gpus[index]} if gpus else {}
                child = self.start(name, command, env={**shared, **own, **gpu})
                if order["input_prefix"]:
                    self.input.drop(child.input)
        except (OSError, ValueError) as error:
            self.say(f"Cannot start the program on {order['host']}: {error}")
            self.fail(NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN)

    def _start_feeders(self, prefix: str) -> None:
        """Offer the input in a named pipe for each rank that mpirun starts on this host."""
        parent, start = os.path.split(prefix)
        folder = self._leftovers.enter_context(tempfile.TemporaryDirectory("", start, parent))
        for index in range(self._order["rank_count"]):
            pipe = os.path.join(folder, f"{index}.pipe")
            os.mkfifo(pipe)
            feeder = self.start(_FEEDER, ["sh", "-c", 'exec cat > "$0"', pipe])
            feeder.is_awaited = not self._order["ranks"]

    def _shared_environment(self) -> dict[str, str]:
        order = self._order
        inherited = {name: text for name, text in os.environ.items() if name not in order["unset"]}
        variables = {**order["defaults"], **inherited, **order["variables"]}
        for name, text in order["files"].items():
            folder = tempfile.TemporaryDirectory(prefix="brazen-launch-")
            variables[name] = os.path.join(self._leftovers.enter_context(folder), name.lower())
            with open(variables[name], "w", encoding="utf-8") as file:
                file.write(text)
        search_path = [*_alias_path(order), variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
        variables["PWD"] = os.getcwd()
        return variables

    def _command(self, variables: dict[str, str]) -> list[str]:
        program, *arguments = self._order["command"]
        if program is None:
            return [sys.executable, *arguments]
        if shutil.which(program, path=variables.get("PATH")) is None:
            # A login over ssh has no virtual environment on its PATH.
            places = os.pathsep.join([os.curdir, os.path.dirname(sys.executable)])
            program = shutil.which(program, path=places) or program
        return [program, *arguments]

    def input_events(self) -> int:
        if not self._connected:
            return 0
        listening = self.input.wants_more() or self.input.ended or not self.input.readers
        return select.POLLRDHUP | (select.POLLIN if listening else 0)

    def read_input(self, events: int) -> None:
        data = os.read(0, CHUNK) if events == select.POLLIN else b""
        if not data:
            self._connected = False
            self.interrupt(signal.SIGTERM)
        self._unread += data
        while len(self._unread) >= MESSAGE.size:
            number, length = MESSAGE.unpack_from(self._unread)
            end = MESSAGE.size + length
            if len(self._unread) < end:
                break
            if number:
                self.was_told = True
                self.interrupt(number)
                if self._order["drains"] and not self.failures:  # The launcher keeps the time.
                    self.lift_deadline()
            elif not length:
                self.input.ended = True
            elif self.input.readers:
                self.input.add(self._unread[MESSAGE.size : end])
            self._unread = self._unread[end:]

    def stop(self, number: int) -> None:
        for child in self.children:
            child.send(number)
        self.stop_later(STOP_S, signal.SIGKILL)

    def judge(self, child: Child, status: int) -> None:
        if child.signalled or child.name == _FEEDER:
            return
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        self.say(f"{child.name} on {self._order['host']} {how}.")
        self.fail(status)


def _alias_path(order: dict[str, Any]) -> list[str]:
    """The entries of PYTHONPATH that give the `mlx` alias, from this host's Brazen if any."""
    ours = None if order["is_local"] else importlib.util.find_spec("brazen")
    if ours is None or ours.origin is None:
        return order["alias_path"]
    return [os.path.join(os.path.dirname(ours.origin), "cli", "startup")]


def _gpus(variables: dict[str, str], count: int) -> list[str]:
    listed = variables.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return [str(index) for index in range(count)]
    gpus = [gpu.strip() for gpu in listed.split(",") if gpu.strip()]
    if len(gpus) < count:
        raise ValueError(
            f"nccl needs a GPU for each of {count} ranks, but CUDA_VISIBLE_DEVICES is {listed!r}."
        )
    return gpus


def serve(order: dict[str, Any]) -> int:
    """Carry out an order. Ranks that the launcher had stopped have not failed."""
    with contextlib.ExitStack() as leftovers:
        agent = Agent(order, leftovers)
        status = agent.run()
    return status if agent.failures or not agent.was_told else 0

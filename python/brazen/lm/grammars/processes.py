"""Start the processes of `worker`, and talk to them."""

import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from brazen.lm.grammars import worker

TOO_COSTLY = (
    f"it is too complex for the limits of {worker.SECONDS_TO_COMPILE:g} seconds to compile, "
    f"{worker.SECONDS_PER_TOKEN * 1000:g} ms a token and {worker.MAX_MEMORY >> 30} GiB of memory"
)


def _stop(control: socket.socket, process: subprocess.Popen[bytes]) -> None:
    control.close()
    process.kill()
    process.wait()


class Workers:
    """A process that holds a vocabulary, from its first use, and forks on request."""

    def __init__(self, vocabulary: Callable[[], tuple[list[bytes], list[int]]]) -> None:
        self._vocabulary = vocabulary
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", worker.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        weakref.finalize(self, _stop, self._control, process)
        with Connection(os.dup(self._control.fileno())) as connection:
            vocabulary = self._vocabulary()
            try:
                connection.send(vocabulary)
                connection.recv()
            except (EOFError, OSError) as error:
                raise RuntimeError("The process that follows grammars did not start.") from error
        self._process = process

    def fork(self) -> Connection:
        """A connection to a new process, which ends when the connection closes."""
        ours, theirs = socket.socketpair()
        with self._lock, ours, theirs:
            if self._process is None or self._process.poll() is not None:
                self._start()
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
            return Connection(ours.detach())


def ask(connection: Connection, request: Any, failure: str) -> Any:
    """A worker's answer. Its complaint or death is a ValueError that starts with `failure`."""
    try:
        connection.send(request)
        answer, problem = connection.recv()
    except (EOFError, OSError):
        problem = TOO_COSTLY
    if not problem:
        return answer
    connection.close()
    # Users cannot set llguidance's options, so its advice on them is left out.
    problem = problem.replace("<non-verbose/>", "").partition(" Enable 'coerce_one_of'")[0]
    line = " ".join(problem.partition("; either increase limits")[0].split())
    if line.startswith("NoExtension"):
        line = "no text matches it"
    raise ValueError(
        f"{failure}: {line if len(line) <= 400 else f'{line[:200]} ... {line[-200:]}'}"
    )

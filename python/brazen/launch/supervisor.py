"""Running processes as one job: when one fails or we are told to stop, all of them end.

The launcher supervises an agent on each host, and each agent supervises that host's ranks. This
module is sent to other hosts, so it uses the standard library alone.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from brazen.launch.streams import BACKLOG, LINE_WAIT_S, Output, Reader, Sink, Spool

# What the launcher tells an agent: a signal for its ranks, or else the length of the input that
# follows. Neither stands for the end of the input.
MESSAGE = struct.Struct("<BI")

# After a failure, the others get this long to report what they saw.
REPORT_S = 1.0
# After a signal, ranks get this long to end.
STOP_S = 5.0

_PR_SET_PDEATHSIG = 1


class Child:
    """A process, and whatever it starts in its process group."""

    def __init__(self, name: str, process: Any, greeting: bytes, sinks: list[Sink]) -> None:
        self.name = name
        self.process = process
        self.input = Reader(process.stdin, greeting)
        self.outputs = [Output(process.stdout, sinks[0]), Output(process.stderr, sinks[1])]
        self.status: int | None = None  # Negative for a signal.
        self.signalled = False
        self.is_awaited = True  # Otherwise the job may end without it.

    def send(self, number: int) -> None:
        self.signalled = True
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def has_just_ended(self) -> bool:
        if self.status is not None:
            return False
        # It stays a zombie, so that no other process group can take its number.
        ending = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ending is not None:
            self.status = ending.si_status * (1 if ending.si_code == os.CLD_EXITED else -1)
        return ending is not None


class Supervisor:
    """The loop that the launcher and the agents share."""

    # What children get if this process is killed outright.
    orphan_signal = signal.SIGKILL

    def __init__(self) -> None:
        self.children: list[Child] = []
        self.input = Spool()
        self.sinks = [Sink(1), Sink(2)]
        self.failures: list[int] = []
        self.interruption = 0  # The signal that ended the job from outside.
        self._stops_due: dict[int, float] = {}

    def start_children(self) -> None:
        """Call `start` for each."""
        raise NotImplementedError

    def input_events(self) -> int:
        """What to wait for on standard input, or 0 to leave it alone."""
        raise NotImplementedError

    def read_input(self, events: int) -> None:
        """Act on events of standard input."""
        raise NotImplementedError

    def stop(self, number: int) -> None:
        """Have a signal sent to the ranks, and see that they end."""
        raise NotImplementedError

    def judge(self, child: Child, status: int) -> None:
        """Call `fail` if a child's status, which is not 0, is its own fault."""
        raise NotImplementedError

    def start(self, name: str, command: list[str], greeting: bytes = b"", **settings: Any) -> Child:
        prctl = ctypes.CDLL(None).prctl
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(self.orphan_signal)),
            **settings,
        )
        child = Child(name, process, greeting, self.sinks)
        self.children.append(child)
        self.input.readers.append(child.input)
        return child

    def say(self, text: str) -> None:
        self.sinks[1].add(f"brazen launch: {text}\n".encode(errors="backslashreplace"))

    def fail(self, status: int) -> None:
        if not self.failures:
            self.stop_later(REPORT_S, signal.SIGTERM)
        self.failures.append(status if status > 0 else 128 - status)

    def stop_later(self, seconds: float, number: int) -> None:
        due = time.monotonic() + seconds
        self._stops_due[number] = min(due, self._stops_due.get(number, due))

    def lift_deadline(self) -> None:
        self._stops_due.pop(signal.SIGKILL, None)

    def interrupt(self, number: int) -> None:
        self.interruption = self.interruption or number
        self.stop(number)

    def run(self) -> int:
        """Run the job to its end, and give its exit status."""
        with _signals_as_bytes() as signals:
            try:
                self.start_children()
                while any(child.is_awaited and child.status is None for child in self.children):
                    self._step(signals)
            finally:
                self._clear_up()
            while any(sink.pending for sink in self.sinks):
                if not self._step(signals) and self.interruption:
                    break
        # Ranks that lose a peer fail too, and may be seen first. They most likely give 1.
        telling = [status for status in self.failures if status != 1] or self.failures
        return telling[0] if telling else self.interruption and 128 + self.interruption

    def _clear_up(self) -> None:
        for child in self.children:
            child.send(signal.SIGKILL)
        _kill_sessions({child.process.pid for child in self.children})
        for child in self.children:
            child.process.wait()
            for output in child.outputs:
                output.drain()
                output.pipe.close()
        self.children.clear()
        self.input.close()

    def _step(self, signals: int) -> bool:
        """Wait briefly and deal with whatever is ready. Gives whether anything was."""
        poller = select.poll()
        actions: dict[int, Callable[[], None]] = {}
        for descriptor, events, action in self._waits(signals):
            poller.register(descriptor, events)
            actions[descriptor] = action
        if self.children and (events := self.input_events()):
            poller.register(0, events)
        ready = poller.poll(LINE_WAIT_S * 1000)
        for descriptor, events in ready:
            actions.get(descriptor, partial(self.read_input, events))()

        for child in self.children:
            self._look_after(child)
        if self.sinks[0].broken and not self.interruption:
            self.stop(signal.SIGTERM)
            self.interruption = signal.SIGPIPE
        for number, due in self._stops_due.copy().items():
            if time.monotonic() >= due:
                del self._stops_due[number]
                self.stop(number)
        return bool(ready)

    def _waits(self, signals: int) -> Iterator[tuple[int, int, Callable[[], None]]]:
        yield signals, select.POLLIN, partial(self._take_signals, signals)
        for sink in self.sinks:
            if sink.pending:
                yield sink.descriptor, select.POLLOUT, sink.write
        for reader in self.input.readers:
            if self.input.has_news_for(reader):
                yield reader.pipe.fileno(), select.POLLOUT, partial(self.input.feed, reader)
        for child in self.children:
            for output in child.outputs:
                if not output.pipe.closed and len(output.sink.pending) < BACKLOG:
                    yield output.pipe.fileno(), select.POLLIN, output.read

    def _take_signals(self, signals: int) -> None:
        for number in os.read(signals, 256):
            if number != signal.SIGCHLD:
                # A second Ctrl-C does not wait.
                insists = number == self.interruption == signal.SIGINT
                self.interrupt(signal.SIGKILL if insists else number)

    def _look_after(self, child: Child) -> None:
        for output in child.outputs:
            if len(output.sink.pending) < BACKLOG:  # Otherwise the line's end may be unread.
                output.release_line()
        if child.has_just_ended():
            self.input.drop(child.input)
            for output in child.outputs:
                output.drain()
            if child.status and not self.interruption:
                self.judge(child, child.status)


def _kill_sessions(leaders: set[int]) -> None:
    """Reaches the process groups that our children made, as mpirun does for each rank."""
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) in leaders:
                os.killpg(os.getpgid(pid), signal.SIGKILL)


@contextlib.contextmanager
def _signals_as_bytes() -> Iterator[int]:
    """A pipe that gets the number of each signal that should stop the job, and of SIGCHLD."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    previous_pipe = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    stopping = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    # What `nohup` has us ignore stays ignored.
    numbers = [number for number in stopping if signal.getsignal(number) != signal.SIG_IGN]
    previous = {n: signal.signal(n, lambda *_: None) for n in (*numbers, signal.SIGCHLD)}
    try:
        yield reading
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_pipe)
        os.close(reading)
        os.close(writing)

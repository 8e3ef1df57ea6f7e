"""Copying one input to many processes, and merging their output, without ever blocking.

This module is sent to other hosts, so it uses the standard library alone.
"""

from __future__ import annotations

import os
import select
import tempfile
import time
from typing import IO

CHUNK = 1 << 16
# How much may wait for a slow reader before its source is made to wait too.
BACKLOG = 1 << 20
# An unfinished line, such as a prompt, waits this long for its end.
LINE_WAIT_S = 0.05


class Sink:
    """Our standard output or error."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.pending = bytearray()
        self.broken = False

    def add(self, data: bytes | bytearray) -> None:
        if not self.broken:
            self.pending += data

    def write(self) -> None:
        """Write no more than a writable pipe is sure to take, and whole lines if possible."""
        piece = self.pending[: select.PIPE_BUF]
        try:
            written = os.write(self.descriptor, piece[: piece.rfind(b"\n") + 1] or piece)
        except BlockingIOError:
            return
        except OSError:
            self.broken, written = True, len(self.pending)
        del self.pending[:written]


class Output:
    """A process's standard output or error, which goes to a sink line by line."""

    def __init__(self, pipe: IO[bytes], sink: Sink) -> None:
        os.set_blocking(pipe.fileno(), False)
        self.pipe = pipe
        self.sink = sink
        self._line = bytearray()
        self._line_due = 0.0

    def read(self, most: int = CHUNK) -> None:
        try:
            data = os.read(self.pipe.fileno(), most)
        except BlockingIOError:
            return
        if not data:
            self.pipe.close()
        lines, newline, rest = data.rpartition(b"\n")
        if newline or not data:
            self.sink.add(self._line + lines + newline)
            self._line.clear()
        if not self._line:
            self._line_due = time.monotonic() + LINE_WAIT_S
        self._line += rest

    def release_line(self, at_once: bool = False) -> None:
        if self._line and (at_once or time.monotonic() >= self._line_due):
            self.sink.add(self._line)
            self._line.clear()

    def drain(self) -> None:
        """Take all that the pipe holds, which is the last of a process that has ended."""
        if not self.pipe.closed:
            self.read(BACKLOG)
        self.release_line(at_once=True)


class Reader:
    """A process's standard input, and how far it has come. `greeting` goes before the input."""

    def __init__(self, pipe: IO[bytes], greeting: bytes) -> None:
        os.set_blocking(pipe.fileno(), False)
        self.pipe = pipe
        self.greeting = greeting
        self.offset = 0


class Spool:
    """Input that every reader gets at its own pace.

    It waits in a file, because a rank that never reads its input must not hold up one that does.
    """

    def __init__(self) -> None:
        self.readers: list[Reader] = []
        self.ended = False
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._size = 0

    def backlog(self, reader: Reader) -> int:
        return self._size - reader.offset

    def wants_more(self) -> bool:
        return not self.ended and any(self.backlog(reader) < BACKLOG for reader in self.readers)

    def has_news_for(self, reader: Reader) -> bool:
        return self.ended or bool(reader.greeting) or self.backlog(reader) > 0

    def add(self, data: bytes) -> None:
        if self._size > BACKLOG and not any(map(self.backlog, self.readers)):
            self._size = self._file.seek(0)
            for reader in self.readers:
                reader.offset = 0
        self._size += self._file.write(data)
        self._file.flush()

    def feed(self, reader: Reader) -> None:
        descriptor = reader.pipe.fileno()
        try:
            if reader.greeting:
                reader.greeting = reader.greeting[os.write(descriptor, reader.greeting) :]
            elif count := min(self.backlog(reader), CHUNK):
                data = os.pread(self._file.fileno(), count, reader.offset)
                reader.offset += os.write(descriptor, data)
            else:
                self.drop(reader)
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.drop(reader)

    def drop(self, reader: Reader) -> None:
        reader.pipe.close()
        if reader in self.readers:
            self.readers.remove(reader)

    def close(self) -> None:
        for reader in self.readers.copy():
            self.drop(reader)
        self._file.close()

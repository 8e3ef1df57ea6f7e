"""The thread that drives the core. It lives only while there is work.

Other threads reach it through commands. With tensor parallelism, rank 0 sends each batch of those
to the other ranks before a step. All then schedule alike, and draw the same tokens.
"""

import contextlib
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import brazen.core as mx
from brazen.core import _engine
from brazen.lm.engine.answer import Answer
from brazen.lm.engine.core import Setup
from brazen.lm.engine.embedding import embed
from brazen.lm.engine.requests import Statistics
from brazen.lm.errors import NotFiniteError

# Idle ranks wait in a collective, which would time out.
HEARTBEAT_SECONDS = 1
# The statistics that outlast a core.
TOTALS = ("steps", "generated_tokens", "drafted_tokens", "accepted_tokens", "prompt_tokens",
          "cached_tokens", "preemptions")  # fmt: skip


@dataclass
class Add:
    key: int
    answer: Answer


@dataclass
class Cancel:
    key: int


@dataclass
class Embed:
    key: int
    prompts: list[list[int]]
    pooling: str
    result: Future[np.ndarray] = field(default_factory=Future)

    def end(self, outcome: np.ndarray | Exception) -> None:
        with contextlib.suppress(InvalidStateError):  # Its caller may have just cancelled it.
            if isinstance(outcome, Exception):
                self.result.set_exception(outcome)
            else:
                self.result.set_result(outcome)


@dataclass
class Close:
    pass


Command = Add | Cancel | Embed | Close
Share = Callable[[list[Command]], list[Command]]


class Worker:
    """`share` gives all ranks rank 0's commands, if there are several."""

    def __init__(self, setup: Setup, model: Any, share: Share | None) -> None:
        self._setup, self._model, self._share = setup, model, share
        self._stream = mx.default_stream(mx.default_device())
        self._answers: dict[int, Answer] = {}
        self._embeddings: deque[tuple[Embed, Generator[None, None, np.ndarray]]] = deque()
        # These five change only under `_changed`.
        self._core: _engine.Engine | None = setup.new_core()
        self._earlier_totals: Counter[str] = Counter()
        self._commands: list[Command] = []
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._changed = threading.Condition()

    def send(self, *commands: Command) -> None:
        with self._changed:
            if self._is_closed:
                if all(isinstance(command, Cancel | Close) for command in commands):
                    return
                raise RuntimeError("The engine is closed.")
            self._commands += commands
            self._is_closed = any(isinstance(command, Close) for command in commands)
            if self._thread is None:
                self._thread = threading.Thread(target=self.run, name="brazen-engine", daemon=True)
                self._thread.start()
            self._changed.notify()

    def close(self) -> None:
        self.send(Close())
        thread = self._thread
        if thread is not None and thread is not threading.current_thread():
            thread.join()

    def statistics(self) -> Statistics:
        with self._changed:  # A step frees the GIL only to wait, when its counts are whole.
            counts = Counter(self._core.statistics() if self._core else {})
            return Statistics(**counts + self._earlier_totals)

    def _replace_core(self, core: _engine.Engine | None) -> None:
        with self._changed:
            if self._core is not None:
                counts = self._core.statistics()
                self._earlier_totals.update({name: counts[name] for name in TOTALS})
            self._core = core

    def run(self) -> None:
        with mx.stream(self._stream):
            while self._core is not None and (commands := self._next_commands()) is not None:
                try:
                    self._turn(commands)
                except Exception as error:
                    self._recover(error)

    def _next_commands(self) -> list[Command] | None:
        """None once the thread is not needed."""
        with self._changed:
            if not (self._commands or self._embeddings) and self._core and self._core.is_idle():
                if self._share is None:
                    self._thread = None
                    return None
                if self._thread is not None:
                    self._changed.wait(HEARTBEAT_SECONDS)
            commands, self._commands = self._commands, []
        # Whatever fails from here on, these get their last part.
        for command in commands:
            if isinstance(command, Add):
                self._answers[command.key] = command.answer
        return commands

    def _turn(self, commands: list[Command]) -> None:
        assert self._core is not None
        for command in self._share(commands) if self._share else commands:
            match command:
                case Add(key, answer):
                    self._answers[key] = answer
                    try:
                        answer.add_to(self._core, key)
                    except TypeError as error:  # A setting that is no number, for one.
                        self._answers.pop(key).end("error", error)
                case Cancel(key):
                    self._core.cancel(key)
                    self._embeddings = deque(it for it in self._embeddings if it[0].key != key)
                    if cancelled := self._answers.pop(key, None):
                        cancelled.end("cancelled")
                case Embed():
                    self._start_embedding(command)
                case Close():
                    return self._shut_down(None)
        if self._embeddings:
            self._embed_chunk()
        self._deliver(self._core.step())

    def _deliver(self, outputs: list[_engine.Output]) -> None:
        assert self._core is not None
        overflowed = any(output.finish is _engine.Finish.not_finite for output in outputs)
        is_widened = overflowed and self._setup.widen()
        for output in outputs:
            key = output.id
            if (answer := self._answers.get(key)) is None:
                continue
            if answer.take(output, is_widened):
                del self._answers[key]
                if output.finish is _engine.Finish.none:
                    self.send(Cancel(key))
            elif answer.has_left_core:
                self._core.cancel(key)
                answer.add_to(self._core, key)
        if is_widened:
            self._restart()

    def _start_embedding(self, command: Embed) -> None:
        chunks = embed(self._model, command.prompts, command.pooling, self._setup.step_tokens)
        self._embeddings.append((command, chunks))

    def _embed_chunk(self) -> None:
        command, chunks = self._embeddings.popleft()
        try:
            next(chunks)
            self._embeddings.append((command, chunks))
        except StopIteration as finished:
            command.end(finished.value)
        except Exception as error:
            if isinstance(error, NotFiniteError) and self._setup.widen():
                self._start_embedding(command)
                self._restart()
            else:
                command.end(error)

    def _restart(self) -> None:
        """Goes on with every answer in a new core."""
        self._replace_core(core := self._setup.new_core())
        for key, answer in self._answers.items():
            answer.add_to(core, key)

    def _recover(self, error: Exception) -> None:
        # The step behind the one that failed has failed too, and the program would be told of it.
        with contextlib.suppress(Exception):
            mx.synchronize()
        if self._share is not None:  # The other ranks may not have had the error.
            self._shut_down(error)
            raise error
        if isinstance(error, MemoryError) and self._setup.shrink():
            logging.getLogger("brazen").warning("Memory ran out, so steps and the cache shrink.")
        else:
            self._end_all(error)
        self._restart()

    def _end_all(self, error: Exception | None) -> None:
        answers, self._answers = self._answers, {}
        for answer in answers.values():
            answer.end("cancelled" if error is None else "error", error)

    def _shut_down(self, error: Exception | None) -> None:
        with self._changed:
            self._is_closed = True
            self._replace_core(None)
            left, self._commands = self._commands, []
        self._answers |= {each.key: each.answer for each in left if isinstance(each, Add)}
        self._end_all(error)
        embeddings = [each for each in left if isinstance(each, Embed)]
        for command in embeddings + [command for command, _ in self._embeddings]:
            command.end(error or RuntimeError("The engine is closed."))

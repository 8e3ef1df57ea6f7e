"""The one path from an HTTP request to the engine and back, whatever the API."""

import asyncio
import collections
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.types import Scope, Send

from brazen.lm.engine.requests import Result
from brazen.serve.errors import ApiError, JsonResponse
from brazen.serve.metrics import Metrics
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer, Reply
from brazen.serve.settings import MAX_UNREAD_TOKENS

# Enough that long prompts and grammars, which leave the GIL free, hold nobody up.
_WORKERS = 16
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_Value = TypeVar("_Value")


class _Job:
    """The parts that have come for an answer, and are not yet written."""

    def __init__(self, answer: Answer, arrival: float) -> None:
        self.answer = answer
        self.parts: list[tuple[Reply, Result]] = []
        self.has_parts = asyncio.Event()
        self.last_times = [arrival] * len(answer.replies)
        self.has_begun = [False] * len(answer.replies)
        self.cancels: list[Callable[[], None]] = []
        self.is_cancelled = False
        #: None unless a write is waiting for the client.
        self.unread_tokens: int | None = None

    def put(self, reply: Reply, part: Result) -> None:
        if self.unread_tokens is not None:
            self.unread_tokens += len(part.tokens)
            if self.unread_tokens > MAX_UNREAD_TOKENS:
                self.cancel()
                message = f"The client fell over {MAX_UNREAD_TOKENS:,} tokens behind the stream."
                part = Result(finish_reason="error", error=ApiError(408, message))
                self.parts.clear()
        self.parts.append((reply, part))
        self.has_parts.set()

    async def take(self) -> list[tuple[Reply, Result]]:
        await self.has_parts.wait()
        self.has_parts.clear()
        parts, self.parts = self.parts, []
        return parts

    def cancel(self) -> None:
        self.is_cancelled = True
        # The engine's callbacks hold the job, so this also undoes a cycle.
        cancels, self.cancels = self.cancels, []
        for cancel in cancels:
            cancel()


def _has_ended(part: Result) -> bool:
    if part.finish_reason in ("error", "cancelled"):
        raise ApiError.of(part.error) if part.error else ApiError(503, "The engine has stopped.")
    return part.finish_reason is not None


def _cancel_embedding(started: Future[Future[Any]]) -> None:
    if not started.cancelled() and started.exception() is None:
        started.result().cancel()


class Generator:
    def __init__(self, model: ServedModel, metrics: Metrics, max_queue: int) -> None:
        self._engine, self._metrics = model.engine, metrics
        self._capacity = model.engine.max_sequences + max_queue
        self._taken = 0
        self._mail: collections.deque[tuple[_Job, Reply, Result]] = collections.deque()
        self._is_woken = False

    @contextlib.asynccontextmanager
    async def running(self, _app: Any) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self._workers = ThreadPoolExecutor(_WORKERS, "brazen-prepare")
        yield
        self._workers.shutdown(wait=False, cancel_futures=True)

    async def prepare(self, work: Callable[..., _Value], *arguments: Any) -> _Value:
        return await self._loop.run_in_executor(self._workers, work, *arguments)

    async def embed(self, prompts: list[list[int]], pooling: Any) -> Any:
        started = self._workers.submit(self._engine.submit_embedding, prompts, pooling)
        try:
            return await asyncio.wrap_future(await asyncio.wrap_future(started))
        finally:  # The client may hang up while the worker's thread is submitting.
            started.add_done_callback(_cancel_embedding)

    @contextlib.contextmanager
    def places(self, count: int, held: int = 0) -> Iterator[None]:
        """Room in the queue. A request that is alone gets it, however many choices it has."""
        if count and self._taken > held and self._taken + count > self._capacity:
            message = f"The queue is full, with {self._taken} sequences. Try again soon."
            raise ApiError(429, message, code="queue_full")
        self._taken += count
        try:
            yield
        finally:
            self._taken -= count

    async def answer(self, translate: Callable[[], Answer], scope: Scope, send: Send) -> None:
        arrival = time.monotonic()
        with self.places(1):
            job = _Job(await self.prepare(translate), arrival)
            with self.places(len(job.answer.replies) - 1, held=1):
                try:
                    await self.prepare(self._submit, job)
                    await (self._stream if job.answer.stream else self._collect)(job, scope, send)
                finally:
                    job.cancel()

    def _submit(self, job: _Job) -> None:
        """On a worker's thread, so the client may hang up at any point."""
        for reply in job.answer.replies:
            cancel = self._engine.submit(reply.request, functools.partial(self._post, job, reply))
            job.cancels.append(cancel)
            if job.is_cancelled:
                cancel()
                return

    def _post(self, job: _Job, reply: Reply, part: Result) -> None:
        """On the engine's thread. The parts of a step wake the event loop once."""
        self._mail.append((job, reply, part))
        if not self._is_woken:
            self._is_woken = True
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._is_woken = False
        now, metrics = time.monotonic(), self._metrics
        for _ in range(len(self._mail)):
            job, reply, part = self._mail.popleft()
            if job.is_cancelled:
                continue
            job.put(reply, part)
            if count := len(part.tokens):
                gap, job.last_times[reply.index] = now - job.last_times[reply.index], now
                if not job.has_begun[reply.index]:
                    job.has_begun[reply.index] = True
                    metrics.first_token.observe(gap)
                    gap, count = 0, count - 1
                for _ in range(count):
                    metrics.between_tokens.observe(gap / count)

    async def _collect(self, job: _Job, scope: Scope, send: Send) -> None:
        answer, left = job.answer, len(job.answer.replies)
        while left:
            for reply, part in await job.take():
                left -= _has_ended(part)
                answer.keep(reply, part, reply.add(part))
        await JsonResponse(answer.whole())(scope, None, send)  # type: ignore[arg-type]

    async def _stream(self, job: _Job, scope: Scope, send: Send) -> None:
        answer, left = job.answer, len(job.answer.replies)
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        events = [answer.begin()]
        try:
            while left:
                if body := b"".join(events):
                    job.unread_tokens = 0
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                    job.unread_tokens = None
                events = []
                for reply, part in await job.take():
                    left -= _has_ended(part)
                    events.append(answer.write(reply, part, reply.add(part)))
            events.append(answer.end())
        except Exception as error:
            job.cancel()
            failure = ApiError.of(error)
            scope["status"] = failure.status
            events.append(answer.fail(failure))
        await send({"type": "http.response.body", "body": b"".join(events)})

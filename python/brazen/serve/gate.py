"""What every request passes through: access, the body's limits, hang-ups, errors and counting."""

import asyncio
from collections.abc import Awaitable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from brazen.serve.access import Access
from brazen.serve.errors import ApiError
from brazen.serve.metrics import Metrics
from brazen.serve.settings import MAX_BODY_BYTES, MAX_HELD_BODY_BYTES

_HUNG_UP = 499  # As nginx logs it.
# Ordinary requests are not turned away for the sake of large ones.
_SMALL_BODY_BYTES = 64 << 10


class Gate:
    """Middleware. The routes find the whole body in `scope["body"]`."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics = app, access, metrics
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = scope["body"] = bytearray()
        status = None

        def noting_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            self._access.check(scope)
            is_whole = await self._read(scope, receive, body)
            if not (is_whole and await self._answer(scope, receive, noting_status)):
                status = _HUNG_UP
        except Exception as error:
            if status is not None:
                raise
            await ApiError.of(error).response(scope)(scope, receive, noting_status)
        finally:
            self._held_bytes -= len(body)
            # A stream that fails has begun with 200, and leaves its real status here.
            self._metrics.count(scope, scope.get("status", status))
            del scope["body"]  # An idle connection keeps its last scope.

    async def _read(self, scope: Scope, receive: Receive, body: bytearray) -> bool:
        """False if the client hangs up first."""
        headers = Headers(scope=scope)
        if scope["method"] == "POST" and "upgrade" in headers.get("connection", "").lower():
            # Java's client asks for HTTP/2 so, and the parser then skips the body.
            raise ApiError(400, "The Upgrade header is not supported. Set the client to HTTP/1.1.")
        announced = int(headers.get("content-length", 0))
        has_more = True
        while max(announced, len(body)) <= MAX_BODY_BYTES:
            if not has_more:
                return True
            message = await receive()
            if message["type"] == "http.disconnect":
                return False
            body += message["body"]
            self._held_bytes += len(message["body"])
            has_more = message["more_body"]
            if len(body) > _SMALL_BODY_BYTES and self._held_bytes > MAX_HELD_BODY_BYTES:
                raise ApiError(429, "The server holds too many large requests. Try again soon.")
        raise ApiError(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Run the route, or cancel it and give False if the client hangs up."""

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            connected.reschedule(0)

        try:
            async with asyncio.timeout(None) as connected:
                watcher = asyncio.create_task(watch())
                try:
                    await self._app(scope, receive, send)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not connected.expired():
                raise
        return not connected.expired()

"""The socket, its connections, and the signals that end them."""

import asyncio
import contextlib
import gc
import resource
import socket
import sys
from types import FrameType
from typing import Any, ClassVar

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from brazen.lm import Engine
from brazen.serve.app import create_app
from brazen.serve.settings import MAX_HEAD_BYTES, PATIENCE_SECONDS, Settings

# Longer than clients and proxies keep an idle connection, so that they are the ones to close it.
_KEEP_ALIVE_SECONDS = 75
_MAX_UNSENT_BYTES = 256 << 10


class _Connection(HttpToolsProtocol):
    """Adds what uvicorn has no setting for: limits on a request's headers and time of arrival.

    These methods are asyncio's and httptools' callbacks.
    """

    open_transports: ClassVar[set[asyncio.Transport]]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = transport
        self._head_bytes = 0
        self._arrival: asyncio.TimerHandle | None = None
        self.open_transports.add(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        self.open_transports.discard(self._socket)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._start_clock()
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self._socket.is_closing():
            self._socket.write(
                b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
                b"content-length: 0\r\nconnection: close\r\n\r\n"
            )
            self._socket.close()

    def on_message_begin(self) -> None:
        self._start_clock()
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0  # Trailers are counted afresh.
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._stop_clock()
        super().on_message_complete()

    def _start_clock(self) -> None:
        if not self._arrival:
            loop = asyncio.get_running_loop()
            self._arrival = loop.call_later(PATIENCE_SECONDS, self._socket.abort)

    def _stop_clock(self) -> None:
        if self._arrival:
            self._arrival.cancel()
            self._arrival = None


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise OSError(f"Cannot listen on port {port} of {host}: {reason}.") from error
    # Connections inherit this. The kernel ends one whose peer has vanished or reads nothing.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, PATIENCE_SECONDS * 1000)
    # It would otherwise hold megabytes for each such peer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)
    return listener


class Server(uvicorn.Server):
    """Listens from when it is made, and answers from `run` until `stop`."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._transports: set[asyncio.Transport] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        config = uvicorn.Config(
            create_app(engine, settings),
            http=type("Connection", (_Connection,), {"open_transports": self._transports}),
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._listener = _listen(settings.host, settings.port)
        self.port: int = self._listener.getsockname()[1]
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http://{host}:{self.port}"

    async def startup(self, sockets: Any = None) -> None:
        self._loop = asyncio.get_running_loop()
        await super().startup([self._listener])
        print(f"brazen: Serving at {self.url}", file=sys.stderr, flush=True)

    def stop(self) -> None:
        """Take no new request, and finish the others. A second call hangs up on them."""
        if self.should_exit and self._loop:
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                self._loop.call_soon_threadsafe(self._hang_up)
        self.should_exit = True

    def _hang_up(self) -> None:
        for transport in list(self._transports):
            transport.abort()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._transports and self._loop and not self.should_exit:
            note = "brazen: Finishing the requests in progress. A second signal stops at once."
            self._loop.call_soon_threadsafe(lambda: print(note, file=sys.stderr, flush=True))
        self.stop()


def serve(engine: Engine, settings: Settings) -> None:
    """Answer requests until SIGTERM or SIGINT, and then finish those in progress."""
    # Each client takes a descriptor, and the usual soft limit is only 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = Server(engine, settings)
    # A full collection of what is loaded by now would pause every stream for a quarter of a second.
    gc.freeze()
    try:
        server.run()
    finally:
        gc.unfreeze()

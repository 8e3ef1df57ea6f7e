"""Clients that stream OpenAI's completions from a server on this machine.

They share its cores, so they are bare sockets that parse an answer only once it is timed.
"""

import asyncio
import json
import time
from collections.abc import Iterator

from serving.load import Timing, Work

HOST = "127.0.0.1"


def _request(work: Work) -> bytes:
    fields = {"model": "any", "prompt": work.prompt, "max_tokens": work.tokens, "temperature": 0}
    fields |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    body = json.dumps(fields)
    return (
        f"POST /v1/completions HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


async def _stream(port: int, work: Work) -> tuple[float, list[tuple[float, bytes]]]:
    """When the request was sent, and each line of the response with its time."""
    request, sent = _request(work), time.monotonic()
    reader, writer = await asyncio.open_connection(HOST, port)
    writer.write(request)
    lines = []
    while (line := await reader.readline()) and not line.startswith(b"data: [DONE]"):
        lines.append((time.monotonic(), line))
    writer.close()
    return sent, lines


def _timing(work: Work, sent: float, lines: list[tuple[float, bytes]]) -> Timing:
    events = [(at, json.loads(line[5:])) for at, line in lines if line.startswith(b"data:")]
    usage = (events[-1][1].get("usage") if events else None) or {}
    if usage.get("completion_tokens") != work.tokens:
        ending = b"".join(line for _, line in lines)[-600:].decode(errors="replace")
        raise SystemExit(f"An answer lacks its {work.tokens} tokens. It ends with:\n{ending}")
    pieces = [at for at, event in events if any(each["text"] for each in event["choices"])]
    return Timing(sent, pieces or [events[-1][0]])


def run(port: int, clients: int, work: list[Work]) -> list[Timing]:
    """Each client takes the next request once it has its last answer."""
    answers = []

    async def client(waiting: Iterator[Work]) -> None:
        for each in waiting:
            answers.append((each, *await _stream(port, each)))

    async def crowd() -> None:
        waiting = iter(work)
        await asyncio.gather(*(client(waiting) for _ in range(clients)))

    asyncio.run(crowd())
    return [_timing(*answer) for answer in answers]

"""The answer of OpenAI's /v1/responses: its items, and the events that build them."""

import time
from typing import Any

from brazen.lm.chat import Turn
from brazen.lm.engine.requests import Request, Result
from brazen.serve.apis.openai import token_logprobs
from brazen.serve.errors import ApiError
from brazen.serve.model import ServedModel
from brazen.serve.replies import Answer, Block, News, Reply, named_event, new_id

# By a block's kind: its item's type, its id's prefix, and the stem of its events' names.
_KINDS = {
    "text": ("message", "msg_", "response.output_text"),
    "reasoning": ("reasoning", "rs_", "response.reasoning_text"),
    "call": ("function_call", "fc_", "response.function_call_arguments"),
}


class _Item:
    def __init__(self, block: Block, index: int) -> None:
        self.block, self.logprobs = block, list[dict]()
        self.type, prefix, self.stem = _KINDS[block.kind]
        self.id, self._call_id = new_id(prefix), new_id("call_")
        self.status = "in_progress"
        #: What events say to point at it.
        self.place: dict[str, Any] = {"item_id": self.id, "output_index": index}
        if block.kind != "call":
            self.place["content_index"] = 0

    def part(self, text: str) -> dict[str, Any]:
        if self.block.kind == "reasoning":
            return {"type": "reasoning_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self.logprobs}

    def describe(self, is_empty: bool = False) -> dict[str, Any]:
        item = {"id": self.id, "type": self.type, "status": self.status}
        text = "" if is_empty else self.block.text
        if self.block.kind == "call":
            return {**item, "call_id": self._call_id, "name": self.block.name, "arguments": text}
        more: dict[str, Any] = (
            {"role": "assistant"} if self.block.kind == "text" else {"summary": []}
        )
        return {**item, **more, "content": [] if is_empty else [self.part(text)]}


class Response(Answer):
    def __init__(
        self, model: ServedModel, request: Request, turn: Turn, stream: bool, fields: dict[str, Any]
    ) -> None:
        super().__init__([request], turn, stream)
        self._model = model
        self._head = {"id": new_id("resp_"), "object": "response", "created_at": int(time.time())}
        self._head |= fields
        self._items: list[_Item] = []
        self._unplaced_logprobs: list[dict] = []
        self._event_count = 0

    def _event(self, kind: str, **fields: Any) -> bytes:
        if not self.stream:
            return b""
        self._event_count += 1
        return named_event(kind, sequence_number=self._event_count - 1, **fields)

    def _describe(self, status: str, **fields: Any) -> dict[str, Any]:
        output = [item.describe() for item in self._items]
        empty = {"error": None, "incomplete_details": None, "usage": None, "store": False}
        return {**self._head, **empty, "status": status, "output": output, **fields}

    def begin(self) -> bytes:
        response = self._describe("in_progress")
        names = ("response.created", "response.in_progress")
        return b"".join(self._event(name, response=response) for name in names)

    def _open(self, block: Block) -> bytes:
        index = len(self._items)
        item = _Item(block, index)
        self._items.append(item)
        empty = item.describe(is_empty=True)
        events = self._event("response.output_item.added", output_index=index, item=empty)
        if block.kind != "call":
            events += self._event("response.content_part.added", **item.place, part=item.part(""))
        return events

    def _close(self, is_cut_short: bool = False) -> bytes:
        if not self._items:
            return b""
        item = self._items[-1]
        kind, text, done = item.block.kind, item.block.text, f"{item.stem}.done"
        item.status = "incomplete" if is_cut_short and kind != "call" else "completed"
        if kind == "call":
            events = self._event(done, **item.place, name=item.block.name, arguments=text)
        else:
            more = {"logprobs": item.logprobs} if kind == "text" else {}
            events = self._event(done, **item.place, text=text, **more)
            events += self._event("response.content_part.done", **item.place, part=item.part(text))
        index = len(self._items) - 1
        return events + self._event(
            "response.output_item.done", output_index=index, item=item.describe()
        )

    def write(self, reply: Reply, part: Result, news: News) -> bytes:
        if part.scores:
            self._unplaced_logprobs += token_logprobs(self._model, reply, part.scores)
        events = b""
        for block, text in news:
            if not self._items or self._items[-1].block is not block:
                events += self._close() + self._open(block)
            item, more = self._items[-1], {}
            if block.kind == "text":
                more["logprobs"], self._unplaced_logprobs = self._unplaced_logprobs, []
                item.logprobs += more["logprobs"]
            events += self._event(f"{item.stem}.delta", **item.place, delta=text, **more)
        if news:
            self._unplaced_logprobs = []  # They were of reasoning or of a call.
        return events + self._close(reply.is_cut_short) if part.finish_reason else events

    def keep(self, reply: Reply, part: Result, news: News) -> None:
        self.write(reply, part, news)

    def whole(self) -> dict[str, Any]:
        (reply,) = self.replies
        prompt, cached = len(reply.request.prompt), reply.last_part.cached_tokens
        usage = {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": reply.token_count,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": prompt + reply.token_count,
        }
        if reply.is_cut_short:
            details = {"reason": "max_output_tokens"}
            return self._describe("incomplete", usage=usage, incomplete_details=details)
        return self._describe("completed", usage=usage, completed_at=int(time.time()))

    def end(self) -> bytes:
        response = self.whole()
        return self._event(f"response.{response['status']}", response=response)

    def fail(self, error: ApiError) -> bytes:
        code = "invalid_prompt" if error.status == 400 else "server_error"
        response = self._describe("failed", error={"code": code, "message": error.message})
        return self._event("response.failed", response=response)

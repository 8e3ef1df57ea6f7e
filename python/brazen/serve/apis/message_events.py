"""The answer of Anthropic's /v1/messages: its blocks, and the events that build them."""

import json
from typing import Any

from brazen.lm.chat import Turn
from brazen.lm.engine.requests import Request, Result
from brazen.serve.errors import ApiError
from brazen.serve.replies import Answer, Block, News, Reply, named_event, new_id

# By a block's kind: the type of its deltas, and the key of their text.
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


def _content(block: Block, text: str) -> dict[str, Any]:
    if block.kind == "text":
        return {"type": "text", "text": text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": ""}
    arguments = json.loads(text or "{}")
    return {"type": "tool_use", "id": new_id("toolu_"), "name": block.name, "input": arguments}


def _ending(reply: Reply) -> dict[str, Any]:
    stop_text = reply.last_part.stop_text
    if reply.is_cut_short:
        is_at_limit = reply.token_count == reply.request.max_tokens
        reason = "max_tokens" if is_at_limit else "model_context_window_exceeded"
    else:
        reason = "stop_sequence" if stop_text else "tool_use" if reply.calls else "end_turn"
    return {"stop_reason": reason, "stop_sequence": stop_text}


def _usage(reply: Reply) -> dict[str, int]:
    cached = reply.last_part.cached_tokens
    return {
        "input_tokens": len(reply.request.prompt) - cached,  # The three kinds add up to the prompt.
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": reply.token_count,
    }


class AnthropicMessage(Answer):
    def __init__(
        self, name: str, request: Request, turn: Turn, stream: bool, shows_thinking: bool
    ) -> None:
        super().__init__([request], turn, stream)
        self._head = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": name}
        self._hidden_kind = None if shows_thinking else "reasoning"
        self._open_block: Block | None = None
        self._index = -1

    def _close(self) -> bytes:
        return named_event("content_block_stop", index=self._index) if self._open_block else b""

    def write(self, reply: Reply, part: Result, news: News) -> bytes:
        events = b""
        if reply.part_count == 1:  # Only now is it known how much of the prompt was cached.
            rest: dict[str, Any] = {"content": [], "stop_reason": None, "stop_sequence": None}
            message = {**self._head, **rest, "usage": _usage(reply)}
            events += named_event("message_start", message=message)
        for block, text in news:
            if block is not self._open_block:
                events += self._close()
                self._open_block, self._index = block, self._index + 1
                empty = _content(block, "")
                events += named_event("content_block_start", index=self._index, content_block=empty)
            if block.kind != self._hidden_kind:
                kind, key = _DELTAS[block.kind]
                delta = {"type": kind, key: text}
                events += named_event("content_block_delta", index=self._index, delta=delta)
        return events

    def end(self) -> bytes:
        (reply,) = self.replies
        delta = named_event("message_delta", delta=_ending(reply), usage=_usage(reply))
        return self._close() + delta + named_event("message_stop")

    def fail(self, error: ApiError) -> bytes:
        return named_event("error", error=error.for_anthropic()["error"])

    def keep(self, reply: Reply, part: Result, news: News) -> None:
        """The reply has all that is needed."""

    def whole(self) -> dict[str, Any]:
        (reply,) = self.replies
        content = [
            _content(block, "" if block.kind == self._hidden_kind else block.text)
            for block in reply.blocks
        ]
        return {**self._head, "content": content, **_ending(reply), "usage": _usage(reply)}

"""Messages in the chat layer's form, which each API's conversation is translated to."""

from typing import Any

Message = dict[str, Any]


def text_of(content: str | list[Any] | None) -> str:
    """A text, or parts that each have one. Each part starts a line."""
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(part.text for part in content)


def tool_call(call_id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def add_to_reply(
    messages: list[Message], *, reasoning: str = "", text: str = "", call: Any = None
) -> None:
    """Some APIs list the pieces of an assistant's turn one by one. Templates take them as one."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    reply = messages[-1]
    for key, more in (("reasoning_content", reasoning), ("content", text)):
        if more:
            reply[key] = f"{reply[key]}\n{more}" if reply.get(key) else more
    if call:
        reply.setdefault("tool_calls", []).append(call)

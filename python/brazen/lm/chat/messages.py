"""Rewrite OpenAI's messages as a template expects them."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from brazen.lm.chat.calls import HERMES
from brazen.lm.chat.options import Tool

Message = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool")
TOOL_INSTRUCTION = """\
You can call these tools, each given with a JSON schema of its arguments:

{tools}

To call one, write this, once for each call, and then wait for the results:

<tool_call>
{{"name": "the tool's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>

If no tool is needed, answer directly."""


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tool_call(call: Any) -> Message:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError("A tool call needs a function with a name.")
    name, arguments = function["name"], function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise ValueError(f"The arguments of the call of {name!r:.60} are not JSON.") from error
    if not isinstance(arguments, dict):
        raise ValueError(f"The arguments of the call of {name!r:.60} are not a JSON object.")
    function = {"name": name, "arguments": arguments}
    return {"id": call.get("id") or "", "type": "function", "function": function}


def normalized(messages: Sequence[Message]) -> list[Message]:
    """Content is text, arguments are objects, and a tool's result has the name of its tool."""
    if not messages:
        raise ValueError("A chat needs at least one message.")
    result = []
    names: dict[str, str] = {}
    for given in messages:
        role, content = given.get("role"), given.get("content")
        if role not in ROLES:
            raise ValueError(f"The role {role!r:.60} is not one of {', '.join(ROLES)}.")
        if not isinstance(content, str | None):
            raise ValueError("A message's content should be text.")
        message = {"role": "system" if role == "developer" else role, "content": content or ""}
        for key in ("name", "reasoning_content", "tool_call_id"):
            if given.get(key):
                message[key] = given[key]
        if given.get("tool_calls"):
            message["tool_calls"] = calls = [_tool_call(call) for call in given["tool_calls"]]
            names |= {call["id"]: call["function"]["name"] for call in calls}
        if role == "tool" and message.get("tool_call_id") in names:
            message.setdefault("name", names[message["tool_call_id"]])
        result.append(message)
    return result


def with_short_ids(messages: list[Message]) -> list[Message]:
    """Mistral's templates take only ids of nine letters and digits."""

    def shortened(holder: Message, key: str) -> Message:
        given = holder.get(key, "")
        is_short = len(given) == 9 and given.isalnum()
        return holder | {key: given if is_short else hashlib.sha256(given.encode()).hexdigest()[:9]}

    def rewritten(message: Message) -> Message:
        if calls := message.get("tool_calls"):
            return message | {"tool_calls": [shortened(call, "id") for call in calls]}
        return shortened(message, "tool_call_id") if message["role"] == "tool" else message

    return [rewritten(message) for message in messages]


def with_single_calls(messages: list[Message]) -> list[Message]:
    """For templates that show one call in a message: each call, and then its result."""
    result: list[Message] = []
    waiting: dict[str, Message] = {}
    for message in messages:
        if message["role"] == "tool" and message.get("tool_call_id") in waiting:
            result += [waiting.pop(message["tool_call_id"]), message]
            continue
        if message["role"] != "tool":
            result += waiting.values()
            waiting = {}
        first, *others = message.get("tool_calls") or [None]
        result.append(message | {"tool_calls": [first]} if others else message)
        for at, call in enumerate(others):
            key = call["id"] if call["id"] not in waiting else f"{at} {call['id']}"
            waiting[key] = {"role": "assistant", "content": "", "tool_calls": [call]}
    return [*result, *waiting.values()]


def _joined(messages: list[Message], roles: Sequence[str]) -> list[Message]:
    """Neighbours that have the same one of `roles` become one message."""
    result: list[Message] = []
    for message in messages:
        if result and message["role"] in roles and message["role"] == result[-1]["role"]:
            content = f"{result[-1]['content']}\n\n{message['content']}"
            result[-1] = result[-1] | {"content": content}
        else:
            result.append(message)
    return result


def with_system_as_user(messages: list[Message], keep_first: bool) -> list[Message]:
    """For templates that take no system message, or one alone and only at the start."""
    messages = _joined(messages, ["system"])
    kept = int(keep_first and messages[0]["role"] == "system")
    if all(message["role"] != "system" for message in messages[kept:]):
        return messages
    others = [m | {"role": "user"} if m["role"] == "system" else m for m in messages[kept:]]
    return messages[:kept] + _joined(others, ["user"])


def with_tools_as_text(messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
    """For templates that know nothing of tools: an instruction, and calls in Hermes' format."""
    if not tools and not any(m["role"] == "tool" or "tool_calls" in m for m in messages):
        return messages

    def rewritten(message: Message) -> Message:
        if message["role"] == "tool":
            content = f"<tool_response>\n{message['content']}\n</tool_response>"
            return {"role": "user", "content": content}
        parts = [message["content"]] + [
            f"{HERMES.start}\n{_as_json(call['function'])}\n{HERMES.end}"
            for call in message.get("tool_calls", ())
        ]
        others = {key: value for key, value in message.items() if key != "tool_calls"}
        return others | {"content": "\n".join(filter(None, parts))}

    result = [rewritten(message) for message in messages]
    if tools:
        listed = "\n".join(_as_json(tool.as_function()["function"]) for tool in tools)
        instruction = {"role": "system", "content": TOOL_INSTRUCTION.format(tools=listed)}
        result.insert(int(result[0]["role"] == "system"), instruction)
    return _joined(result, ["system", "user"])

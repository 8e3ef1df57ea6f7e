"""The formats in which models call tools, and how to read each."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from brazen.lm.chat.options import TOOL_NAME, Tool

Call = tuple[str, Any]
#: From the text between the markers to its calls, and the text that is left after them.
Reader = Callable[[str, Sequence[Tool]], tuple[list[Call], str]]

_JSON = json.JSONDecoder(strict=False)
_JSON_START = re.compile(r"[\s;]*(?=[{\[])")
_MISTRAL_HEADER = re.compile(
    rf"\s*(?:\[TOOL_CALLS\])?\s*({TOOL_NAME})\s*(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?\s*(?={{)"
)
_FUNCTION = re.compile(rf"\s*<function=({TOOL_NAME})>")
_PARAMETER = re.compile(
    r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|</function>))", re.DOTALL
)
_FUNCTION_END = re.compile(r"\s*</function>")


def _call(value: Any) -> Call:
    if not isinstance(value, dict) or not (keys := value.keys() & {"arguments", "parameters"}):
        raise ValueError("This is not a call.")
    arguments = value[min(keys)]
    return value.get("name", ""), json.loads(arguments) if isinstance(arguments, str) else arguments


def read_json(text: str, tools: Sequence[Tool]) -> tuple[list[Call], str]:
    """Objects with a name and arguments, alone, in a row or in a list."""
    calls: list[Call] = []
    at = 0
    while start := _JSON_START.match(text, at):
        try:
            value, end = _JSON.raw_decode(text, start.end())
            calls += [_call(each) for each in (value if isinstance(value, list) else [value])]
        except ValueError:
            break
        at = end
    return calls, text[at:]


def _read_mistral(text: str, tools: Sequence[Tool]) -> tuple[list[Call], str]:
    calls: list[Call] = []
    at = 0
    while header := _MISTRAL_HEADER.match(text, at):
        arguments, at = _JSON.raw_decode(text, header.end())
        calls.append((header[1], arguments))
    return calls, text[at:]


def _types(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    own = schema.get("type", [])
    options = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    return (own if isinstance(own, list) else [own]) + [t for one in options for t in _types(one)]


def _typed(text: str, schema: Any) -> Any:
    """XML has only text, so the schema says whether `12` is a number."""
    types = _types(schema)
    # Templates write these as Python does.
    spelled = {"True": "true", "False": "false", "None": "null"}.get(text.strip(), text)
    if "string" in types and not ("null" in types and spelled == "null"):
        return text
    try:
        return _JSON.decode(spelled)
    except ValueError:
        return text


def _read_xml(text: str, tools: Sequence[Tool]) -> tuple[list[Call], str]:
    """Qwen3-Coder's. mlx-lm's parser rounds long integers, and reads the string "null" as none."""
    calls: list[Call] = []
    while function := _FUNCTION.match(text):
        schema = next((tool.parameters for tool in tools if tool.name == function[1]), {})
        arguments, at = {}, function.end()
        while parameter := _PARAMETER.match(text, at):
            name, at = parameter[1], parameter.end()
            arguments[name] = _typed(parameter[2], schema.get("properties", {}).get(name))
        if not (end := _FUNCTION_END.match(text, at)):
            break
        calls.append((function[1], arguments))
        text = text[end.end() :]
    return calls, text


def _read_with(parse: Callable[..., Any]) -> Reader:
    def read(text: str, tools: Sequence[Tool]) -> tuple[list[Call], str]:
        found = parse(text, [tool.as_function() for tool in tools])
        return [_call(each) for each in (found if isinstance(found, list) else [found])], ""

    return read


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    #: What is around calls. With no `end` they run to the reply's end.
    start: str
    end: str = ""
    #: Reads the model's own syntax. JSON is tried first, since a grammar makes any model write it.
    read: Reader = read_json
    #: How a grammar writes a call: before the arguments, with NAME for the tool's, and after them.
    before: str = '\n{"name": "NAME", "arguments": '
    after: str = "}\n"
    #: How it writes several: between two calls, or None if the model makes one at a time.
    between: str | None = None
    #: Whether a reply that opens with a JSON object is a call even without `start`.
    is_bare: bool = False


def _tagged(start: str, end: str, read: Reader = read_json) -> CallFormat:
    return CallFormat(start=start, end=end, read=read, between=f"{end}\n{start}")


HERMES = _tagged("<tool_call>", "</tool_call>")
QWEN_XML = _tagged("<tool_call>", "</tool_call>", _read_xml)
LLAMA = CallFormat(
    start="<|python_tag|>", before='{"name": "NAME", "parameters": ', after="}", is_bare=True
)
MISTRAL_LIST = CallFormat(
    start="[TOOL_CALLS]", before='{"name": "NAME", "arguments": ', after="}", between=", "
)
MISTRAL = CallFormat(
    start="[TOOL_CALLS]", read=_read_mistral, before="NAME[ARGS]", after="", between="[TOOL_CALLS]"
)


def own_format(tokenizer: Any, template: str) -> CallFormat | None:
    """The format that the model was trained on, if it is one that can be read."""
    kind = tokenizer.init_kwargs.get("tool_parser_type")
    if kind == "mistral":
        return MISTRAL if "[ARGS]" in template else MISTRAL_LIST
    if kind == "qwen3_coder":
        return QWEN_XML
    if kind == "json_tools":
        return HERMES
    if tokenizer.has_tool_calling:
        read = _read_with(tokenizer.tool_parser)
        return _tagged(tokenizer.tool_call_start, tokenizer.tool_call_end, read)
    if HERMES.start in template:
        return HERMES
    return LLAMA if "<|start_header_id|>" in template and '"parameters"' in template else None

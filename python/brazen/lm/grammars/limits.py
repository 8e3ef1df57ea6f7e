"""The limits on a grammar's size. `worker` has those on its work."""

import json
from typing import Any

MAX_BYTES = 128 * 1024
MAX_DEPTH = 64


def check_text(what: str, text: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError as error:
        raise ValueError(f"The {what} has half of a surrogate pair, which is not text.") from error
    if size > MAX_BYTES:
        raise ValueError(f"The {what} has {size} bytes, and the limit is {MAX_BYTES}.")


def _check_nodes(node: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"The JSON schema is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(node, dict):
        if isinstance(target := node.get("$ref"), str) and not target.startswith("#"):
            raise ValueError(f"The $ref {target!r:.80} should start with #. Nothing is fetched.")
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        _check_nodes(child, depth + 1)


def check_schema(schema: Any) -> None:
    if not isinstance(schema, dict):
        raise ValueError("A JSON schema should be an object.")
    _check_nodes(schema, 1)
    check_text("JSON schema", json.dumps(schema, ensure_ascii=False))

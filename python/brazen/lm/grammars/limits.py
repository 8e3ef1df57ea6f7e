"""The limits that keep a grammar from stalling or exhausting the process."""

import json
from typing import Any

import llguidance

MAX_BYTES = 128 * 1024
MAX_DEPTH = 64
WORK = llguidance.LLParserLimits(max_lexer_states=50_000, verbose_errors=False)


def check_text(what: str, text: str) -> None:
    if len(text.encode()) > MAX_BYTES:
        raise ValueError(f"The {what} is longer than the limit of {MAX_BYTES} bytes.")


def check_schema(schema: Any) -> None:
    if not isinstance(schema, dict):
        raise ValueError("A JSON schema should be an object.")
    check_text("JSON schema", json.dumps(schema))

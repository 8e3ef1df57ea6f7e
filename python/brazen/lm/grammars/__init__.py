"""Constrained output: grammars for llguidance, and the tokens that one allows at each step.

Each function gives a grammar, or raises a ValueError that names what is wrong.
"""

import json
import os
from collections import deque
from collections.abc import Iterable
from multiprocessing.connection import Connection
from typing import Any

import llguidance

from brazen.lm.grammars.limits import check_schema, check_text
from brazen.lm.grammars.matching import Grammars, Matcher
from brazen.lm.grammars.processes import Workers, ask

__all__ = ["Grammars", "Matcher", "choice", "json_schema", "lark", "regex"]

# A model that may write any amount of whitespace can go on to write nothing else.
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}
_CHECKERS = Workers(lambda: ([], []))
# A request may have hundreds of schemas, so a checker is kept until it refuses one.
_idle_checkers: deque[Connection] = deque(maxlen=2)
os.register_at_fork(after_in_child=_idle_checkers.clear)


def _checked(what: str, text: str, is_source: bool = False) -> str:
    try:
        checker = _idle_checkers.pop()
    except IndexError:
        checker = _CHECKERS.fork()
    # One that is idle has nothing to say, unless it has been killed.
    checker = _CHECKERS.fork() if checker.poll() else checker
    grammar = ask(checker, (text, is_source), f"The {what} cannot be used")
    _idle_checkers.append(checker)
    return grammar


def json_schema(schema: dict[str, Any]) -> str:
    """JSON that is valid under `schema`, on one line and with its properties in their order."""
    check_schema(schema)
    styled = schema | {"x-guidance": JSON_STYLE}
    return _checked("JSON schema", json.dumps({"grammars": [{"json_schema": styled}]}))


def regex(pattern: str) -> str:
    r"""A text that `pattern` matches whole. As in JSON schemas, `\d` and `\w` are ASCII."""
    check_text("regular expression", pattern)
    if (len(pattern) - len(pattern.rstrip("\\"))) % 2:
        raise ValueError("The regular expression ends in a lone backslash.")
    body = f"/{llguidance.regex_to_lark(pattern, 'dw')}/" if pattern else '""'
    return _checked("regular expression", f"start: {body}", is_source=True)


def lark(text: str) -> str:
    """A grammar in llguidance's dialect of Lark, or in llama.cpp's GBNF."""
    check_text("grammar", text)
    return _checked("grammar", text, is_source=True)


def choice(texts: Iterable[str]) -> str:
    """One of `texts`."""
    listed = [] if isinstance(texts, str) else list(texts)
    if not listed or not all(isinstance(text, str) for text in listed):
        raise ValueError("A choice needs a list of one or more texts.")
    check_text("choice", "|".join(listed))
    options = " | ".join(json.dumps(text) for text in listed)
    return _checked("choice", f"start: CHOICE\nCHOICE: {options}", is_source=True)

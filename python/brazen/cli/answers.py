"""What `generate` and `chat` share: a request from the answer's options, and its progress."""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from brazen.cli.models import adapters_of
from brazen.lm import Engine, Result, Sampling
from brazen.lm.errors import explaining


def grammar_of(options: argparse.Namespace) -> str | None:
    if options.json_schema is None and options.regex is None and options.grammar is None:
        return None
    from brazen.lm import grammars  # Importing llguidance would slow every other start.

    if options.regex is not None:
        return grammars.regex(options.regex)
    with explaining(f"Cannot use {options.json_schema or options.grammar}"):
        if options.grammar:
            return grammars.lark(options.grammar.read_text(encoding="utf-8-sig"))
        return grammars.json_schema(json.loads(options.json_schema.read_bytes()))


def request_options(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `Engine.stream` that every answer has."""
    if len(options.adapters) > 1:
        raise ValueError("An answer can use only one adapter.")
    names = ("temperature", "top_k", "top_p", "min_p", "seed")
    return {
        "max_tokens": options.max_tokens,
        "sampling": Sampling(**{name: getattr(options, name) for name in names}),
        "adapter": next(iter(adapters_of(options)), None),
    }


class Answer:
    """One answer, timed as it streams."""

    def __init__(self) -> None:
        self.result = Result()
        #: Tokens a second: the prompt's up to the first part, and the answer's after that.
        self.prompt_rate = self.rate = 0.0

    def stream(self, engine: Engine, prompt: list[int], **options: Any) -> Iterator[str]:
        start = first = time.perf_counter()
        untimed = 0
        parts: Any = engine.stream(prompt, **options)
        with closing(parts):
            for part in parts:
                now = time.perf_counter()
                self.result.extend(part)
                if untimed:
                    self.rate = (len(self.result.tokens) - untimed) / (now - first)
                elif part.tokens:
                    first, untimed = now, len(part.tokens)
                    self.prompt_rate = (len(prompt) - part.cached_tokens) / (now - start)
                    self.rate = untimed / (now - start)
                yield part.text

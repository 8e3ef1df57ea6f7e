"""Reading train.jsonl and its siblings, with errors that name the file and the line."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlx_lm.tuner import datasets

from brazen.lm.errors import explaining


def load_local_dataset(
    original: Callable[..., Any], data_path: Path, tokenizer: Any, config: Any
) -> tuple[Any, ...]:
    """The training, validation and test sets. One that has no file, or no rows, is empty."""
    files = [data_path / f"{name}.jsonl" for name in ("train", "valid", "test")]
    return tuple(_read(file, tokenizer, config) if file.exists() else [] for file in files)


def _read(file: Path, tokenizer: Any, config: Any) -> Any:
    rows: list[dict[str, Any]] = []
    line_numbers: dict[int, int] = {}
    dataset: Any = []

    def at_line(number: int) -> Any:
        return explaining(f"Cannot use line {number} of {file}")

    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        with at_line(number):
            # Files that were joined have a byte order mark at the start of each part.
            if not (text := line.decode("utf-8-sig")).strip():
                continue
            row = _parsed(text)
            rows.append(row)
            if len(rows) == 1:  # The first row decides the form. The data set keeps this list.
                dataset = datasets.create_dataset(rows, tokenizer, config)
            _check(row, dataset)
            line_numbers[id(row)] = number

    if rows:
        if isinstance(dataset, datasets.TextDataset):  # An empty text is as a blank line.
            rows[:] = [row for row in rows if row[dataset.text_key]]
        tokenize = dataset.process

        def process(row: dict[str, Any]) -> Any:
            with at_line(line_numbers.get(id(row), 0)):
                return tokenize(row)

        dataset.process = process
    return dataset


def _parsed(text: str) -> dict[str, Any]:
    try:
        row = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not one whole JSON object ({error.msg}: column {error.colno})."
        ) from None
    if not isinstance(row, dict):
        raise ValueError(f"it must be a JSON object, and not {text:.40}.")
    return row


def _check(row: dict[str, Any], dataset: Any) -> None:
    """Refuse now what would fail in the middle of a run, or be learned as the word "None"."""
    for field in ("text_key", "prompt_key", "completion_key", "chat_key"):
        if (key := getattr(dataset, field, None)) is None:
            continue
        value = row.get(key)
        if value is None:
            raise ValueError(f"it has no {key!r}. All rows must have the form of the first.")
        if field == "text_key" and not isinstance(value, str):
            raise ValueError(f"{key!r} must be a string.")
        is_chat = isinstance(value, list) and value and all(map(_is_turn, value))
        if field == "chat_key" and not is_chat:
            raise ValueError(f"{key!r} must be a list of objects with 'role' and 'content'.")


def _is_turn(turn: Any) -> bool:
    if not isinstance(turn, dict) or "role" not in turn:
        return False
    given = {key for key, value in turn.items() if value is not None} - {"role"}
    # The model's own turn may hold something else, such as calls of tools.
    return "content" in given or (turn["role"] == "assistant" and bool(given))

"""Load mlx-lm's tokenizer without the work that it and transformers would repeat.

Each of them parses the whole of tokenizer.json for one small entry before the tokenizers library
reads it, and mlx-lm lists the vocabulary three times. With 128,000 tokens that doubles the time.
"""

import contextlib
import gc
import json
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlx_lm import utils as mlx_lm_utils
from transformers import PreTrainedTokenizerFast

FILE = "tokenizer.json"
# The tokenizers library writes the model last. A quote inside a string has a backslash before it.
MODEL_KEY = re.compile(rb',\s*"model"\s*:')

_loading = threading.Lock()


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing a tokenizer makes a list for each merge, and the collector would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _vocabulary_listed_once() -> Iterator[None]:
    """Until this ends, this thread's tokenizers list their tokens anew only after adding some."""
    original, thread = PreTrainedTokenizerFast.get_vocab, threading.get_ident()
    last_state, last_vocabulary = None, {}

    def get_vocab(tokenizer: Any) -> dict[str, int]:
        nonlocal last_state, last_vocabulary
        if threading.get_ident() != thread:
            return original(tokenizer)
        if (state := (tokenizer.backend_tokenizer, len(tokenizer))) != last_state:
            last_state, last_vocabulary = state, original(tokenizer)
        return last_vocabulary.copy()

    with _loading:
        PreTrainedTokenizerFast.get_vocab = get_vocab  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            PreTrainedTokenizerFast.get_vocab = original  # type: ignore[method-assign]


def _outline(file: Path) -> bytes | None:
    """The JSON of `file` without its model, if that follows the entries that others look up."""
    text = file.read_bytes()
    if (key := MODEL_KEY.search(text)) is None:
        return None
    outline = text[: key.start()] + b"}"
    wanted = {"added_tokens", "pre_tokenizer", "decoder"}
    return outline if wanted <= json.loads(outline).keys() else None


def _load_by_outline(folder: Path, settings: dict[str, Any], stops: Any) -> Any:
    """Load from a stand-in for `folder`, in which only the library gets the whole file."""
    if (outline := _outline(folder / FILE)) is None:
        return None
    with tempfile.TemporaryDirectory() as stand_in:
        for entry in folder.iterdir():
            if entry.name != FILE:
                Path(stand_in, entry.name).symlink_to(entry.absolute())
        Path(stand_in, FILE).write_bytes(outline)
        settings = settings | {"tokenizer_file": str(folder / FILE)}
        wrapper = mlx_lm_utils.load_tokenizer(Path(stand_in), settings, eos_token_ids=stops)
    # The tokenizer remembers where its files are, to copy them when it is saved.
    for entries in (vars(wrapper._tokenizer), wrapper.init_kwargs):
        for name, value in entries.items():
            if isinstance(value, str | Path) and str(value).startswith(stand_in):
                entries[name] = type(value)(str(folder) + str(value).removeprefix(stand_in))
    return wrapper


def load_tokenizer(folder: Path, stops: int | list[int] | None) -> Any:
    """The tokenizer that mlx-lm loads from `folder`. `stops` are further ids that end a text."""
    settings = {"trust_remote_code": False}
    with _collector_paused(), _vocabulary_listed_once():
        # If the short way fails, the plain one either works or names the real files in its error.
        with contextlib.suppress(Exception):
            if (tokenizer := _load_by_outline(folder, settings, stops)) is not None:
                return tokenizer
        return mlx_lm_utils.load_tokenizer(folder, settings, eos_token_ids=stops)

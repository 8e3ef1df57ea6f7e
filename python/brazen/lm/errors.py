"""Readable errors from the libraries that parse a model's files."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def explaining(failure: str) -> Iterator[None]:
    """Report what goes wrong inside as a ValueError that starts with `failure`.

    mlx-lm, transformers and tokenizers answer a malformed file with any type of exception, plain
    Exception included, and seldom name the file.
    """
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{failure}: {' '.join(reason.split()):.400}") from error

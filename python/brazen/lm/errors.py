"""Readable errors about a model, and from the libraries that parse its files."""

import contextlib
from collections.abc import Iterator


class NotFiniteError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "The logits are not finite. The model's weights, an adapter or a prompt cache may hold "
            "NaN or infinity, or a logits processor may have ruled out every token."
        )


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

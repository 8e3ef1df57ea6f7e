"""Loading tokenizers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from brazen.lm.tokenizer_loading import wrap_tokenizer


def load(
    original: Callable[..., Any],
    model_path: Path,
    tokenizer_config_extra: dict[str, Any] | None = None,
    eos_token_ids: int | list[int] | None = None,
    defaults: dict[str, Any] | None = None,
) -> Any:
    """The original cannot be given a tokenizer, and so is not called."""
    return wrap_tokenizer(model_path, tokenizer_config_extra or {}, eos_token_ids, defaults or {})

"""Loading tokenizers, and writing them to GGUF."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from brazen.lm import folder_to_gguf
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


def export_gguf(
    original: Callable[..., None],
    model_path: Path,
    weights: Any,
    config: Any,
    output_file_path: str,
) -> None:
    """`fuse` has just saved the weights in `model_path`. It replaces an earlier run's files."""
    with tempfile.TemporaryDirectory(dir=Path(output_file_path).parent) as scratch:
        folder_to_gguf(model_path, Path(scratch, "model.gguf"), "f16")
        os.replace(Path(scratch, "model.gguf"), output_file_path)
    print(f"Wrote {output_file_path}")

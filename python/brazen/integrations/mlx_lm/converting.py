"""Converting a model folder."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlx_lm import utils as mlx_lm_utils

from brazen.lm import checks, folders
from brazen.lm.tokenizer_checks import require_same_tokenizer


def convert(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Convert under another name, read the result back, and only then name and upload it."""
    call = inspect.signature(original).bind(*args, **kwargs)
    call.apply_defaults()
    options = call.arguments
    destination, trusts = Path(options["mlx_path"]), options["trust_remote_code"]
    if destination.exists():
        original(**options)  # It refuses.
        return

    def load(source: Any, revision: str | None = None) -> tuple[Any, dict[str, float]]:
        model, tokenizer, *_ = mlx_lm_utils.load(
            source,
            {"trust_remote_code": trusts},
            lazy=True,
            revision=revision,
            trust_remote_code=trusts,
        )
        return tokenizer, checks.take_peaks(model)

    tokenizer, peaks = load(options["hf_path"], options["revision"])
    checks.require_finite(peaks)
    with folders.staging(destination) as staged:
        original(**options | {"mlx_path": staged, "upload_repo": None})
        written_tokenizer, written_peaks = load(staged)
        require_same_tokenizer(tokenizer, written_tokenizer)
        checks.require_same_peaks(peaks, written_peaks)
    if options["upload_repo"] is not None:
        mlx_lm_utils.upload_to_hub(str(destination), options["upload_repo"])

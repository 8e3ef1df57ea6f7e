"""Loading a model folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import brazen.core as mx
from brazen.lm import folders, models


def load_config(_original: Callable[..., Any], model_path: Path) -> dict[str, Any]:
    return folders.read_config(Path(model_path))


def load_model(_original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Brazen's own commands share this, so it finds the original by itself.
    with mx.mapped_files():
        return models.load_model(*args, **kwargs)


def sharded_load(
    original: Callable[..., Any], repo: Any, pipeline_group: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Only a stage of a pipeline can do without some of the files."""
    if pipeline_group is None and Path(repo).is_dir():
        folders.weight_files(Path(repo))
    return original(repo, pipeline_group, *args, **kwargs)

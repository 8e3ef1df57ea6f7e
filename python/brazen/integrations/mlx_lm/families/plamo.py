"""PLaMo 3's window, which counts the tokens before the current one."""

from collections.abc import Callable
from typing import Any

from mlx_lm.models.cache import RotatingKVCache


def make_cache(original: Callable[..., list[Any]], model: Any) -> list[Any]:
    """A rotating cache holds the current token too, so it needs one more place."""
    size = model.config.window_size + 1
    return [RotatingKVCache(size) if isinstance(c, RotatingKVCache) else c for c in original(model)]

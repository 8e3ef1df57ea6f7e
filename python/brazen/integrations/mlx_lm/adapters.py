"""Reading adapters in mlx-lm's own commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from brazen import nn
from brazen.lm.adapters import format_of, mlx_format


def load_adapters(original: Callable[..., Any], model: nn.Module, adapter_path: Any) -> nn.Module:
    """Apply a folder that `lora` wrote. Others may hold what `fuse` could not save."""
    path = Path(adapter_path)
    if not path.exists():
        return original(model, adapter_path)
    if (found := format_of(path)) != "mlx-lm":
        raise ValueError(
            f"{path} is in {found.upper()}'s format, and not in mlx-lm's. "
            "`brazen convert` turns one into the other."
        )
    return mlx_format.apply(model, path)

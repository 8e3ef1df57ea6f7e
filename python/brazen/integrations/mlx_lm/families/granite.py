"""The settings of Granite's hybrids, with transformers' defaults."""

import math
from collections.abc import Callable
from typing import Any


def arguments(original: Callable[..., Any], cls: type, params: dict[str, Any]) -> Any:
    """A configuration that states no limit for Mamba's time steps has none."""
    limit = params.get("time_step_limit") or (0.0, math.inf)
    return original(cls, params | {"time_step_limit": limit})

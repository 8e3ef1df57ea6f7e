"""Modules that only arrange other modules."""

from collections.abc import Callable
from typing import Any

from brazen.nn.layers.base import Module


class Sequential(Module):
    """Feeds each module's output to the next. Plain functions may stand among them."""

    def __init__(self, *modules: Callable) -> None:
        super().__init__()
        self.layers = list(modules)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

"""What mlx-lm's `gptq` command measures of a layer's inputs."""

from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen import nn
from brazen.nn.layers._common import widened


def add_to_hessian(
    _original: Callable[..., mx.array], self: nn.Module, x: mx.array, *args: Any, **kwargs: Any
) -> mx.array:
    """Rounded to 16 bits, the Hessian would overflow or stop being positive definite."""
    tokens = widened(x).reshape(-1, x.shape[-1])
    self.H = mx.matmul(tokens.T, tokens) + self.H
    return self.module(x, *args, **kwargs)

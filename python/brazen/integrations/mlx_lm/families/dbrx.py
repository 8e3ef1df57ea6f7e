"""DBRX's experts, which mlx-lm runs one token at a time."""

import copy
from collections.abc import Callable
from typing import Any

import brazen.core as mx


def experts(original: Callable[..., mx.array], block: Any, x: mx.array) -> mx.array:
    """In training the block groups its tokens by expert, which suits any prompt too."""
    if x.size > x.shape[-1] and not block.training:
        block = copy.copy(block)  # Its layers are shared, and so stay out of training.
        block._training = True
    return original(block, x)

"""Embeddings from a decoder: its last layer's output, pooled over the tokens."""

from collections.abc import Generator
from typing import Any

import numpy as np
from mlx_lm.models.cache import make_prompt_cache

import brazen.core as mx
from brazen.lm.errors import NotFiniteError

BODIES = ("model", "backbone", "transformer")


def body_of(model: Any) -> Any:
    """The model without its output layer."""
    text_model = getattr(model, "language_model", model)
    for name in BODIES:
        if name in text_model:
            return text_model[name]
    raise ValueError("This model gives no embeddings, since its output layer is not set apart.")


def embed(
    model: Any, prompts: list[list[int]], pooling: str, step_tokens: int
) -> Generator[None, None, np.ndarray]:
    """It pauses after each chunk of a prompt, so that generation goes on meanwhile."""
    body, vectors = body_of(model), []
    for prompt in prompts:
        cache, total = make_prompt_cache(model), mx.array(0.0)
        for start in range(0, len(prompt), step_tokens):
            hidden = body(mx.array([prompt[start : start + step_tokens]]), cache=cache)[0]
            hidden = hidden.astype(mx.float32)
            total = total + hidden.sum(axis=0) if pooling == "mean" else hidden[-1]
            mx.eval(total)
            yield
        vectors.append(np.array(total / mx.maximum(mx.linalg.norm(total), 1e-30)))
        if not np.isfinite(vectors[-1]).all():
            raise NotFiniteError
    return np.stack(vectors)

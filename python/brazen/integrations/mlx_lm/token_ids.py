"""Refuses a request whose token ids would be out of range, before it joins a batch."""

from collections.abc import Callable
from typing import Any


def tokenize_request(
    original: Callable, generator: Any, tokenizer: Any, request: Any, args: Any
) -> Any:
    result = original(generator, tokenizer, request, args)
    # Embeddings are the layers that can also serve as the output's. The largest has the tokens.
    modules = generator.model_provider.model.modules()
    sizes = [len(module.weight) for module in modules if hasattr(module, "as_linear")]
    for name, ids in ("The prompt", result[0]), ("logit_bias", args.logits.logit_bias or ()):
        if sizes and (outside := [token for token in ids if not 0 <= token < max(sizes)]):
            raise ValueError(
                f"{name} has token {outside[0]}, but the model has only {max(sizes)} tokens."
            )
    return result

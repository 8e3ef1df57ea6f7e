"""How mlx-lm's commands read prompts."""

import io
import sys
from collections.abc import Callable
from typing import Any

from brazen.lm.chat_turns import as_later_turn, repeats_bos


def main(original: Callable[[], None]) -> None:
    """Drop the byte order mark of a file that is piped in, or pasted into an argument."""
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig")
    sys.argv[:] = [argument.removeprefix("\ufeff") for argument in sys.argv]
    original()


def _continues(settings: dict[str, Any]) -> bool:
    return any(not layer.empty() for layer in settings.get("prompt_cache") or [])


def generate(
    original: Callable[..., Any], model: Any, tokenizer: Any, prompt: Any, *args: Any, **kwargs: Any
) -> Any:
    """A prompt that continues a cache starts with no BOS token, unless every turn does."""
    is_text = kwargs.get("input_embeddings") is None
    if is_text and tokenizer.bos_token and _continues(kwargs) and not repeats_bos(tokenizer):
        prompt = tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        if len(prompt) > 1 and prompt[0] == tokenizer.bos_token_id:
            prompt = prompt[1:]
    return original(model, tokenizer, prompt, *args, **kwargs)


def stream_turn(
    original: Callable[..., Any], model: Any, tokenizer: Any, prompt: Any, *args: Any, **kwargs: Any
) -> Any:
    """`chat` formats each turn as a whole conversation, and appends it to those in its cache."""
    if _continues(kwargs):
        from mlx_lm.chat import setup_arg_parser

        prompt = as_later_turn(tokenizer, prompt, setup_arg_parser().parse_args().system_prompt)
    return original(model, tokenizer, prompt, *args, **kwargs)

"""How mlx-lm's commands read prompts."""

import io
import sys
from collections.abc import Callable
from typing import Any


def main(original: Callable[[], None]) -> None:
    """Drop the byte order mark of a file that is piped in, or pasted into an argument."""
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig")
    sys.argv[:] = [argument.removeprefix("\ufeff") for argument in sys.argv]
    original()


def _repeats_bos(tokenizer: Any) -> bool:
    """Whether the chat template opens every turn with the token, as Llama 2's does."""
    turns = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    return tokenizer.apply_chat_template(turns).count(tokenizer.bos_token_id) > 1


def stream_turn(
    original: Callable[..., Any], model: Any, tokenizer: Any, prompt: Any, *args: Any, **kwargs: Any
) -> Any:
    """`chat` formats each turn as a whole conversation, and appends it to those in its cache."""
    is_later = any(not layer.empty() for layer in kwargs.get("prompt_cache") or [])
    if is_later and prompt[0] == tokenizer.bos_token_id and not _repeats_bos(tokenizer):
        prompt = prompt[1:]
    return original(model, tokenizer, prompt, *args, **kwargs)

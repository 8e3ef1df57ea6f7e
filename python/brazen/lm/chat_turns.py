"""How a chat template writes the turns after the first, as found by trying it out."""

from itertools import takewhile
from typing import Any


def _chat(*contents: str, system: str | None = None) -> list[dict[str, str]]:
    roles = ("user", "assistant")
    opening = [] if system is None else [{"role": "system", "content": system}]
    return opening + [{"role": roles[at % 2], "content": text} for at, text in enumerate(contents)]


def _common_suffix(first: list[int], second: list[int]) -> list[int]:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)][::-1]


def repeats_bos(tokenizer: Any) -> bool:
    """Whether every turn opens with the BOS token, as in Llama 2."""
    if tokenizer.chat_template is None:
        return False
    text = tokenizer.apply_chat_template(_chat("a", "b", "c"), tokenize=False)
    return text.count(tokenizer.bos_token) > 1


def as_later_turn(tokenizer: Any, prompt: list[int], system: str | None) -> list[int]:
    """Rewrite the `prompt` of a chat's first turn so that it follows an answer's stop token."""

    def ids_of(*contents: str) -> list[int]:
        chat = _chat(*contents, system=system)
        return tokenizer.apply_chat_template(chat, add_generation_prompt=True)

    first = ids_of("c")
    later = _common_suffix(ids_of("a", "yes", "c"), ids_of("a", "no", "c"))
    # Llama 2 has a space before its stop token.
    stops = [at for at, token in enumerate(later[:2]) if token in tokenizer.eos_token_ids]
    later = later[stops[0] + 1 :] if stops else later
    shared = len(_common_suffix(first, later))
    opening, joint = first[: len(first) - shared], later[: len(later) - shared]
    return joint + prompt[len(opening) :] if prompt[: len(opening)] == opening else prompt

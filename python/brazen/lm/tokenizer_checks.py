"""Check that a converted tokenizer behaves as its source does."""

from collections.abc import Iterator
from typing import Any

from brazen.lm.chat_templates import by_name
from brazen.lm.stop_tokens import KNOWN_BY_NAME

# Each line meets something in which tokenizers differ.
VARIED_TEXTS = (
    "Hello world",
    " a space first",
    "  two spaces first,   three within and two last  ",
    "I'VE said it's camelCaseHTTP, we'll see; DON'T",
    "x =  7; 1234567 or 3.14 or a1 or \u00bd \u0663\u0664",
    "x+=y;\n\n/ (hi) \t tab\r\n    indented\n\n\n        more \n",
    "na\u00efve \u00c9COLE, apart: nai\u0308ve E\u0301COLE",
    "\ufb01ne \uff21\uff22 x\u00b2\u00a0y\u3000z \u200b\u00ad",
    "\u4e2d\u6587a \u304b\u306a \ud55c\uae00 \u041f\u0440\u0438\u0432\u0435\u0442",
    "\u0939\u093f\u0928\u094d\u0926\u0940 \u0645\u064e\u0631\u062d\u0628\u0627 \u0e19\u0e49\u0e33",
    "\U0001f999\U0001f680 $5 <b>`q`</b> a_b ... https://example.org/?a=1",
)
SAMPLED_TOKENS = 2000


def _texts(tokenizer: Any) -> Iterator[str]:
    yield from VARIED_TEXTS
    for token in tokenizer.get_added_vocab():
        yield f"{token}a{token} b {token}\n"
    # The vocabulary's own words exercise its merges. llama.cpp matches the tokens that it knows by
    # name whole, whatever a file says, so those cannot be kept apart.
    step = max(1, len(tokenizer) // SAMPLED_TOKENS)
    for start in range(0, len(tokenizer), 8 * step):
        text = tokenizer.decode(list(range(start, min(start + 8 * step, len(tokenizer)), step)))
        if not any(name.lstrip("\u2581") in text for name in KNOWN_BY_NAME):
            yield text


def _stop_tokens(tokenizer: Any) -> set[str]:
    ids = [index for index in tokenizer.eos_token_ids if 0 <= index < len(tokenizer)]
    return set(tokenizer.convert_ids_to_tokens(ids))


def _differences(source: Any, written: Any) -> Iterator[str]:
    stops, written_stops = _stop_tokens(source), _stop_tokens(written)
    for token in sorted(stops - written_stops):
        yield f"it does not stop at {token!r}"
    for token in sorted(written_stops - stops - KNOWN_BY_NAME):
        yield f"it also stops at {token!r}"

    templates, written_templates = by_name(source.chat_template), by_name(written.chat_template)
    for name in sorted(templates.keys() | written_templates.keys()):
        if templates.get(name) != written_templates.get(name):
            yield f"its chat template {name!r} is not the same"
    for role, token in source.special_tokens_map.items():
        is_used = any(role in template for template in templates.values())
        if is_used and written.special_tokens_map.get(role) != token:
            yield f"its {role}, which the chat template uses, is not {token!r}"

    for text in _texts(source):
        if (ids := written.encode(text)) != (expected := source.encode(text)):
            yield f"it gives {text!r:.80} the token ids {ids!s:.200} and not {expected!s:.200}"


def require_same_tokenizer(source: Any, written: Any) -> None:
    """Raise ValueError if two of mlx-lm's tokenizers differ in stop tokens, templates or ids."""
    for difference in _differences(source, written):
        raise ValueError(f"The converted tokenizer differs from its source: {difference}.")

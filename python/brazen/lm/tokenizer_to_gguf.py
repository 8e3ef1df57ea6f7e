"""Turn a model folder's tokenizer into GGUF metadata."""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer

from brazen.lm.errors import explaining
from brazen.lm.pretokenizers import rule_of
from brazen.lm.tokenizer_from_gguf import ROLES, SPACE, TURN_ENDS, TokenKind


def _token_table(tokenizer: Tokenizer, size: int) -> tuple[list[str], list[int]]:
    """A token and its kind for each of the embedding's `size` rows."""
    tokens = [f"[PAD{index}]" for index in range(size)]
    kinds = [TokenKind.UNUSED] * size
    added = tokenizer.get_added_tokens_decoder()
    has_bytes = tokenizer.model.byte_fallback
    for token, index in tokenizer.get_vocab().items():
        if index >= size:
            raise ValueError(f"The token {token!r} has id {index}, past the model's {size} rows.")
        tokens[index] = token
        if has_bytes and token == tokenizer.model.unk_token:
            kinds[index] = TokenKind.UNKNOWN
        elif has_bytes and re.fullmatch(r"<0x[0-9A-F]{2}>", token):
            kinds[index] = TokenKind.BYTE
        elif index in added:
            kinds[index] = TokenKind.CONTROL if added[index].special else TokenKind.USER_DEFINED
        else:
            kinds[index] = TokenKind.NORMAL
    return tokens, [int(kind) for kind in kinds]


def _merge_keys(tokenizer: Tokenizer, tokens: list[str]) -> dict[str, Any]:
    """The keys that say how text is cut and joined into tokens."""
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    if not tokenizer.model.byte_fallback:
        pre = rule_of(tokenizer).names[0]
        return {"model": "gpt2", "pre": pre, "merges": [" ".join(pair) for pair in merges]}
    # Scores matter only for their order, which is that of the first merge to make each token.
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    first_piece = tokenizer.encode("a", add_special_tokens=False).tokens[0]
    return {
        "model": "llama",
        "pre": "default",
        "scores": [-float(ranks.get(token, len(merges))) for token in tokens],
        "add_space_prefix": first_piece.startswith(SPACE),
    }


def tokenizer_metadata(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """The `tokenizer.` keys for the model in `folder`."""
    with explaining(f"The tokenizer in {folder} is missing or damaged"):
        loaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # The file is what the model was trained with. For some classes transformers rebuilds it,
        # and loses steps such as SmolLM's cutting of digits.
        file = folder / "tokenizer.json"
        tokenizer = Tokenizer.from_file(str(file)) if file.exists() else loaded.backend_tokenizer
    if (kind := type(tokenizer.model).__name__) != "BPE":
        raise ValueError(f"A {kind} tokenizer cannot be written to GGUF, only a BPE one.")
    tokens, kinds = _token_table(tokenizer, config["vocab_size"])
    roles = {name: getattr(loaded, f"{role}_token_id") for role, name in ROLES.items()}

    stops = config.get("eos_token_id")
    stops = [stops] if isinstance(stops, int) else stops or []
    # Readers know the usual ends of a turn by name, so the two spare keys go to the others.
    unusual = [
        index
        for index in stops
        if index != roles["eos"] and 0 <= index < len(tokens) and tokens[index] not in TURN_ENDS
    ]
    roles |= dict(zip(("eot", "eom"), unusual, strict=False))

    framed = loaded.encode("a")
    keys = {
        **_merge_keys(tokenizer, tokens),
        "tokens": tokens,
        "token_type": kinds,
        "add_bos_token": framed[0] == roles["bos"],
        "add_eos_token": framed[-1] == roles["eos"],
        **{
            f"{name}_token_id": index
            for name, index in roles.items()
            if index is not None and index < len(tokens)
        },
    }
    template = loaded.chat_template
    if isinstance(template, dict):
        template = template.get("default")
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return metadata | {"tokenizer.chat_template": template}

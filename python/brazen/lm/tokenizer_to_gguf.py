"""Turn a model folder's tokenizer into GGUF metadata. What GGUF cannot hold is refused by name."""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from brazen.lm.chat_templates import by_name
from brazen.lm.pretokenizers import rule_of
from brazen.lm.stop_tokens import FIM_MARKERS, FIM_STOPS, turn_ends
from brazen.lm.tokenizer_decoding import BYTE_TOKEN
from brazen.lm.tokenizer_files import framing
from brazen.lm.tokenizer_from_gguf import ROLES, SPACE, TokenKind
from brazen.lm.tokenizer_loading import load_tokenizer

NFC = {"type": "NFC"}
PREPEND_SPACE = {"type": "Prepend", "prepend": SPACE}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
UNMARK_SPACES = {"type": "Replace", "pattern": {"String": SPACE}, "content": " "}


def _refusal(what: str) -> ValueError:
    return ValueError(f"GGUF cannot hold the tokenizer's {what}.")


def _steps(component: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normalizer, pre-tokenizer or decoder of tokenizer.json, with its sequences flattened."""
    if component is None or component["type"] != "Sequence":
        return [component] if component else []
    members = next(value for value in component.values() if isinstance(value, list))
    return [step for member in members for step in _steps(member)]


def _refuse_any(part: str, steps: list[dict[str, Any]]) -> None:
    if steps:
        raise _refusal(f"{part} {json.dumps(steps[0], ensure_ascii=False):.200}")


def _token_table(tokenizer: Tokenizer, size: int, has_bytes: bool) -> tuple[list[str], list[int]]:
    """A token and its kind for each of the embedding's `size` rows."""
    tokens = [f"[PAD{index}]" for index in range(size)]
    kinds = [TokenKind.UNUSED] * size
    added = tokenizer.get_added_tokens_decoder()
    for token, index in tokenizer.get_vocab().items():
        if index >= size:
            raise ValueError(f"The token {token!r} has id {index}, past the model's {size} rows.")
        if has_bytes and token == tokenizer.model.unk_token:
            kinds[index] = TokenKind.UNKNOWN
        elif has_bytes and BYTE_TOKEN.fullmatch(token):
            kinds[index] = TokenKind.BYTE
        elif index in added:
            kinds[index] = TokenKind.CONTROL if added[index].special else TokenKind.USER_DEFINED
        elif token != tokens[index]:
            kinds[index] = TokenKind.NORMAL
        tokens[index] = token
    return tokens, [int(kind) for kind in kinds]


def _byte_level_keys(tokenizer: Tokenizer, file: dict[str, Any]) -> dict[str, Any]:
    _refuse_any("normalizer", [step for step in _steps(file["normalizer"]) if step != NFC])
    _refuse_any("decoder", [s for s in _steps(file["decoder"]) if s["type"] != "ByteLevel"])
    merges = [" ".join(pair) for pair in file["model"]["merges"]]
    return {"model": "gpt2", "pre": rule_of(tokenizer).names[0], "merges": merges}


def _prepend_scheme(file: dict[str, Any], tokens: list[str]) -> str | None:
    """That of a Metaspace pre-tokenizer, if there is one."""
    steps = _steps(file["pre_tokenizer"])
    if MARK_SPACES in _steps(file["normalizer"]):
        # Gemma's cuts at spaces, of which none are left by then.
        steps = [step for step in steps if step.get("pattern") != MARK_SPACES["pattern"]]
    if not steps:
        return None
    first = steps[0]
    is_metaspace = first["type"] == "Metaspace" and first["replacement"] == SPACE
    _refuse_any("pre-tokenizer", steps[1:] if is_metaspace else steps)
    # Cutting before each space matters only if some token spans the cut.
    if first["split"] and any(SPACE in token[1:] for token in tokens):
        raise _refusal("Metaspace with split=true")
    return first["prepend_scheme"]


def _sentencepiece_keys(file: dict[str, Any], tokens: list[str]) -> dict[str, Any]:
    if file["model"]["ignore_merges"]:
        raise _refusal("ignore_merges=true")
    scheme = _prepend_scheme(file, tokens)
    normalizing = _steps(file["normalizer"])
    allowed = (NFC, MARK_SPACES, PREPEND_SPACE)
    _refuse_any("normalizer", [step for step in normalizing if step not in allowed])
    usual = ("ByteFallback", "Fuse", "Strip", "Metaspace")
    decoding = [step for step in _steps(file["decoder"]) if step != UNMARK_SPACES]
    _refuse_any("decoder", [step for step in decoding if step["type"] not in usual])
    if PREPEND_SPACE in normalizing:
        scheme = None  # It leaves Metaspace nothing to add.
        for token in file["added_tokens"]:
            if token["normalized"]:  # It is then matched only after a space.
                raise _refusal(f"added token {token['content']!r} with normalized=true")
    # Scores matter only for their order, which is that of the first merge to make each token.
    merges = file["model"]["merges"]
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    return {
        "model": "llama",
        "pre": "default",
        "scores": [-float(ranks.get(token, len(merges))) for token in tokens],
        "add_space_prefix": PREPEND_SPACE in normalizing or scheme in ("always", "first"),
        "metaspace.prepend_scheme": scheme,
    }


def _vocabulary_keys(tokenizer: Tokenizer, size: int, is_phi3: bool) -> dict[str, Any]:
    """The keys that say how text is cut and joined into tokens."""
    file = json.loads(tokenizer.to_str())
    model = file["model"]
    if model["type"] != "BPE":
        raise ValueError(f"A {model['type']} tokenizer cannot be written to GGUF, only a BPE one.")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model[option]:
            raise _refusal(f"{option}={model[option]!r}")
    for token in file["added_tokens"]:
        for option in ("lstrip", "rstrip", "single_word"):
            # Readers give Phi-3's tokens `rstrip`, if the model's name says that it is one.
            if token[option] and not (is_phi3 and option == "rstrip"):
                raise _refusal(f"added token {token['content']!r} with {option}=true")

    is_byte_level = any(step["type"] == "ByteLevel" for step in _steps(file["pre_tokenizer"]))
    has_bytes = model["byte_fallback"] and not is_byte_level
    tokens, kinds = _token_table(tokenizer, size, has_bytes)
    keys = _sentencepiece_keys(file, tokens) if has_bytes else _byte_level_keys(tokenizer, file)
    is_composed = NFC in _steps(file["normalizer"])
    return keys | {"tokens": tokens, "token_type": kinds, "normalizer.nfc": is_composed or None}


def _role_keys(loaded: Any, tokens: list[str]) -> dict[str, Any]:
    """The keys of the special tokens, and of those that are put around each text."""
    ids = {name: getattr(loaded, f"{role}_token_id") for role, name in ROLES.items()}
    flags = {}
    for role, added in zip(("bos", "eos"), framing(loaded._tokenizer), strict=True):
        if added and ids[role] is None:
            ids[role] = added[0]
        if added not in ([], [ids[role]]):
            raise _refusal(f"post-processor, which adds {[tokens[index] for index in added]}")
        flags[f"add_{role}_token"] = bool(added)

    # Readers know the usual ends of a turn by name, so the few keys go to the others.
    usual = {*turn_ends({token: index for index, token in enumerate(tokens)}.get)}
    usual.update(*(FIM_MARKERS[name] for name in FIM_STOPS))
    stops = sorted(index for index in loaded.eos_token_ids if 0 <= index < len(tokens))
    if ids["eos"] is None and stops:
        ids["eos"] = stops[0]
    unusual = [index for index in stops if index != ids["eos"] and tokens[index] not in usual]
    if len(unusual) > 2:
        raise _refusal(f"stop tokens {[tokens[index] for index in unusual]}, but only two of them")
    ids |= dict(zip(("eot", "eom"), unusual, strict=False))
    return flags | {f"{name}_token_id": index for name, index in ids.items()}


def _template_keys(loaded: Any) -> dict[str, Any]:
    if name := loaded.init_kwargs.get("chat_template_type"):
        raise _refusal(f"chat_template_type {name!r}, which is Python code")
    templates = by_name(loaded.chat_template)
    return {
        "chat_template": templates.pop("default", None),
        "chat_templates": list(templates) or None,
        **{f"chat_template.{name}": template for name, template in templates.items()},
    }


def tokenizer_metadata(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """The `tokenizer.` keys for the model in `folder`."""
    loaded = load_tokenizer(folder, config.get("eos_token_id"))
    if not hasattr(loaded, "backend_tokenizer"):
        raise FileNotFoundError(f"{folder / 'tokenizer.json'} is missing.")
    is_phi3 = config.get("model_type") == "phi3"
    vocabulary = _vocabulary_keys(loaded.backend_tokenizer, config["vocab_size"], is_phi3)
    ggml = vocabulary | _role_keys(loaded, vocabulary["tokens"])
    # Its ranks of merges are not in the order of any scores. llama.cpp always adds its BOS token.
    if config.get("model_type") == "gemma4_text" and ggml.get("add_space_prefix") is False:
        merges = json.loads(loaded.backend_tokenizer.to_str())["model"]["merges"]
        ggml |= {"model": "gemma4", "pre": None, "merges": [" ".join(pair) for pair in merges]}
    keys = {f"ggml.{key}": value for key, value in ggml.items()} | _template_keys(loaded)
    return {f"tokenizer.{key}": value for key, value in keys.items()}

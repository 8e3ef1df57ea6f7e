"""Turn a GGUF file's vocabulary into the tokenizer files of a model folder."""

import json
import re
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from brazen.lm.chat_templates import resolve_templates
from brazen.lm.metadata import ANY, Metadata, is_text
from brazen.lm.pretokenizers import rule_named
from brazen.lm.stop_tokens import FIM_MARKERS, FIM_STOPS, MESSAGE_MARKERS, turn_ends

SPACE = "\u2581"

# The names in tokenizer_config.json, and GGUF's.
ROLES = {
    **{"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"},
    **{"sep": "seperator", "cls": "cls", "mask": "mask"},  # GGUF spells it so.
}
SENTENCEPIECE_IDS = {"unk": 0, "bos": 1, "eos": 2}
OLDER_FIM_NAMES = {"fim_pre": "prefix", "fim_suf": "suffix", "fim_mid": "middle"}

# Keys under `tokenizer.` that we may leave unread, each with the value at which it does not matter.
HARMLESS_KEYS = {
    # Each of these is for only one of the two kinds of tokenizer.
    **dict.fromkeys(("ggml.pre", "ggml.merges", "ggml.scores", "ggml.add_space_prefix"), ANY),
    **dict.fromkeys(("ggml.token_type_count", "ggml.add_sep_token"), ANY),  # For pairs of texts.
    "ggml.clean_spaces": ANY,  # It tidies decoded text, which we give as it was.
    "chat_templates": ANY,  # It lists keys that we find anyway.
    "huggingface.json": ANY,  # A copy of the tokenizer, which llama.cpp does not read either.
    "ggml.metaspace.prepend_scheme": "never",
    "ggml.normalizer.lowercase": False,
    "ggml.normalizer.strip_accents": False,
    "ggml.remove_extra_whitespaces": False,
    "ggml.dna_auto_tags": False,
    "ggml.suppress_tokens": [],
    "ggml.precompiled_charsmap": [],
}


class TokenKind(IntEnum):
    """The values in `tokenizer.ggml.token_type`."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Parts(NamedTuple):
    """A tokenizer without its vocabulary and merges, which are slow to hand to the library."""

    tokenizer: Tokenizer
    merges: list[str] | list[tuple[str, str]]
    adds_bos: bool  # When the file does not say.


def _vocabulary(tokens: list[str]) -> dict[str, int]:
    """Each token's id. Empty, repeated and malformed tokens get names of their own."""
    vocabulary = {token: index for index, token in enumerate(tokens)}
    if len(vocabulary) == len(tokens) and "" not in vocabulary and is_text("".join(tokens)):
        return vocabulary
    vocabulary = {}
    for index, token in enumerate(tokens):
        name = token if is_text(token) else ""
        while not name or name in vocabulary:
            name = f"[PAD{index}]{name}"
        vocabulary[name] = index
    return vocabulary


def _merges(keys: Metadata, vocabulary: dict[str, int]) -> list[Any]:
    merges: list[Any] = []
    # Of a merge that is repeated, llama.cpp keeps the first rank and the library the last.
    for merge in dict.fromkeys(keys.items("merges", str)):
        left, _, right = merge.partition(" ")
        # A merge whose tokens are missing is an error to the library, and llama.cpp lets it pass.
        if left in vocabulary and right in vocabulary and left + right in vocabulary:
            merges.append(merge)
    # The library reads merges as lines in two thirds of the time of pairs, but it cuts a line at
    # every space and takes some for comments.
    lines = "\n".join(merges)
    if lines.count(" ") != len(merges) or "#version" in lines:
        merges = [merge.split(" ", 1) for merge in merges]
    return merges


def _byte_level(keys: Metadata, vocabulary: dict[str, int]) -> Parts:
    rule = rule_named(keys.text("pre"))
    tokenizer = Tokenizer(models.BPE(ignore_merges=rule.whole_words))
    tokenizer.pre_tokenizer = rule.build()
    tokenizer.decoder = decoders.ByteLevel()
    return Parts(tokenizer, _merges(keys, vocabulary), rule.adds_bos)


def _sentencepiece(keys: Metadata, vocabulary: dict[str, int]) -> Parts:
    scores = keys.items("scores", float, count=len(vocabulary))
    # SentencePiece joins the neighbours whose union scores best, and the leftmost on a tie. Ties
    # are runs of spaces, where the leftmost pair is the one with the longest left part.
    longest = max(map(len, vocabulary))
    if longest > 4096:  # Trying each cut of a token takes time in the square of its length.
        raise ValueError(f"The GGUF file has a token of {longest} characters, over 4096.")
    ranked = sorted(
        (-scores[index], -cut, token[:cut], token[cut:])
        for token, index in vocabulary.items()
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    )
    return _marking_spaces(keys, vocabulary, [(left, right) for _, _, left, right in ranked], True)


def _gemma4(keys: Metadata, vocabulary: dict[str, int]) -> Parts:
    return _marking_spaces(keys, vocabulary, _merges(keys, vocabulary), False)


def _marking_spaces(
    keys: Metadata, vocabulary: dict[str, int], merges: list[Any], adds_space: bool
) -> Parts:
    """BPE on characters, with a mark for the space and tokens for the bytes of unknown ones."""
    unknown = list(vocabulary)[keys.integer("unknown_token_id", 0, low=0, high=len(vocabulary))]
    tokenizer = Tokenizer(models.BPE(unk_token=unknown, byte_fallback=True))
    scheme = keys.text("metaspace.prepend_scheme", None)
    if scheme not in (None, "always", "first", "never"):
        raise ValueError(f"The prepend_scheme {scheme!r:.60} is none of always, first and never.")
    has_prefix = keys.flag("add_space_prefix", adds_space) and scheme != "never"
    # Unlike SentencePiece, Metaspace adds no space to a text that starts with one.
    if has_prefix and scheme:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, scheme, split=False)
    else:
        prefix = [normalizers.Prepend(SPACE)] if has_prefix else []
        tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", SPACE)])
    decoding = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(decoding + [decoders.Strip(" ", left=1)] * has_prefix)
    return Parts(tokenizer, merges, True)


BUILDERS = {"gpt2": _byte_level, "llama": _sentencepiece, "gemma4": _gemma4}


def _framing(tokens: list[str], first: int | None, last: int | None) -> Any:
    """The post-processor that puts these ids around each text."""
    ends = {name: index for name, index in (("first", first), ("last", last)) if index is not None}

    def template(text: str) -> list[str]:
        return [name for name in ("first", text, "last") if name == text or name in ends]

    return processors.TemplateProcessing(
        single=template("$A"),
        pair=template("$A") + template("$B"),
        special_tokens=[
            {"id": name, "ids": [i], "tokens": [tokens[i]]} for name, i in ends.items()
        ],
    )


def _added_tokens(
    tokens: list[str], kinds: list[int], controls: set[int | None], is_phi3: bool
) -> list[dict[str, Any]]:
    """The tokens that are matched whole, before any merging. These include all `controls`."""
    special = {TokenKind.UNKNOWN, TokenKind.CONTROL}
    whole = {*special, TokenKind.USER_DEFINED}
    return [
        {
            "id": index,
            "content": tokens[index],
            **dict.fromkeys(("single_word", "lstrip", "normalized"), False),
            # Phi-3's swallow the spaces after them. No key says so, and llama.cpp goes by its name.
            "rstrip": is_phi3 and tokens[index] not in ("<unk>", "<s>", "<|endoftext|>"),
            "special": kind in special or index in controls,
        }
        for index, kind in enumerate(kinds)
        if kind in whole or index in controls
    ]


def _chat_templates(metadata: Metadata) -> Any:
    """The value for tokenizer_config.json."""
    named = metadata.section("tokenizer.chat_template")
    templates = {name: named.text(name) for name in named.names()}
    if default := metadata.text("tokenizer.chat_template", None):
        templates["default"] = default
    resolved = resolve_templates(templates)
    if isinstance(resolved, dict):
        return [{"name": name, "template": template} for name, template in resolved.items()]
    return resolved


def write_tokenizer(metadata: Metadata, folder: Path, size: int = -1) -> list[int]:
    """Write the tokenizer and chat templates into `folder`. Returns the ids that end a text.

    `size`, if given, is the number of tokens that the model has rows for.
    """
    keys = metadata.section("tokenizer.ggml")
    kind = keys.text("model")
    if kind not in BUILDERS:
        raise ValueError(
            f"The tokenizer {kind!r:.60} is not supported. These are: gpt2 (byte-level BPE), "
            "llama (SentencePiece), gemma4."
        )
    vocabulary = _vocabulary(keys.items("tokens", str, count=size))
    tokens = list(vocabulary)
    if not tokens:
        raise ValueError("The GGUF file's vocabulary is empty.")
    kinds = keys.items("token_type", int, [TokenKind.NORMAL] * len(tokens), count=len(tokens))

    def token_id(name: str, default: int | None = None) -> int | None:
        return keys.integer(f"{name}_token_id", default, low=0, high=len(tokens))

    defaults = SENTENCEPIECE_IDS if kind == "llama" and len(tokens) > 2 else {}
    roles = {role: token_id(name, defaults.get(role)) for role, name in ROLES.items()}
    ends = turn_ends(vocabulary.get).values()
    markers = {name: token_id(name) for name in FIM_MARKERS}
    markers |= {name: token_id(older, markers[name]) for name, older in OLDER_FIM_NAMES.items()}
    guessed = {
        name: next((vocabulary[token] for token in spellings if token in vocabulary), None)
        for name, spellings in FIM_MARKERS.items()
        if markers[name] is None
    }
    markers |= guessed
    stops = [roles["eos"], token_id("eot"), token_id("eom"), *ends, *map(markers.get, FIM_STOPS)]

    def added_id(role: str, is_usual: bool) -> int | None:
        is_added = keys.flag(f"add_{role}_token", is_usual)
        if is_added and roles[role] is None:
            raise ValueError(
                f"The GGUF file adds a token to each text, but lacks '{role}_token_id'."
            )
        return roles[role] if is_added else None

    tokenizer, merges, adds_bos = BUILDERS[kind](keys, vocabulary)
    if keys.flag("normalizer.nfc", False):
        steps = [] if tokenizer.normalizer is None else list(tokenizer.normalizer)
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *steps])
    first = added_id("bos", adds_bos)
    if kind == "gemma4":  # It needs the token, although its early files say otherwise.
        first = roles["bos"]
    tokenizer.post_processor = _framing(tokens, first, added_id("eos", False))
    description = json.loads(tokenizer.to_str())
    description["model"] |= {"vocab": vocabulary, "merges": merges}
    is_phi3 = re.search("phi-?3", metadata.text("general.name", "").lower()) is not None
    controls = {*ends, *guessed.values(), *map(vocabulary.get, MESSAGE_MARKERS)}
    description["added_tokens"] = _added_tokens(tokens, kinds, controls, is_phi3)
    text = json.dumps(description, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    (folder / "tokenizer.json").write_text(text, encoding="utf-8")

    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        **{f"{role}_token": None if i is None else tokens[i] for role, i in roles.items()},
    }
    if templates := _chat_templates(metadata):
        settings["chat_template"] = templates
    metadata.section("tokenizer").refuse_unread(HARMLESS_KEYS)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=4))
    return list(dict.fromkeys(index for index in stops if index is not None))

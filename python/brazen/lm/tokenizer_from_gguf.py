"""Turn a GGUF file's vocabulary into the tokenizer files of a model folder."""

import json
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, decoders, models, normalizers, processors

from brazen.lm.metadata import Metadata, is_text
from brazen.lm.pretokenizers import rule_named

SPACE = "\u2581"

# The names in tokenizer_config.json, and GGUF's.
ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
SENTENCEPIECE_IDS = {"unk": 0, "bos": 1, "eos": 2}

# A file has room for few stop tokens, and chat models end a turn with any of these.
TURN_ENDS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
)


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


def _byte_level(keys: Metadata, vocabulary: dict[str, int]) -> Parts:
    rule = rule_named(keys.text("pre"))
    merges: list[Any] = []
    for merge in keys.items("merges", str):
        left, _, right = merge.partition(" ")
        # A merge whose tokens are missing is an error to the library, and llama.cpp lets it pass.
        if left in vocabulary and right in vocabulary and left + right in vocabulary:
            merges.append(merge)
    # The library reads merges as lines in two thirds of the time of pairs, but it cuts a line at
    # every space and takes some for comments.
    lines = "\n".join(merges)
    if lines.count(" ") != len(merges) or "#version" in lines:
        merges = [merge.split(" ", 1) for merge in merges]
    tokenizer = Tokenizer(models.BPE(ignore_merges=rule.whole_words))
    tokenizer.pre_tokenizer = rule.build()
    tokenizer.decoder = decoders.ByteLevel()
    return Parts(tokenizer, merges, rule.adds_bos)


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
    unknown = list(vocabulary)[keys.integer("unknown_token_id", 0, low=0, high=len(vocabulary))]
    merges = [(left, right) for _, _, left, right in ranked]
    tokenizer = Tokenizer(models.BPE(unk_token=unknown, byte_fallback=True))
    encoding: list[Any] = [normalizers.Replace(" ", SPACE)]
    decoding: list[Any] = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if keys.flag("add_space_prefix", True):
        encoding.insert(0, normalizers.Prepend(SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)
    return Parts(tokenizer, merges, True)


BUILDERS = {"gpt2": _byte_level, "llama": _sentencepiece}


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


def _added_tokens(tokens: list[str], kinds: list[int]) -> list[dict[str, Any]]:
    """The tokens that are matched whole, before any merging."""
    whole = {TokenKind.UNKNOWN, TokenKind.CONTROL, TokenKind.USER_DEFINED}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return [
        {"id": index, "content": tokens[index], **plain, "special": kind != TokenKind.USER_DEFINED}
        for index, kind in enumerate(kinds)
        if kind in whole
    ]


def write_tokenizer(metadata: Metadata, folder: Path, size: int = -1) -> list[int]:
    """Write the tokenizer and chat template into `folder`. Returns the ids that end a text.

    `size`, if given, is the number of tokens that the model has rows for.
    """
    keys = metadata.section("tokenizer.ggml")
    kind = keys.text("model")
    if kind not in BUILDERS:
        raise ValueError(
            f"The tokenizer {kind!r:.60} is not supported. These are: gpt2 (byte-level BPE), "
            "llama (SentencePiece)."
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
    stops = [roles["eos"], token_id("eot"), token_id("eom"), *map(vocabulary.get, TURN_ENDS)]

    tokenizer, merges, adds_bos = BUILDERS[kind](keys, vocabulary)
    tokenizer.post_processor = _framing(
        tokens,
        roles["bos"] if keys.flag("add_bos_token", adds_bos) else None,
        roles["eos"] if keys.flag("add_eos_token", False) else None,
    )
    description = json.loads(tokenizer.to_str())
    description["model"] |= {"vocab": vocabulary, "merges": merges}
    description["added_tokens"] = _added_tokens(tokens, kinds)
    text = json.dumps(description, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    (folder / "tokenizer.json").write_text(text, encoding="utf-8")

    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        **{f"{role}_token": None if i is None else tokens[i] for role, i in roles.items()},
    }
    if template := metadata.text("tokenizer.chat_template", None):
        settings["chat_template"] = template
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=4))
    return list(dict.fromkeys(index for index in stops if index is not None))

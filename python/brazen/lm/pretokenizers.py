"""The rules for cutting text into words before byte-level BPE, which GGUF files only name."""

from dataclasses import dataclass
from typing import Any

from tokenizers import Regex, pre_tokenizers

from brazen.lm.tokenizer_checks import VARIED_TEXTS

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_WORDS = rf"{_ENDINGS}|{_LEAD}\p{{L}}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{_WORDS}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
QWEN2 = rf"{_WORDS}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
SEED = rf"{_WORDS}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{_SPACES}"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
    rf"|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
QWEN35 = (
    rf"{_ENDINGS}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
EXAONE = (
    rf"{_ENDINGS}|{_LEAD}(?:\p{{L}}\p{{M}}*(?: \p{{L}}\p{{M}}*)*)+|\p{{N}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
)
GPT4O = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
DEEPSEEK3 = (
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}",
)
CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"


@dataclass(frozen=True)
class Rule:
    """Patterns that each cut the pieces of the one before. The first name is the one we write."""

    names: tuple[str, ...]
    patterns: tuple[str, ...]
    # A word that is in the vocabulary is one token, whatever the merges would make of it.
    whole_words: bool = False
    adds_bos: bool = False

    def build(self) -> Any:
        """The rule as a pre-tokenizer of the `tokenizers` library."""
        cuts = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in self.patterns]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        return pre_tokenizers.Sequence([*cuts, to_bytes])


RULES = (
    Rule(("llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"), (LLAMA3,), True, adds_bos=True),
    Rule(("glm4", "glm5"), (LLAMA3,), whole_words=True),
    Rule(("dbrx", "smaug-bpe", "chatglm-bpe"), (LLAMA3,)),
    Rule(("qwen2", "deepseek-r1-qwen", "megrez", "stablelm2", "solar-open"), (QWEN2,)),
    Rule(("seed-coder",), (SEED,)),
    Rule(("exaone-moe",), (EXAONE,)),
    Rule(("qwen35",), (QWEN35,)),
    Rule(("gpt-4o", "llama4", "minimax-m2"), (GPT4O,)),
    Rule(("deepseek-v3", "hunyuan-dense"), DEEPSEEK3),
    Rule(("tekken", "pixtral"), (TEKKEN,), whole_words=True, adds_bos=True),
    Rule(("smollm", "starcoder", "refact", "command-r", "minerva-7b"), (r"\p{N}", GPT2)),
    Rule(("gpt-2", "phi-2", "mpt", "olmo", "exaone4"), (GPT2,)),
    Rule(("deepseek-coder",), (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", CJK, r"\p{N}")),
)


def rule_named(name: str) -> Rule:
    """The rule for a value of `tokenizer.ggml.pre`."""
    for rule in RULES:
        if name in rule.names:
            return rule
    known = ", ".join(name for rule in RULES for name in rule.names)
    raise ValueError(f"The pre-tokenizer {name!r:.60} is not supported. These are: {known}.")


def rule_of(tokenizer: Any) -> Rule:
    """The rule that a tokenizer follows. Equal rules have many spellings, so this tries it out."""

    def pieces(pre_tokenizer: Any) -> list[str]:
        return [piece for text in VARIED_TEXTS for piece, _ in pre_tokenizer.pre_tokenize_str(text)]

    theirs = pieces(tokenizer.pre_tokenizer) if tokenizer.pre_tokenizer else None
    matches = [rule for rule in RULES if pieces(rule.build()) == theirs]
    if not matches:
        raise ValueError(
            f"GGUF has no name for the pre-tokenizer {tokenizer.pre_tokenizer!s:.400}."
        )
    whole_words = tokenizer.model.ignore_merges
    for rule in matches:
        if rule.whole_words == whole_words:
            return rule
    # tiktoken's merges, which gpt-oss and Phi-4 have, make each of its words anyway.
    if whole_words and matches[0].patterns == (GPT4O,):
        return matches[0]
    raise ValueError(
        f"GGUF has no pre-tokenizer like {matches[0].names[0]!r} with ignore_merges={whole_words}."
    )

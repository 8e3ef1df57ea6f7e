"""The tokens that end a generation, which many models have but do not declare."""

from collections.abc import Callable

Lookup = Callable[[str], int | None]

# The tokens that llama.cpp stops at in any vocabulary.
TURN_ENDS = (
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|ifm|im_end|>", "<|end|>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>", "<turn|>"),
    *("<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", "<end_of_utterance>", "</s>", "<eos>"),
    *("<EOT>", "_<EOT>", "[EOT]", "[EOS]", "[e~[", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
)

# The markers of fill-in-the-middle, by their GGUF keys, and the spellings that llama.cpp tries
# where a key is absent.
FIM_MARKERS = {
    "fim_pre": (
        *("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<\uff5cfim\u2581begin\uff5c>"),
        *("<PRE>", "\u2581<PRE>", "<|code_prefix|>", "<|prefix|>", "<|plamo:fim_prefix|>"),
    ),
    "fim_suf": (
        *("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<\uff5cfim\u2581hole\uff5c>"),
        *("<SUF>", "\u2581<SUF>", "<|code_suffix|>", "<|suffix|>", "<|plamo:fim_suffix|>"),
    ),
    "fim_mid": (
        *("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<\uff5cfim\u2581end\uff5c>"),
        *("<MID>", "\u2581<MID>", "<|code_middle|>", "<|middle|>", "<|plamo:fim_middle|>"),
    ),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>", "<|plamo:file_separator|>"),
}
FIM_STOPS = ("fim_pad", "fim_rep", "fim_sep")
# The parts of a message in gpt-oss, which llama.cpp matches whole too.
MESSAGE_MARKERS = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")

KNOWN_BY_NAME = frozenset(TURN_ENDS).union(MESSAGE_MARKERS, *FIM_MARKERS.values())


def turn_ends(id_of: Lookup) -> dict[str, int]:
    """The usual ends of a turn that a vocabulary has, with their ids."""

    def has(*tokens: str) -> bool:
        return any(id_of(token) is not None for token in tokens)

    found = {token: index for token in TURN_ENDS if (index := id_of(token)) is not None}
    # In gpt-oss and Solar Open this ends a message, and a turn has several.
    if has("<|call|>", "<|calls|>") and has("<|return|>", "<|flush|>"):
        found.pop("<|end|>", None)
    # In Gemma 4, PLaMo and Beam it is an HTML tag.
    if has("<|tool_response>", "<|plamo:eos|>", '<rfl:parameter name="'):
        found.pop("</s>", None)
    return found

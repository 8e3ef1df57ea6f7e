"""How a model lays out its reply, as its tokenizer and template show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from brazen.lm.chat.calls import CallFormat
from brazen.lm.chat.options import Tool

# Those that mlx-lm finds only as tokens, or not at all.
THINK_MARKERS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
)
HEADER_END = "<|message|>"


@dataclass(frozen=True)
class Thinking:
    start: str
    end: str

    @property
    def gap(self) -> str:
        """What a grammar puts between the end and the answer."""
        return "\n\n" if self.end == "</think>" else ""


@dataclass(frozen=True, kw_only=True)
class Channels:
    """A reply that is a row of messages, each with a header that says whom it is for."""

    reasoning: str
    answer: str
    #: The header of a call, with NAME for the tool's.
    call: str
    #: The first is the one after which another message follows.
    ends: tuple[str, ...]
    next_message: str = "<|start|>assistant"


HARMONY = Channels(
    reasoning="<|channel|>analysis",
    answer="<|channel|>final",
    call="<|channel|>commentary to=functions.NAME <|constrain|>json",
    ends=("<|end|>", "<|call|>", "<|return|>"),
)
RECIPIENTS = Channels(
    reasoning=" to=self", answer=" to=user", call=" to=NAME", ends=("<|eom|>", "<|eot|>")
)


@dataclass(frozen=True, kw_only=True)
class ReplyFormat:
    """What to expect of one reply."""

    channels: Channels | None = None
    thinking: Thinking | None = None
    #: Whether the prompt ends inside the reasoning, or inside the answer.
    in_reasoning: bool = False
    in_answer: bool = False
    calls: CallFormat | None = None
    tools: Sequence[Tool] = ()
    #: Markers that are no part of the content.
    ignored: tuple[str, ...] = ()
    #: Whether a grammar gives the content, which may then spell any marker.
    is_verbatim: bool = False
    #: Whether a first space is only SentencePiece's mark of a word's start.
    opens_with_space: bool = False


def channels_of(tokenizer: Any, template: str) -> Channels | None:
    if HARMONY.answer in template and HEADER_END in template:
        return HARMONY
    return RECIPIENTS if tokenizer.response_initial_state == "header" else None


def thinking_of(tokenizer: Any, template: str) -> Thinking | None:
    for start, end in THINK_MARKERS:
        if end in template:
            return Thinking(start, end)
    return Thinking(tokenizer.think_start, tokenizer.think_end) if tokenizer.has_thinking else None

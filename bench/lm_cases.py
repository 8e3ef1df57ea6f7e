"""The work that the language-model benchmark gives to both sides."""

from dataclasses import dataclass

from lm_models import AFFINE, CONFIGS
from random_gguf import SMALL_BLOCKS


@dataclass(frozen=True)
class Case:
    title: str
    formats: tuple[str, ...]
    size: str = "1b"
    prompt: int = 512  # Tokens of each sequence.
    decode: int = 64
    sequences: int = 1
    phases: tuple[str, ...] = ("decode",)
    repeats: int = 1  # Of each phase in a round. They share one prefill.

    def has(self, name: str) -> bool:
        """Whether the model's rows are a whole number of the format's blocks."""
        is_long = name.endswith(("_k", "_xs")) or name in SMALL_BLOCKS
        return CONFIGS[self.size]["hidden_size"] % 256 == 0 or not is_long


CASES = {
    "short": Case("1B", (AFFINE, "q4_0", "q4_k", "q6_k", "q8_0"), phases=("prefill", "decode")),
    "deep": Case("1B, 4,096 cached", (AFFINE,), prompt=4096, repeats=3),
    "batch": Case("1B, 8 sequences", (AFFINE, "q4_k"), prompt=64, decode=32, sequences=8),
    "experts": Case("12 layers of experts", ("q4_k",), "experts", prompt=128),
    "small": Case("135M", (AFFINE,), "135m", decode=256, phases=("prefill", "decode")),
}

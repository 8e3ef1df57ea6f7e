"""Layers that tell a model where in the sequence each token is."""

import math

import brazen.core as mx
from brazen.nn.layers.base import Module


class RoPE(Module):
    """Rotates pairs among the first `dims` features by angles that grow with position.

    A pair is features i and i + dims / 2, or two neighbours if `traditional`. Pair i turns by
    position * scale / freqs[i], where `freqs` defaults to base ** (2 * i / dims). With
    `partial_rotary_factor`, only that leading share of the pairs turns.
    """

    def __init__(
        self,
        dims: int,
        traditional: bool = False,
        base: float = 10000,
        scale: float = 1.0,
        freqs: mx.array | None = None,
        partial_rotary_factor: float | None = None,
    ) -> None:
        super().__init__()
        if partial_rotary_factor is not None:
            if freqs is not None:
                raise ValueError("[RoPE] Give freqs or partial_rotary_factor, not both.")
            freqs = _partial_freqs(dims, base, partial_rotary_factor)
        elif freqs is not None and freqs.shape != (dims // 2,):
            raise ValueError(f"[RoPE] freqs must have shape ({dims // 2},), not {freqs.shape}.")
        self.dims = dims
        self.traditional = traditional
        self.base = base
        self.scale = scale
        self._partial_rotary_factor = partial_rotary_factor
        self._freqs = freqs

    def _extra_repr(self) -> str:
        text = f"{self.dims}, traditional={self.traditional}"
        if self._partial_rotary_factor is not None:
            text += f", partial_rotary_factor={self._partial_rotary_factor}"
        return text

    def __call__(self, x: mx.array, offset: int | mx.array = 0) -> mx.array:
        freqs = self.get("_freqs")
        return mx.fast.rope(
            x,
            self.dims,
            traditional=self.traditional,
            base=self.base if freqs is None else None,
            scale=self.scale,
            offset=offset,
            freqs=freqs,
        )


def _partial_freqs(dims: int, base: float, factor: float) -> mx.array:
    if not 0 < factor <= 1:
        raise ValueError(f"[RoPE] partial_rotary_factor must be in (0, 1], but is {factor}.")
    if dims % 2:
        raise ValueError(f"[RoPE] dims must be even, but is {dims}.")
    pair = mx.arange(dims // 2)
    # An infinite period is no rotation.
    return mx.where(pair < int(factor * dims) / 2, base ** (2 * pair / dims), math.inf)


class SinusoidalPositionalEncoding(Module):
    """Maps each position to dims / 2 sines and as many cosines, times `scale`.

    Frequencies fall geometrically from `max_freq` to `min_freq`, in radians, or in turns if
    `full_turns`. The default scale gives each encoding unit length.
    """

    def __init__(
        self,
        dims: int,
        min_freq: float = 0.0001,
        max_freq: float = 1,
        scale: float | None = None,
        cos_first: bool = False,
        full_turns: bool = False,
    ) -> None:
        super().__init__()
        if dims <= 0 or dims % 2:
            raise ValueError(
                f"[SinusoidalPositionalEncoding] dims must be positive and even, but is {dims}."
            )
        count = dims // 2
        fall = (math.log(min_freq) - math.log(max_freq)) / max(count - 1, 1)
        first = max_freq * (2 * math.pi if full_turns else 1)
        self._sigmas = first * mx.exp(fall * mx.arange(count))
        self.scale = math.sqrt(2 / dims) if scale is None else scale
        self.cos_first = cos_first

    def __call__(self, x: mx.array) -> mx.array:
        angles = mx.expand_dims(x, -1) * self._sigmas
        waves = [mx.sin(angles), mx.cos(angles)]
        return self.scale * mx.concatenate(waves[::-1] if self.cos_first else waves, axis=-1)


class ALiBi(Module):
    """Lowers (batch, heads, queries, keys) attention scores in proportion to distance."""

    @staticmethod
    def create_alibi_slope(num_heads: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """Each head's penalty per position, as Press et al. choose it, in shape (heads, 1, 1)."""
        whole = 1 << (num_heads.bit_length() - 1)
        # Heads beyond the largest power of two take the slopes that fall between the others'.
        ranks = [*range(1, whole + 1), *(head + 0.5 for head in range(num_heads - whole))]
        return mx.array([2 ** (-8 * rank / whole) for rank in ranks], dtype).reshape(-1, 1, 1)

    @staticmethod
    def create_alibi_matrix(
        q_sequence_length: int,
        k_sequence_length: int,
        num_heads: int,
        offset: int = 0,
        dtype: mx.Dtype = mx.float32,
    ) -> mx.array:
        """The penalties for query positions from `offset` up to `q_sequence_length`."""
        gaps = mx.arange(offset, q_sequence_length)[:, None] - mx.arange(k_sequence_length)
        # A half type holds a penalty at distances that it cannot hold themselves.
        slopes = ALiBi.create_alibi_slope(num_heads, mx.result_type(dtype, mx.float32))
        return mx.expand_dims(-mx.abs(gaps) * slopes, 0).astype(dtype)

    def __call__(
        self, attention_scores: mx.array, offset: int = 0, mask: mx.array | None = None
    ) -> mx.array:
        queries, keys = attention_scores.shape[-2:]
        penalties = self.create_alibi_matrix(
            offset + queries, keys, attention_scores.shape[1], offset, attention_scores.dtype
        )
        return attention_scores + (penalties if mask is None else penalties + mask)

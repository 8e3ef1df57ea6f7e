"""The encoder-decoder transformer and its parts. Inputs are (batch, length, dims)."""

from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen.nn.layers.activations import relu
from brazen.nn.layers.base import Module
from brazen.nn.layers.dropout import Dropout
from brazen.nn.layers.linear import Linear
from brazen.nn.layers.normalization import LayerNorm
from brazen.nn.utils import checkpoint

# Added to the scores if it is a float array; True keeps a score if boolean; or "causal".
Mask = Any
Activation = Callable[[Any], Any]


class MultiHeadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` heads, and projects the result."""

    def __init__(
        self,
        dims: int,
        num_heads: int,
        query_input_dims: int | None = None,
        key_input_dims: int | None = None,
        value_input_dims: int | None = None,
        value_dims: int | None = None,
        value_output_dims: int | None = None,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if num_heads < 1 or dims % num_heads:
            raise ValueError(
                f"[MultiHeadAttention] Cannot split {dims} dims into {num_heads} heads."
            )
        key_input_dims = key_input_dims or dims
        value_dims = value_dims or dims
        self.num_heads = num_heads
        self.query_proj = Linear(query_input_dims or dims, dims, bias)
        self.key_proj = Linear(key_input_dims, dims, bias)
        self.value_proj = Linear(value_input_dims or key_input_dims, value_dims, bias)
        self.out_proj = Linear(value_dims, value_output_dims or dims, bias)

    def __call__(
        self, queries: mx.array, keys: mx.array, values: mx.array, mask: Mask = None
    ) -> mx.array:
        q, k, v = (
            mx.unflatten(x, -1, (self.num_heads, -1)).transpose(0, 2, 1, 3)
            for x in (self.query_proj(queries), self.key_proj(keys), self.value_proj(values))
        )
        heads = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=mask)
        return self.out_proj(heads.transpose(0, 2, 1, 3).flatten(-2, -1))

    @staticmethod
    def create_additive_causal_mask(N: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """An (N, N) mask that is zero up to the diagonal and the dtype's lowest value above it."""
        positions = mx.arange(N)
        return (positions[:, None] < positions).astype(dtype) * mx.finfo(dtype).min


class _Block(Module):
    """A run of residual steps, each with its own norm and dropout, that ends in an MLP."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        steps = range(1, len(self._attentions) + 2)
        for name in self._attentions:
            self[name] = MultiHeadAttention(dims, num_heads)
        for step in steps:
            self[f"ln{step}"] = LayerNorm(dims)
        self.linear1 = Linear(dims, mlp_dims or 4 * dims)
        self.linear2 = Linear(mlp_dims or 4 * dims, dims)
        for step in steps:
            self[f"dropout{step}"] = Dropout(dropout)
        self.activation = activation
        self.norm_first = norm_first

    def _residual(self, x: mx.array, norm: Module, branch: Activation) -> mx.array:
        return x + branch(norm(x)) if self.norm_first else norm(x + branch(x))

    def _mlp(self, x: mx.array, dropout: Module) -> mx.array:
        return self.linear2(dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block):
    """Self-attention, then an MLP. Norms come before each, or after it without `norm_first`."""

    _attentions = ("attention",)

    def __call__(self, x: mx.array, mask: Mask) -> mx.array:
        x = self._residual(x, self.ln1, lambda y: self.dropout1(self.attention(y, y, y, mask)))
        return self._residual(x, self.ln2, lambda y: self._mlp(y, self.dropout2))


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to the encoder's `memory`, then an MLP."""

    _attentions = ("self_attention", "cross_attention")

    def __call__(self, x: mx.array, memory: mx.array, x_mask: Mask, memory_mask: Mask) -> mx.array:
        def attend_self(y: mx.array) -> mx.array:
            return self.dropout1(self.self_attention(y, y, y, x_mask))

        def attend_memory(y: mx.array) -> mx.array:
            return self.dropout2(self.cross_attention(y, memory, memory, memory_mask))

        x = self._residual(x, self.ln1, attend_self)
        x = self._residual(x, self.ln2, attend_memory)
        return self._residual(x, self.ln3, lambda y: self._mlp(y, self.dropout3))


class _Stack(Module):
    _layer_type: type[_Block]

    def __init__(
        self,
        num_layers: int,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self.layers = [
            self._layer_type(dims, num_heads, mlp_dims, dropout, activation, norm_first)
            for _ in range(num_layers)
        ]
        self.ln = LayerNorm(dims)
        self.checkpoint = checkpoint

    def _run(self, x: mx.array, *context: Any) -> mx.array:
        for layer in self.layers:
            x = (checkpoint(layer) if self.checkpoint else layer)(x, *context)
        return self.ln(x)


class TransformerEncoder(_Stack):
    """Encoder layers and a last norm. `checkpoint` recomputes each layer for its gradient."""

    _layer_type = TransformerEncoderLayer

    def __call__(self, x: mx.array, mask: Mask) -> mx.array:
        return self._run(x, mask)


class TransformerDecoder(_Stack):
    """Decoder layers and a last norm. `checkpoint` recomputes each layer for its gradient."""

    _layer_type = TransformerDecoderLayer

    def __call__(self, x: mx.array, memory: mx.array, x_mask: Mask, memory_mask: Mask) -> mx.array:
        return self._run(x, memory, x_mask, memory_mask)


class Transformer(Module):
    """An encoder of `src` and a decoder of `tgt` that attends to it. Either may be your own."""

    def __init__(
        self,
        dims: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        custom_encoder: Callable | None = None,
        custom_decoder: Callable | None = None,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        settings = (dims, num_heads, mlp_dims, dropout, activation, norm_first, checkpoint)
        if custom_encoder is None:
            custom_encoder = TransformerEncoder(num_encoder_layers, *settings)
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(num_decoder_layers, *settings)
        self.encoder = custom_encoder
        self.decoder = custom_decoder

    def __call__(
        self, src: mx.array, tgt: mx.array, src_mask: Mask, tgt_mask: Mask, memory_mask: Mask
    ) -> mx.array:
        return self.decoder(tgt, self.encoder(src, src_mask), tgt_mask, memory_mask)

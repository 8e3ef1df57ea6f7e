"""The lookup table from ids to vectors."""

import math

import brazen.core as mx
from brazen.nn.layers.base import Module
from brazen.nn.layers.quantized import QuantizedEmbedding


class Embedding(Module):
    """Maps each integer id to its row of a (num_embeddings, dims) weight."""

    def __init__(self, num_embeddings: int, dims: int) -> None:
        super().__init__()
        self.weight = mx.random.normal(shape=(num_embeddings, dims), scale=math.sqrt(1 / dims))

    def _extra_repr(self) -> str:
        num_embeddings, dims = self.weight.shape
        return f"{num_embeddings}, {dims}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.embedding(mx.asarray(x), self["weight"])

    def as_linear(self, x: mx.array) -> mx.array:
        """Score `x` against every row, for a model whose output layer shares this weight."""
        return x @ self["weight"].T

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> QuantizedEmbedding:
        """A quantized copy of the layer."""
        if quantize_input:
            raise ValueError("[Embedding] quantize_input does not apply to an input of ids.")
        return QuantizedEmbedding.from_embedding(self, group_size, bits, mode)

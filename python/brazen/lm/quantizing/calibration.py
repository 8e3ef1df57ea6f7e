"""An importance matrix: how large each input of each layer is, while a model reads a text."""

from typing import Any

from mlx_lm.models.switch_layers import QuantizedSwitchLinear, SwitchLinear

import brazen.core as mx
from brazen import nn
from brazen.lm.models import leave_float16
from brazen.lm.progress import Progress

WINDOW = 512
# Each column counts as if it had also seen this many tokens of the layer's usual size. So an expert
# that the text seldom chose is encoded much as it would be without the text.
PRIOR_TOKENS = 4
LAYERS = (nn.Linear, nn.QuantizedLinear, SwitchLinear, QuantizedSwitchLinear)


class _Squares:
    """The sum of the squares of each input of one layer, for each of its experts if it has any."""

    def __init__(self, layer: Any) -> None:
        self.sums, self.tokens = mx.zeros((*layer.weight.shape[:-2], 1, 1)), 0
        add, base = self.add, type(layer)

        def call(layer: Any, x: mx.array, *indices: mx.array, **options: Any) -> mx.array:
            add(x, *indices)
            return base.__call__(layer, x, *indices, **options)

        layer.__class__ = type(base.__name__, (base,), {"__call__": call})

    def add(self, x: mx.array, indices: mx.array | None = None) -> None:
        squares, width = mx.square(x.astype(mx.float32)), x.shape[-1]
        if indices is None:
            squares = squares.reshape(-1, width)
            self.sums += squares.sum(0)
        else:
            squares, indices = mx.broadcast_arrays(squares, indices[..., None, None])
            squares, chosen = squares.reshape(-1, 1, width), indices[..., 0, 0].flatten()
            self.sums = mx.broadcast_to(self.sums, (len(self.sums), 1, width))
            self.sums = self.sums.at[chosen].add(squares)
        self.tokens += len(squares)

    def importance(self) -> mx.array:
        return self.sums + PRIOR_TOKENS * self.sums.sum() / (self.tokens * self.sums.shape[-1])


def windows_of(text: str, tokenizer: Any, context: int) -> list[list[int]]:
    """The text's tokens in runs, each of which starts as the tokenizer starts a text."""
    tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    if len(tokens) < WINDOW:
        raise ValueError(
            f"The calibration text has {len(tokens)} tokens, and needs at least {WINDOW}."
        )
    start = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
    length = max(1, min(WINDOW, context) - len(start))
    return [start + tokens[first : first + length] for first in range(0, len(tokens), length)]


def importance_matrix(
    model: Any, windows: list[list[int]], progress: Progress
) -> dict[str, mx.array]:
    """`quantize`'s importance for each linear layer that the windows reach, by the layer's path.

    This uses the model up.
    """
    leave_float16(model)
    layers = {p: _Squares(layer) for p, layer in model.named_modules() if isinstance(layer, LAYERS)}
    for window in progress(windows, "Calibrating"):
        model(mx.array([window]))  # The logits are never computed.
        mx.eval([layer.sums for layer in layers.values()])
    model.apply(lambda _: mx.array([]))
    matrix = {path: layer.importance() for path, layer in layers.items() if layer.tokens}
    for path, importance in matrix.items():
        if not mx.isfinite(importance).all():
            raise ValueError(f"On the calibration text, the input of '{path}' is not finite.")
    return matrix

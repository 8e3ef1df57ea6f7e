"""Recurrent layers. Inputs are (N, L, D) or (L, D), and every step's state is returned."""

from collections.abc import Callable

import brazen.core as mx
from brazen.nn.layers._common import affine, fan_in_uniform
from brazen.nn.layers.activations import tanh
from brazen.nn.layers.base import Module


def _time_steps(x: mx.array, weight: mx.array, bias: mx.array | None) -> list[mx.array]:
    """The input's share of each step, from one product over the whole sequence."""
    projected = affine(x, weight, bias)
    # One split has one gradient; slices would each scatter into a whole sequence of zeros.
    return [step.squeeze(-2) for step in mx.split(projected, projected.shape[-2], axis=-2)]


class RNN(Module):
    """An Elman network: h = nonlinearity(Wxh x + Whh h + bias), with tanh by default."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Callable[[mx.array], mx.array] | None = None,
    ) -> None:
        super().__init__()
        self.nonlinearity = tanh if nonlinearity is None else nonlinearity
        if not callable(self.nonlinearity):
            raise ValueError(f"[RNN] nonlinearity must be callable, but is {nonlinearity!r}.")
        self.hidden_size = hidden_size
        self.Wxh = fan_in_uniform(hidden_size, hidden_size, input_size)
        self.Whh = fan_in_uniform(hidden_size, hidden_size, hidden_size)
        self.bias = fan_in_uniform(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return (
            f"input_dims={self.Wxh.shape[1]}, hidden_size={self.hidden_size}, "
            f"nonlinearity={self.nonlinearity}, bias={self.bias is not None}"
        )

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        history = []
        for step in _time_steps(x, self.Wxh, self.bias):
            hidden = self.nonlinearity(step if hidden is None else step + hidden @ self.Whh.T)
            history.append(hidden)
        return mx.stack(history, axis=-2)


class GRU(Module):
    """A gated recurrent unit. Weight rows are the reset gate, update gate and candidate."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = fan_in_uniform(hidden_size, 3 * hidden_size, input_size)
        self.Wh = fan_in_uniform(hidden_size, 3 * hidden_size, hidden_size)
        self.b = fan_in_uniform(hidden_size, 3 * hidden_size) if bias else None
        self.bhn = fan_in_uniform(hidden_size, hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return (
            f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}, "
            f"bias={self.b is not None}"
        )

    def __call__(self, x: mx.array, hidden: mx.array | None = None) -> mx.array:
        history = []
        for step in _time_steps(x, self.Wx, self.b):
            if hidden is None:
                hidden = mx.zeros((self.hidden_size,), step.dtype)
            x_reset, x_update, x_candidate = mx.split(step, 3, axis=-1)
            h_reset, h_update, h_candidate = mx.split(hidden @ self.Wh.T, 3, axis=-1)
            if self.bhn is not None:
                h_candidate = h_candidate + self.bhn
            reset = mx.sigmoid(x_reset + h_reset)
            candidate = mx.tanh(x_candidate + mx.multiply_no_nan(reset, h_candidate))
            update = mx.sigmoid(x_update + h_update)
            hidden = (1 - update) * candidate + update * hidden
            history.append(hidden)
        return mx.stack(history, axis=-2)


class LSTM(Module):
    """Long short-term memory. Weight rows are the input, forget, candidate and output parts.

    Returns the hidden states and the cell states.
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.Wx = fan_in_uniform(hidden_size, 4 * hidden_size, input_size)
        self.Wh = fan_in_uniform(hidden_size, 4 * hidden_size, hidden_size)
        self.bias = fan_in_uniform(hidden_size, 4 * hidden_size) if bias else None

    def _extra_repr(self) -> str:
        return (
            f"input_dims={self.Wx.shape[1]}, hidden_size={self.hidden_size}, "
            f"bias={self.bias is not None}"
        )

    def __call__(
        self, x: mx.array, hidden: mx.array | None = None, cell: mx.array | None = None
    ) -> tuple[mx.array, mx.array]:
        hiddens, cells = [], []
        for step in _time_steps(x, self.Wx, self.bias):
            gates = step if hidden is None else step + hidden @ self.Wh.T
            admit, forget, candidate, output = mx.split(gates, 4, axis=-1)
            written = mx.sigmoid(admit) * mx.tanh(candidate)
            cell = (
                written if cell is None else written + mx.multiply_no_nan(mx.sigmoid(forget), cell)
            )
            hidden = mx.sigmoid(output) * mx.tanh(cell)
            hiddens.append(hidden)
            cells.append(cell)
        return mx.stack(hiddens, axis=-2), mx.stack(cells, axis=-2)

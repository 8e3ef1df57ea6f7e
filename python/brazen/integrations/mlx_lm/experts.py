"""mlx-lm's layers of experts, on tokens in their own order.

`gather_mm` and `gather_qmm` group their rows by expert themselves, so sorting them first only
copies each token once for each of its experts, and the results once more.
"""

from collections.abc import Callable

import brazen.core as mx
from brazen import nn


def apply_experts(
    original: Callable[..., mx.array], self: nn.Module, x: mx.array, indices: mx.array
) -> mx.array:
    """`SwitchGLU` or `SwitchMLP`."""
    if x.shape[:-1] != indices.shape[:-1]:
        return original(self, x, indices)
    rows, chosen = mx.expand_dims(x, (-3, -2)), mx.stop_gradient(indices)
    is_gated = "gate_proj" in self
    inner = (self.up_proj, self.gate_proj) if is_gated else (self.fc1,)
    hidden = self.activation(*(layer(rows, chosen) for layer in inner))
    return mx.squeeze((self.down_proj if is_gated else self.fc2)(hidden, chosen), -2)

"""mlx-lm's layers of experts: on tokens in their own order, and from transformers' weights.

`gather_mm` and `gather_qmm` group their rows by expert themselves, so sorting them first only
copies each token once for each of its experts, and the results once more.
"""

from collections.abc import Callable
from typing import Any

import brazen.core as mx
from brazen import nn

Weights = dict[str, mx.array]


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


def qwen3_5_weights(original: Callable[..., Weights], self: Any, weights: Weights) -> Weights:
    """transformers saves a matrix for each expert, where Qwen's own files have them stacked."""
    weights = original(self, weights)
    for first in [name for name in weights if ".mlp.experts.0." in name]:
        layer, part = first.split(".experts.0.")
        names = [f"{layer}.experts.{n}.{part}" for n in range(self.language_model.args.num_experts)]
        if missing := [name for name in names if name not in weights]:
            raise ValueError(f"The weights have {first}, but not {missing[0]}.")
        weights[f"{layer}.switch_mlp.{part}"] = mx.stack([weights.pop(name) for name in names])
    return weights


def gpt_oss_weights(original: Callable[..., Weights], self: Any, weights: Weights) -> Weights:
    """Experts that are not in MXFP4, as after fine-tuning, are saved with their inputs first."""
    weights = dict(weights)
    for name in [n for n in weights if n.endswith((".experts.gate_up_proj", ".experts.down_proj"))]:
        weights[f"{name}.weight"] = mx.contiguous(weights.pop(name).swapaxes(-1, -2))
    return original(self, weights)


def mix_experts(experts: nn.Module, x: mx.array, chosen: mx.array, shares: mx.array) -> mx.array:
    """The sum of the chosen experts' outputs, each times its share."""
    outputs = experts(x, chosen)
    return (outputs * shares[..., None]).sum(-2).astype(outputs.dtype)


def jamba_experts(_original: Callable[..., mx.array], block: Any, x: mx.array) -> mx.array:
    """Jamba's softmax is over all the experts, so the chosen ones' shares sum to less than one."""
    probabilities = mx.softmax(block.router(x).astype(mx.float32), axis=-1)
    count = block.num_experts_per_tok
    chosen = mx.argpartition(-mx.stop_gradient(probabilities), count - 1, axis=-1)[..., :count]
    return mix_experts(block.switch_mlp, x, chosen, mx.take_along_axis(probabilities, chosen, -1))

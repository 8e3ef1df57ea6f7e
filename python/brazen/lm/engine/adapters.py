"""Adapted forms of a model, which share its weights."""

from collections.abc import Mapping
from typing import Any

import brazen.core as mx
from brazen import nn
from brazen.lm.adapters import apply_adapter, find_adapter, sharing_weights
from brazen.lm.hub import Source
from brazen.utils import tree_flatten, tree_unflatten

# Every token of a mixed step is multiplied by all the adapters, so their ranks must stay a small
# share of a layer's width.
MOST_MIXED_RANK = 256


class MixedLoRA(nn.Module):
    """A linear layer with several adapters side by side, of which each token keeps its own."""

    def __init__(self, linear: nn.Module, adapted: dict[int, Any], step: dict[str, Any]) -> None:
        super().__init__()
        self.linear = linear
        self.lora_a = mx.concatenate([each.lora_a for each in adapted.values()], axis=1)
        self.lora_b = mx.concatenate([each.scale * each.lora_b for each in adapted.values()])
        self.owners = mx.array([index for index, each in adapted.items() for _ in each.lora_b])
        self._adapters = lambda: step["adapters"]

    def __call__(self, x: mx.array) -> mx.array:
        is_own = self._adapters().reshape(*x.shape[:-1], 1) == self.owners
        return self.linear(x) + (mx.where(is_own, x @ self.lora_a, 0) @ self.lora_b).astype(x.dtype)


def _linear_adapters(model: Any, adapted: Any) -> dict[str, Any] | None:
    """The layers that an adapter has changed, if all are plain LoRA on linear layers."""
    from mlx_lm.tuner.lora import LoRALinear  # It would slow every other start.

    plain = {path for path, each in model.named_modules() if "weight" in each}
    layers = {
        p: each for p, each in adapted.named_modules() if type(each) is LoRALinear and p in plain
    }
    own = {id(array) for _, array in tree_flatten(model.parameters())}
    own |= {id(each[name]) for each in layers.values() for name in ("lora_a", "lora_b")}
    return layers if all(id(a) in own for _, a in tree_flatten(adapted.parameters())) else None


class Adapted:
    """A model and its adapted forms. Those that can share a step with it come first."""

    def __init__(self, model: Any, sources: Mapping[str, Source]) -> None:
        forms, mixed, rank = {}, {}, 0
        for name, source in sources.items():
            forms[name] = apply_adapter(sharing_weights(model), find_adapter(source))
            if layers := _linear_adapters(model, forms[name]):
                rank += max(len(each.lora_b) for each in layers.values())
                if rank <= MOST_MIXED_RANK:
                    mixed[name] = layers
        self.names = (*mixed, *(name for name in forms if name not in mixed))
        self.mixed_count = len(mixed)
        #: By the core's number of an adapter, in which -1 stands for a mixed step.
        self.models = [model, *(forms[name] for name in self.names)]
        self._step: dict[str, Any] = {}
        if mixed:
            self.models.append(self._mix(model, list(mixed.values())))
        for each in self.models:
            mx.eval(each.eval().parameters())

    def _mix(self, model: Any, adapters: list[dict[str, Any]]) -> Any:
        mixed = sharing_weights(model)
        layers = []
        for path, linear in mixed.named_modules():
            if adapted := {n: each[path] for n, each in enumerate(adapters, 1) if path in each}:
                layers.append((path, MixedLoRA(linear, adapted, self._step)))
        mixed.update_modules(tree_unflatten(layers))
        return mixed

    def for_step(self, step: Any) -> Any:
        self._step["adapters"] = step.adapters
        return self.models[step.adapter if self.names else 0]

"""Leave a mixture's experts in host memory, where the CPU runs them, if the GPU is too small."""

import functools
import logging
from collections.abc import Iterable
from typing import Any

from mlx_lm.models.switch_layers import SwitchGLU, SwitchMLP

import brazen.core as mx
from brazen import nn
from brazen.utils import tree_flatten, tree_unflatten

# Shares of the GPU's room. Experts on the CPU are so much slower that a model may take nearly all
# of it to stay whole. One that cannot leaves more for the KV cache and the activations.
WHOLE_SHARE, DIVIDED_SHARE = 0.9, 0.75


def gpu_room(gpu_memory: int | None) -> int:
    """The bytes that further arrays may take on the GPU, if all together may take `gpu_memory`."""
    free = int(mx.device_info()["free_memory"]) + mx.get_cache_memory()
    return free if gpu_memory is None else min(free, gpu_memory - mx.get_active_memory())


def _bytes(module: nn.Module) -> int:
    return sum({id(a): a.nbytes for _, a in tree_flatten(module.parameters())}.values())


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def choose_experts(model: nn.Module, gpu_memory: int | None) -> list[str]:
    """The paths of the layers of experts that the GPU has no room for. It logs the choice."""
    if mx.default_device() != mx.gpu:
        return []
    room, on_gpu = gpu_room(gpu_memory), _bytes(model)
    if on_gpu <= WHOLE_SHARE * room:
        return []
    total = on_gpu
    layers = {
        path: _bytes(module)
        for path, module in model.named_modules()
        if isinstance(module, SwitchGLU | SwitchMLP)
    }
    chosen = []
    for path, size in layers.items():
        if on_gpu > DIVIDED_SHARE * room:
            chosen.append(path)
            on_gpu -= size
    if on_gpu >= room:
        raise MemoryError(
            f"The model's weights{', apart from its experts,' if layers else ''} take "
            f"{_size(on_gpu)}, and the GPU has room for {_size(max(room, 0))}"
            f"{'' if gpu_memory is None else ' under --gpu-memory'}. Use a model with fewer bits, "
            "or run it on the CPU with BRAZEN_DEVICE=cpu."
        )
    if chosen:
        logging.getLogger("brazen").warning(
            f"The model takes {_size(total)}, and the GPU has room for {_size(room)}. So the "
            f"experts of {len(chosen)} of its {len(layers)} layers ({_size(total - on_gpu)}) stay "
            "in host memory and run on the CPU."
        )
    return chosen


class OnCPU(nn.Module):
    """Comes before a layer's own class. A wrapper would change the paths that adapters go by."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with mx.stream(mx.cpu):
            return super().__call__(*args, **kwargs)


@functools.cache
def _on_cpu(kind: type) -> type:
    return type(f"{kind.__name__}OnCPU", (OnCPU, kind), {})


def take_experts(model: nn.Module, on_cpu: nn.Module, paths: Iterable[str]) -> None:
    """Give `model` these layers of `on_cpu`, the same model as it loads for the CPU."""
    modules = dict(on_cpu.named_modules())
    for path in paths:
        modules[path].__class__ = _on_cpu(type(modules[path]))
        model.update_modules(tree_unflatten([(path, modules[path])]))

"""FP8 activations: in a large step, the blocks' quantized linear layers multiply E4M3 copies.

The product itself is not scaled. Its scales are elementwise ops, which fuse with those that follow.
"""

import functools
import itertools
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mlx_lm.models.cache import make_prompt_cache

import brazen.core as mx
from brazen.nn.layers._packing import PackedLayer

Project = Callable[[mx.array], mx.array]

# With fewer, the time goes in reading weights, and the copies are larger than the packed ones.
FEWEST_ROWS = 96
ALIGNMENT = 16
IN_A_BLOCK = re.compile(r"\.\d+\.")
# Rounding a router's scores would change which experts run.
ROUTER = re.compile(r"\.(gate|router)(\.|$)")


def has_tensor_cores() -> bool:
    device = mx.device_info()
    return [device.get(f"compute_capability_{part}", 0) for part in ("major", "minor")] >= [8, 9]


def require_tensor_cores() -> None:
    if not has_tensor_cores():
        raise ValueError(
            "FP8 activations need FP8 tensor cores, which NVIDIA's GPUs have from compute "
            f"capability 8.9. This device ({mx.device_info()['device_name']}) has none."
        )


class Siblings:
    """Layers that read the same input, as one matrix. They are called one by one."""

    def __init__(self, projections: Sequence[Project], width: int, dtype: mx.Dtype) -> None:
        self._projections = projections
        # The product with the identity gives the weights, however a layer stores them.
        identity = mx.eye(width, dtype=dtype)
        codes, scales = zip(
            *(mx.fast.quantize_fp8(p(identity).T) for p in projections), strict=True
        )
        self._codes, self._scales = mx.concatenate(codes), mx.concatenate(scales).squeeze(1)
        self._cuts = list(itertools.accumulate(map(len, codes[:-1])))
        self._own_scales = mx.split(self._scales, self._cuts)
        mx.eval(self._codes, self._scales, self._own_scales)
        #: By layer, an input and the result for it that the layer has yet to ask for.
        self._ready: dict[int, tuple[mx.array, mx.array]] = {}

    def project(self, index: int, x: mx.array) -> mx.array:
        if x.size < FEWEST_ROWS * x.shape[-1]:
            return self._projections[index](x)
        if index not in self._ready or self._ready[index][0] is not x:
            self._ready = {at: (x, y) for at, y in enumerate(self._products(x))}
        return self._ready.pop(index)[1].astype(x.dtype)

    def _products(self, x: mx.array) -> list[mx.array]:
        codes, scales = mx.fast.quantize_fp8(x)
        dtype = mx.float32 if x.dtype == mx.float32 else mx.bfloat16
        sums = mx.fast.fp8_matmul(codes, self._codes, dtype)
        if len(self._projections) > 2:  # Attention's inputs, which no elementwise op reads.
            return mx.split((sums * self._scales * scales).astype(x.dtype), self._cuts, -1)
        parts = mx.split(sums, self._cuts, -1) if self._cuts else [sums]
        return [part * own * scales for part, own in zip(parts, self._own_scales, strict=True)]


def _packed_layers(model: Any) -> Iterable[tuple[str, Any]]:
    return ((path, each) for path, each in model.named_modules() if isinstance(each, PackedLayer))


def _inputs(model: Any) -> list[tuple[Any, mx.array]]:
    """Each layer that is to have a copy, with what it is first given in a call of the model."""
    seen: dict[int, tuple[Any, mx.array]] = {}

    def watch(layer: Any, x: mx.array) -> mx.array:
        if x.shape[-1] % ALIGNMENT == 0 and len(layer.weight) % ALIGNMENT == 0:
            seen.setdefault(id(layer), (layer, x))
        return type(layer)._project(layer, x)

    chosen = [
        layer
        for path, layer in _packed_layers(model)
        if IN_A_BLOCK.search(f".{path}") and not ROUTER.search(path)
    ]
    for layer in chosen:
        layer._project = functools.partial(watch, layer)
    model(mx.zeros((1, 2), mx.int32), cache=make_prompt_cache(model))
    for layer in chosen:
        vars(layer).pop("_project", None)
    return list(seen.values())


def use_fp8(model: Any, *forms: Any) -> None:
    """Changes `model`, and the `forms` that share its weights, in place."""
    by_input = defaultdict(list)
    for layer, x in (inputs := _inputs(model)):
        by_input[id(x)].append((layer, x))
    if not inputs:
        raise ValueError(
            "FP8 activations need a model whose linear layers are quantized, as by --bits 8."
        )
    places = {}
    for members in by_input.values():
        x = members[0][1]
        # A cycle would keep the copies until the next collection.
        own = [functools.partial(type(each)._project, weakref.proxy(each)) for each, _ in members]
        siblings = Siblings(own, x.shape[-1], x.dtype)
        for index, (layer, _) in enumerate(members):
            places[id(layer.weight)] = functools.partial(siblings.project, index)
    for each in (model, *forms):
        for _, layer in _packed_layers(each):
            if id(layer.weight) in places:
                layer._project = places[id(layer.weight)]

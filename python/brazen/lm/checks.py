"""Checks that a converted model, read back from its files, is the model that it was made from."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import brazen.core as mx
from brazen import nn
from brazen.lm.progress import Progress, quietly
from brazen.lm.settings import rope_layers
from brazen.utils import tree_flatten

# Bounds the memory for decoding a quantized tensor.
MOST_PACKED_BYTES = 1 << 24
# Every type holds magnitudes up to this. Past its range, a quantized type saturates.
ALWAYS_IN_RANGE = 2000
# Rounding alone leaves more than this of a tensor's largest value: mxfp4 may round 8 to 6.
LEAST_KEPT = 0.7


def dequantized(layer: Any, rows: slice = slice(None)) -> mx.array:
    """Rows of a quantized layer's weight, in float32."""
    if hasattr(layer, "dequantized"):
        return layer.dequantized(rows)
    scales, biases = layer.scales[rows], layer.get("biases")
    if biases is not None:
        scales, biases = scales.astype(mx.float32), biases[rows].astype(mx.float32)
    settings = {"group_size": layer.group_size, "bits": layer.bits, "mode": layer.mode}
    return mx.dequantize(layer.weight[rows], scales, biases, dtype=mx.float32, **settings)


def _decoded_pieces(layer: Any) -> Iterator[mx.array]:
    height = layer.weight.shape[0]
    step = max(1, height * MOST_PACKED_BYTES // layer.weight.nbytes)
    return (dequantized(layer, slice(row, row + step)) for row in range(0, height, step))


def _peak(values: mx.array) -> float:
    return mx.maximum(values.max(), -values.min()).item() if values.size else 0.0


def take_peaks(model: nn.Module, progress: Progress = quietly, title: str = "") -> dict[str, float]:
    """The largest magnitude in each float or quantized tensor of `model`, or NaN if it has one.

    This empties the model, so that a lazily loaded one is never in memory whole.
    """
    tensors = dict(tree_flatten(model.parameters()))
    for path, layer in model.named_modules():
        if "scales" in layer and hasattr(layer, "mode"):
            tensors[f"{path}.weight"] = copy.copy(layer)
            del tensors[f"{path}.scales"]
            tensors.pop(f"{path}.biases", None)
    model.apply(lambda _: mx.array([]))
    peaks = {}
    for name in progress(list(tensors), title):
        if isinstance(tensor := tensors.pop(name), nn.Module):
            peaks[name] = float(np.max([*map(_peak, _decoded_pieces(tensor))]))
        elif mx.issubdtype(tensor.dtype, mx.floating):
            peaks[name] = _peak(tensor)
    return peaks


def require_finite(peaks: dict[str, float], name_of: Callable[[str], str] = str) -> None:
    """Raise ValueError for the first tensor whose peak is not finite."""
    for name, peak in peaks.items():
        if not math.isfinite(peak):
            raise ValueError(f"The tensor '{name_of(name)}' holds NaN or infinity.")


def require_same_peaks(
    source: dict[str, float], written: dict[str, float], name_of: Callable[[str], str] = str
) -> None:
    """Raise ValueError for a tensor that was left out, or that overflowed its new type."""
    for name, peak in source.items():
        if name not in written and peak > 0:
            raise ValueError(f"The tensor '{name_of(name)}' has no place in the converted model.")
        kept = written.get(name, 0)
        if not math.isfinite(kept) or (peak > ALWAYS_IN_RANGE and kept < LEAST_KEPT * peak):
            raise ValueError(
                f"The tensor '{name_of(name)}' has a value of magnitude {peak:.6g}, which is too "
                "large for its new type. bfloat16 and float32 would hold it."
            )


def require_same_settings(source: dict[str, Any], written: dict[str, Any]) -> None:
    """Raise ValueError for the first of `source`'s settings that `written` has otherwise."""
    for key, value in source.items():
        other = written.get(key)
        # GGUF stores numbers in float32.
        is_close = isinstance(other, float) and math.isclose(value, other, rel_tol=1e-6)
        if not (is_close or value == other):
            raise ValueError(
                f"The setting {key} = {value!r:.100} would become {other!r:.100} in the "
                "converted model."
            )


def require_same_rope(source: nn.Module, written: nn.Module, head_size: int) -> None:
    """Raise ValueError unless both models turn a vector alike, however they spell and pair it."""
    ones = mx.ones((1, 1, 1, head_size))
    for position in (1, 100, 10000):
        ours, theirs = (
            np.sort(np.array(owner[name](ones, offset=position)))
            for owner, name in (rope_layers(source)[0], rope_layers(written)[0])
        )
        # A float32 angle errs by a few times position * 2^-24.
        if not np.allclose(ours, theirs, rtol=0, atol=1e-5 + position * 2.0**-20):
            raise ValueError("The settings of RoPE would change in the converted model.")

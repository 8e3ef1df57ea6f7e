"""Find a model by name or path, and load it, with errors that say what to do."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen.lm import hub, offloading
from brazen.lm.adapters import apply_adapter, find_adapter
from brazen.lm.checks import require_finite
from brazen.lm.from_gguf import GGUFModel
from brazen.lm.models import load_model
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.utils import tree_flatten


def _model_folder(folder: Path, source: hub.Source) -> Path:
    if not (folder / hub.MODEL.settings).is_file():
        is_adapter = (folder / hub.ADAPTER.settings).is_file()
        advice = (
            "It is an adapter. Give it as one, beside its model."
            if is_adapter
            else "For a GGUF model, give the path of the .gguf file itself."
        )
        raise FileNotFoundError(
            f"'{source}' is not a model folder, since it has no config.json. {advice}"
        )
    return folder


def find_folder(source: hub.Source) -> Path:
    """The model folder at the path `source`, or else a download of the model of that name."""
    return _model_folder(hub.find(source, hub.MODEL), source)


def _lazy_model(
    path: Path, source: hub.Source, bits: int | None, dtype: str | None
) -> tuple[Any, Callable[[], Any], dict[str, mx.array]]:
    """The model, a reader of its tokenizer, and the maxima of any weights that it quantizes."""
    if path.is_file():  # Whatever its suffix: caches name GGUF files by hash.
        with mx.mapped_files():
            file = GGUFModel(path, dtype)
        model, config, read_tokenizer = file.build(), file.config, file.load_tokenizer
        file.weights.clear()  # So that each is freed once it is quantized.
    else:
        folder = _model_folder(path, source)
        with mx.mapped_files():
            model, config = load_model(folder, lazy=True)
        read_tokenizer = functools.partial(load_tokenizer, folder, config.get("eos_token_id"))
        if dtype is not None:
            model.set_dtype(getattr(mx, dtype))
    maxima = {}
    if bits is not None:
        if config.get("quantization"):
            raise ValueError(f"'{source}' is quantized already, so leave out --bits.")
        # Named here, and not as logits that are not finite.
        maxima = {name: array.max() for name, array in tree_flatten(model.parameters())}
        model, _ = mlx_lm_utils.quantize_model(model, config, group_size=None, bits=bits)
    return model, read_tokenizer, maxima


def load(
    source: hub.Source,
    bits: int | None = None,
    dtype: str | None = None,
    *,
    adapter: hub.Source | None = None,
    lazy: bool = False,
    gpu_memory: int | None = None,
) -> tuple[Any, Any]:
    """Load mlx-lm's model and tokenizer from a GGUF file, a folder or a Hugging Face name.

    `bits` quantizes a model that is not quantized yet. `dtype` names the activations' type.
    `adapter` is the path or name of a LoRA adapter to apply. With `lazy`, weights are read when
    they are first used, so that a rank keeps only its share of them. On the CPU, they are
    mapped from their files. Experts that the GPU has no room for run on the CPU, and
    `gpu_memory` bounds that room, in bytes.
    """
    if lazy and gpu_memory is not None:
        raise ValueError("--gpu-memory is not for a model that is lazy, or divided among ranks.")
    adapter_path = None if adapter is None else find_adapter(adapter)
    path = hub.find(source, hub.MODEL)
    model, read_tokenizer, maxima = _lazy_model(path, source, bits, dtype)
    if experts := [] if lazy else offloading.choose_experts(model, gpu_memory):
        with mx.stream(mx.cpu):  # A lazy weight belongs to the device for which it was loaded.
            on_cpu, _, cpu_maxima = _lazy_model(path, source, bits, dtype)
        offloading.take_experts(model, on_cpu, experts)
        stems = tuple(f"{layer}." for layer in experts)
        maxima |= {name: value for name, value in cpu_maxima.items() if name.startswith(stems)}
        del on_cpu, cpu_maxima
    if adapter_path:
        model = apply_adapter(model, adapter_path)
    if lazy:
        return model, read_tokenizer()
    # A large tokenizer takes as long as the weights do, on one thread.
    mx.async_eval(model.parameters(), maxima)
    tokenizer = read_tokenizer()
    mx.eval(model.parameters(), maxima)
    require_finite({name: value.item() for name, value in maxima.items()})
    return model, tokenizer

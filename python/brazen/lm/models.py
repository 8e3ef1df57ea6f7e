"""Build a folder's model with mlx-lm's loader, from the right files and with all its settings."""

import contextlib
import glob
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen import nn
from brazen.lm import folders
from brazen.lm.config import text_section, translate
from brazen.lm.errors import explaining
from brazen.lm.offloading import OnCPU
from brazen.lm.prequantized import loading as prequantized
from brazen.lm.settings import apply_settings, fit_attention_biases
from brazen.utils import tree_flatten

OUTPUT, EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
# Their residual is known to pass float16's range, and mlx-lm clips it there without a word.
TOO_LARGE_FOR_FLOAT16 = ("gemma3", "gemma3_text")


def has_float16(model: Any) -> bool:
    """Whether `model` is a module with a float16 parameter."""
    parameters = tree_flatten(model.parameters()) if isinstance(model, nn.Module) else []
    return any(array.dtype == mx.float16 for _, array in parameters)


def leave_float16(model: nn.Module) -> None:
    """Convert the model's float16 parameters to bfloat16."""
    for part in [*(each for each in model.modules() if isinstance(each, OnCPU)), model]:
        with mx.stream(mx.cpu) if isinstance(part, OnCPU) else contextlib.nullcontext():
            part.set_dtype(mx.bfloat16, lambda dtype: dtype == mx.float16)


def widen(*models: Any) -> bool:
    """Move those of `models` that are float16 to bfloat16, and say whether any was."""
    narrow = [model for model in models if has_float16(model)]
    for model in narrow:
        leave_float16(model)
    if narrow:
        logging.getLogger("brazen").warning(
            "The logits are not finite in float16, so the model runs in bfloat16 from now on."
        )
    return bool(narrow)


def _has_own_output(config: dict[str, Any], weights: dict[str, mx.array]) -> bool:
    """As in transformers, an output matrix unlike the embedding is used, even if called tied."""
    if any(f"lm_head.{key}" in weights for key in prequantized.SIGNS_OF_QUANTIZATION):
        return True
    if config.get("tie_word_embeddings") is False or not weights.keys() >= {OUTPUT, EMBEDDING}:
        return False
    output, embedding = weights[OUTPUT], weights[EMBEDDING]
    return output.shape == embedding.shape and not mx.array_equal(output, embedding)


def _showing_only(files: list[Path], folder: Path) -> contextlib.AbstractContextManager[Path]:
    """`folder`, or a likeness of it, in which mlx-lm's pattern for weights finds just `files`."""
    if sorted(map(Path, glob.glob(str(folder / folders.WEIGHTS_PATTERN)))) == sorted(files):
        return contextlib.nullcontext(folder)
    others = {file.name: file for file in folder.iterdir() if file.suffix != ".safetensors"}
    return folders.linked(others | {f"model-{n}.safetensors": file for n, file in enumerate(files)})


def load_model(
    model_path: Path,
    lazy: bool = False,
    strict: bool = True,
    model_config: dict[str, Any] | None = None,
    get_model_classes: Callable[..., Any] = mlx_lm_utils._get_classes,
    trust_remote_code: bool = False,
) -> tuple[nn.Module, dict[str, Any]]:
    """mlx-lm's `load_model`, for a folder as transformers would understand it."""
    folder = Path(model_path)
    stored = folders.read_config(folder)
    files = folders.weight_files(folder, may_be_partial=not strict)
    weights = folders.read_weights(files)
    with explaining(f"Cannot use {folder / 'config.json'}"):
        config = translate(stored, model_config)
        is_prequantized = prequantized.is_prequantized(config, weights)
        if is_prequantized and config.get("model_file"):
            raise ValueError("model_file is not supported with this quantization_config.")
    if _has_own_output(config, weights):
        config["tie_word_embeddings"] = False
    tensors = set(weights)

    def get_classes(config: dict[str, Any]) -> tuple[Any, Any]:
        model_class, arguments_class = get_model_classes(config=config)

        def build(arguments: Any) -> nn.Module:
            model = model_class(arguments)
            if model_class.__module__.startswith("mlx_lm."):
                apply_settings(model, config)
                if text_section(config).get("attention_bias"):
                    fit_attention_biases(model, tensors)
            return model

        return build, arguments_class

    cannot_build = f"mlx-lm cannot build the model that {folder / 'config.json'} describes"
    if is_prequantized:
        with explaining(cannot_build):
            build, arguments_class = get_classes(config)
            model = build(arguments_class.from_dict(config))
        with explaining(f"Cannot load the quantized model in {folder}"):
            prequantized.load_weights(model, config, weights, files, strict)
        del weights
    else:
        del weights
        original = inspect.unwrap(mlx_lm_utils.load_model)
        with _showing_only(files, folder) as shown, explaining(cannot_build):
            model, config = original(shown, True, strict, config, get_classes, trust_remote_code)
        prequantized.refuse_misread_bytes(model, stored, files)
    if config.get("model_type") in TOO_LARGE_FOR_FLOAT16:
        leave_float16(model)
    if not lazy:
        mx.eval(model.parameters())
    return model, config

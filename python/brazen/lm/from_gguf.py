"""Read a GGUF file as an mlx-lm model, or rewrite it as a folder. Weights stay packed."""

import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen.lm import architectures, checks
from brazen.lm.architectures import ROPE_FREQS, ROTATED_MODULES
from brazen.lm.config import translate
from brazen.lm.folders import staging
from brazen.lm.metadata import Metadata
from brazen.lm.models import load_model
from brazen.lm.rope import scaling_from_gguf
from brazen.lm.settings import fit_attention_biases
from brazen.lm.tokenizer_checks import require_same_tokenizer
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.utils import tree_flatten

FLOAT_TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
EMBEDDING = "token_embd.weight"


def _default_dtype(tensors: dict[str, mx.array], types: dict[str, str]) -> str:
    """bfloat16 cannot overflow, but it would cost a float16 file three bits of every weight."""
    matrix_types = Counter(types[n] for n, t in tensors.items() if t.ndim > 1 and n in types)
    if matrix_types.most_common(1)[0][0] != "f16":
        return "bfloat16"
    wider = [t for t in tensors.values() if t.dtype in (mx.float32, mx.bfloat16) and t.size]
    fits = mx.array([mx.abs(tensor).max() <= mx.finfo(mx.float16).max for tensor in wider])
    return "float16" if fits.all() else "bfloat16"


class GGUFModel:
    """A GGUF file in mlx-lm's terms: its `config` and its lazy `weights`."""

    def __init__(self, path: str | os.PathLike[str], dtype: str | None = None) -> None:
        if dtype not in (None, *FLOAT_TYPES.values()):
            raise ValueError(f"The dtype {dtype!r} is none of {', '.join(FLOAT_TYPES.values())}.")
        path = os.fspath(path)
        tensors, values = mx.load(path, format="gguf", return_metadata=True, packed=True)
        self.metadata = Metadata(values)
        name = self.metadata.text("general.architecture")
        self.architecture = architectures.find_architecture("gguf_name", name)
        keys = self.metadata.section(name)
        if EMBEDDING not in tensors or tensors[EMBEDDING].ndim != 2:
            raise ValueError(f"The GGUF file has no matrix '{EMBEDDING}', so it is no whole model.")

        vocabulary = tensors[EMBEDDING].shape[0]
        self.config = architectures.config_from_gguf(self.architecture, keys, tensors, vocabulary)
        divisors = None
        if self.architecture.reads_rope_freqs and ROPE_FREQS in tensors:
            divisors = np.array(tensors.pop(ROPE_FREQS).astype(mx.float32))
        self.config["rope_scaling"] = scaling_from_gguf(keys, divisors, self.config)
        self.config = translate(self.config)
        keys.refuse_unread(architectures.HARMLESS_KEYS)
        for section in architectures.UNSUPPORTED_SECTIONS:
            self.metadata.section(section).refuse_unread({})

        types = mx.gguf_tensor_types(path)
        self.config["dtype"] = dtype or _default_dtype(tensors, types)
        self._translate(tensors, types)

    def _translate(self, tensors: dict[str, mx.array], types: dict[str, str]) -> None:
        """Set `weights`, and each packed layer's entry under `quantization` in `config`."""
        dtype = getattr(mx, self.config["dtype"])
        head_size = self.config["head_dim"]
        paths = architectures.module_paths(self.config["num_hidden_layers"])
        self.weights: dict[str, mx.array] = {}
        self._gguf_names = {path: name for name, path in paths.items()}
        layers = {}
        for name, tensor in tensors.items():
            module, _, part = name.rpartition(".")
            if module not in paths:
                raise ValueError(f"The GGUF file has a tensor that we cannot place: '{name:.80}'.")
            path = paths[module]
            # A tensor of the wrong height is left for the check of shapes to report.
            has_heads = tensor.ndim > 0 and tensor.shape[0] % head_size == 0
            if self.architecture.pairs_neighbours and path.endswith(ROTATED_MODULES) and has_heads:
                tensor = architectures.reorder_rotary_rows(tensor, head_size, to_neighbours=False)
            if mx.issubdtype(tensor.dtype, mx.floating):
                tensor = tensor.astype(dtype)
            elif part == "weight" and tensor.ndim > 1 and tensor.dtype in (mx.uint8, mx.uint32):
                mode = types[name]
                layout = mx.quantization_format(mode)
                layers[path] = {key: layout[key] for key in ("group_size", "bits")} | {"mode": mode}
                if layout["raw_blocks"]:
                    blocks = tensor.shape[-1] // layout["block_bytes"]
                    self.weights[f"{path}.scales"] = mx.zeros(
                        (*tensor.shape[:-2], 0, blocks), dtype
                    )
            elif name in types:
                raise ValueError(f"The GGUF tensor '{name}' cannot have the type {types[name]}.")
            self.weights[f"{path}.{part}"] = tensor
        if layers:
            usual = Counter(layer["mode"] for layer in layers.values()).most_common(1)[0][0]
            default = next(layer for layer in layers.values() if layer["mode"] == usual)
            self.config["quantization"] = default | layers

    def gguf_name(self, name: str) -> str:
        """The file's name for a parameter of the model."""
        path, _, part = name.rpartition(".")
        return f"{self._gguf_names.get(path, path)}.{part}"

    def _fit_biases(self, model: Any) -> None:
        """Each bias is optional in a file, and a model's class has all of a kind or none."""
        dtype = getattr(mx, self.config["dtype"])
        for name, parameter in tree_flatten(model.parameters()):
            if name.endswith(".bias"):
                self.weights.setdefault(name, mx.zeros(parameter.shape, dtype))
        fit_attention_biases(model, self.weights)

    def _check_shapes(self, model: Any) -> None:
        gguf_name = self.gguf_name
        expected = dict(tree_flatten(model.parameters()))
        for name in sorted(expected.keys() | self.weights.keys(), reverse=True):
            if name not in self.weights:
                raise ValueError(f"The GGUF file lacks the tensor '{gguf_name(name)}'.")
            if name not in expected:
                raise ValueError(
                    f"The GGUF tensor '{gguf_name(name)}' has no place in a "
                    f"{self.architecture.gguf_name} model."
                )
            if self.weights[name].shape != expected[name].shape:
                raise ValueError(
                    f"The GGUF tensor '{gguf_name(name)}' has shape {self.weights[name].shape}, "
                    f"and the file's settings call for {expected[name].shape}."
                )

    def build(self) -> Any:
        """The mlx-lm model. Its weights are read when they are first evaluated."""
        # mlx-lm's loader builds the layers from a folder that holds a configuration alone.
        with tempfile.TemporaryDirectory() as folder:
            mlx_lm_utils.save_config(dict(self.config), Path(folder, "config.json"))
            model, _ = load_model(Path(folder), lazy=True, strict=False)
        self._fit_biases(model)
        self._check_shapes(model)
        model.load_weights(list(self.weights.items()))
        return model

    def take_peaks(self) -> dict[str, float]:
        """Each tensor's largest magnitude. This uses the weights up."""
        model = self.build()
        self.weights.clear()
        return checks.take_peaks(model)

    def write_settings(self, folder: Path) -> None:
        """Write all of a model folder but its weights."""
        if stops := write_tokenizer(self.metadata, folder, self.config["vocab_size"]):
            self.config["eos_token_id"] = stops
        mlx_lm_utils.save_config(dict(self.config), folder / "config.json")

    def load_tokenizer(self) -> Any:
        """mlx-lm's tokenizer."""
        with tempfile.TemporaryDirectory() as folder:
            self.write_settings(Path(folder))
            return load_tokenizer(Path(folder), self.config.get("eos_token_id"))


def load_gguf(
    path: str | os.PathLike[str], dtype: str | None = None
) -> tuple[Any, Any, dict[str, Any]]:
    """Load a GGUF file as mlx-lm's model, tokenizer and configuration. The weights are lazy.

    `dtype` names the activations' type. It is bfloat16 by default, or float16 for a float16 file.
    """
    source = GGUFModel(path, dtype)
    return source.build(), source.load_tokenizer(), source.config


def gguf_to_folder(
    path: str | os.PathLike[str], folder: str | os.PathLike[str], dtype: str | None = None
) -> None:
    """Write a GGUF file's weights, not requantized, as a new folder that mlx-lm loads."""
    folder = Path(folder).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists already. Remove it or choose another name.")
    source = GGUFModel(path, dtype)
    model, tokenizer = source.build(), source.load_tokenizer()
    peaks = GGUFModel(path, "float32").take_peaks()
    checks.require_finite(peaks, source.gguf_name)
    with staging(folder) as staged:
        staged.mkdir()
        source.write_settings(staged)
        source.weights.clear()  # So that each shard is freed once it is written.
        mlx_lm_utils.save_model(staged, model, donate_model=True)

        written, config = load_model(staged, lazy=True)
        checks.require_same_settings(source.config, config)
        require_same_tokenizer(tokenizer, load_tokenizer(staged, config.get("eos_token_id")))
        checks.require_same_peaks(peaks, checks.take_peaks(written), source.gguf_name)

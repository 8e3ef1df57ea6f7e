"""Read a GGUF file as an mlx-lm model, or rewrite it as a folder. Weights stay packed."""

import copy
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen import nn
from brazen.lm import checks
from brazen.lm.architectures import configs, layouts, table
from brazen.lm.architectures.keys import HARMLESS_KEYS, UNSUPPORTED_SECTIONS, Tensors
from brazen.lm.architectures.names import parameter_paths, within_layer
from brazen.lm.config import translate
from brazen.lm.errors import explaining
from brazen.lm.folders import staging
from brazen.lm.metadata import Metadata
from brazen.lm.models import OUTPUT, TOO_LARGE_FOR_FLOAT16, load_model
from brazen.lm.nvfp4 import apply_scales, take_scales
from brazen.lm.prequantized.layers import true_dtypes
from brazen.lm.prequantized.loading import MARK
from brazen.lm.settings import fit_attention_biases
from brazen.lm.tokenizer_checks import require_same_tokenizer
from brazen.lm.tokenizer_from_gguf import write_tokenizer
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.utils import tree_flatten

FLOAT_TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
EMBEDDING = "token_embd.weight"
# For a matrix that must be encoded again. It adds the least error.
FINEST_TYPE = "q8_0"

Shapes = dict[str, tuple[int, ...]]


def _is_reshaped(tensor: mx.array, shape: tuple[int, ...]) -> bool:
    """Whether the two differ only in axes of one, or the file has a vector in rows."""
    stored, wanted = ([length for length in each if length != 1] for each in (tensor.shape, shape))
    return stored == wanted or shape == (tensor.size,)


def _is_packed(tensor: mx.array) -> bool:
    return tensor.ndim > 1 and tensor.dtype in (mx.uint8, mx.uint32)


def _empty_scales(tensor: mx.array, mode: str, dtype: mx.Dtype) -> mx.array:
    blocks = tensor.shape[-1] // mx.quantization_format(mode)["block_bytes"]
    return mx.zeros((*tensor.shape[:-2], 0, blocks), dtype)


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
        keys = self.metadata.section(name)
        self.architecture = table.find_architecture("gguf_name", name, keys)
        if EMBEDDING not in tensors or tensors[EMBEDDING].ndim != 2:
            raise ValueError(f"The GGUF file has no matrix '{EMBEDDING}', so it is no whole model.")

        vocabulary = tensors[EMBEDDING].shape[0]
        self.config = translate(
            configs.config_from_gguf(self.architecture, keys, tensors, vocabulary)
        )
        keys.refuse_unread(HARMLESS_KEYS)
        for section in UNSUPPORTED_SECTIONS:
            self.metadata.section(section).refuse_unread({})

        types = mx.gguf_tensor_types(path)
        if self.config["model_type"] in TOO_LARGE_FOR_FLOAT16 and dtype != "float32":
            dtype = "bfloat16"
        self.config["dtype"] = dtype or _default_dtype(tensors, types)
        with explaining("mlx-lm cannot build the model that the GGUF file describes"):
            model_class, arguments = mlx_lm_utils._get_classes(self.config)
            outline = model_class(arguments.from_dict(copy.deepcopy(self.config)))
        runner = self.architecture
        if runner.runs_as:
            runner = table.find_architecture("model_type", runner.runs_as)
        # The path in the model of each of the file's tensors, once joined ones are split.
        self.paths = parameter_paths(outline, runner)
        self._names = {path: name for name, path in self.paths.items()}
        self._origins: dict[str, str] = {}
        shapes = {path: array.shape for path, array in tree_flatten(outline.parameters())}
        scales = take_scales(tensors, types, self.paths)
        self._split(tensors, types, shapes)
        self.tensor_scales = {
            path.removesuffix(".weight"): scales[self.gguf_name(path)]
            for path in shapes
            if self.gguf_name(path) in scales
        }
        self._translate(tensors, types, shapes, getattr(outline, "cast_predicate", lambda _: True))

    def _split(self, tensors: Tensors, types: dict[str, str], shapes: Shapes) -> None:
        """Replace each tensor that joins several of the model's by those."""
        for name in [name for name in tensors if name not in self.paths]:
            module, _, part = within_layer(name).partition(".")
            pieces = (layouts.JOINED | layouts.JOINED_BY_HEAD).get(module, ())
            names = [name.replace(module, piece) for piece in pieces]
            if not names or any(piece not in self.paths or piece in tensors for piece in names):
                raise ValueError(f"The GGUF file has a tensor that we cannot place: '{name:.80}'.")
            weights = [self.paths[piece.removesuffix(part) + "weight"] for piece in names]
            heights = [shapes[weight][-2] for weight in weights]
            tensor = tensors.pop(name)
            if tensor.ndim == 0 or tensor.shape[layouts.row_axis(tensor)] != sum(heights):
                raise ValueError(
                    f"The GGUF tensor '{name}' has shape {tensor.shape}, and the file's settings "
                    f"call for {sum(heights)} rows."
                )
            split = layouts.split_rows(module, tensor, heights, self.config)
            tensors.update(zip(names, split, strict=True))
            self._origins.update(dict.fromkeys(names, name))
            if name in types:
                types.update(dict.fromkeys(names, types[name]))

    def _decode_cut_blocks(self, tensors: Tensors, types: dict[str, str]) -> set[str]:
        """Decode the matrices that cannot be arranged while they are packed, and name them."""
        names = set()
        for name in [name for name in tensors if types.get(name) and _is_packed(tensors[name])]:
            block = mx.quantization_format(types[name])["group_size"]
            if layouts.cuts_blocks(
                self.architecture.layouts, within_layer(name), block, self.config
            ):
                scales = tensors.pop(name.removesuffix("weight") + "scales", None)
                if scales is None:
                    scales = _empty_scales(tensors[name], types[name], mx.float32)
                tensors[name] = mx.dequantize(
                    tensors[name], scales, mode=types[name], dtype=mx.float32
                )
                names.add(name)
        return names

    def _translate(
        self,
        tensors: Tensors,
        types: dict[str, str],
        shapes: Shapes,
        is_cast: Callable[[str], bool],
    ) -> None:
        """Set `weights`, and each packed layer's entry under `quantization` in `config`."""
        dtype = getattr(mx, self.config["dtype"])
        decoded = self._decode_cut_blocks(tensors, types)
        self.weights: Tensors = {}
        layers = {}
        for name, tensor in tensors.items():
            path = self.paths[name]
            module, _, part = path.rpartition(".")
            shape = shapes.get(path) or shapes[f"{module}.weight"]
            is_float = mx.issubdtype(tensor.dtype, mx.floating)
            if is_float and path in shapes and _is_reshaped(tensor, shape):
                tensor = tensor.reshape(shape)
            # A tensor of the wrong height is left for the check of shapes to report.
            if tensor.shape[:1] == shape[:1]:
                with explaining(f"The GGUF tensor '{name}' has the wrong shape, {tensor.shape}"):
                    tensor = self.architecture.arrange(
                        within_layer(name), tensor, self.config, False
                    )
            if name in decoded:
                tensor, types[name] = mx.quantize(tensor, mode=FINEST_TYPE)[0], FINEST_TYPE
            if mx.issubdtype(tensor.dtype, mx.floating):
                tensor = tensor.astype(dtype if is_cast(path) else mx.float32)
            elif part == "weight" and _is_packed(tensor):
                mode = types[name]
                layout = mx.quantization_format(mode)
                layers[module] = {k: layout[k] for k in ("group_size", "bits")} | {"mode": mode}
                if layout["raw_blocks"]:
                    self.weights[f"{module}.scales"] = _empty_scales(tensor, mode, dtype)
            elif name in types:
                raise ValueError(f"The GGUF tensor '{name}' cannot have the type {types[name]}.")
            self.weights[path] = tensor
        if layers:
            usual = Counter(layer["mode"] for layer in layers.values()).most_common(1)[0][0]
            default = next(layer for layer in layers.values() if layer["mode"] == usual)
            self.config["quantization"] = default | layers

    def gguf_name(self, path: str) -> str:
        """The file's name for the tensor that holds a parameter of the model."""
        name = self._names.get(path, path)
        return self._origins.get(name, name)

    def _restore_output(self, model: Any) -> None:
        """Gemma 3's class drops its output layer when it is built without weights."""
        if OUTPUT in self.weights and "lm_head" not in model:
            layer = nn.Linear(self.config["hidden_size"], self.config["vocab_size"], bias=False)
            settings = self.config.get("quantization", {}).get("lm_head")
            model.lm_head = layer.to_quantized(**settings) if settings else layer
            model.tie_word_embeddings = False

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
        self._restore_output(model)
        self._fit_biases(model)
        self._check_shapes(model)
        model.load_weights(list(self.weights.items()))
        apply_scales(model, self.tensor_scales, getattr(mx, self.config["dtype"]))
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
    with mx.mapped_files():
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
        if source.tensor_scales:
            source.config["quantization"][MARK] = True
        source.write_settings(staged)
        source.weights.clear()  # So that each shard is freed once it is written.
        with true_dtypes(model):
            mlx_lm_utils.save_model(staged, model, donate_model=True)

        written, config = load_model(staged, lazy=True)
        checks.require_same_settings(source.config, config)
        require_same_tokenizer(tokenizer, load_tokenizer(staged, config.get("eos_token_id")))
        checks.require_same_peaks(peaks, checks.take_peaks(written), source.gguf_name)

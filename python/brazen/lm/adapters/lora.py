"""An adapter apart from its format, and how it becomes mlx-lm's layers."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import brazen.core as mx
from brazen import nn
from brazen.nn.layers._packing import dense_shape
from brazen.utils import tree_flatten, tree_unflatten

#: The path of the output layer in an adapter, even if the model uses its embedding as that.
HEAD = "lm_head"
EMBEDDINGS = (nn.Embedding, nn.QuantizedEmbedding)
_PARTNERS = {"lora_a": "lora_b", "lora_b": "lora_a"}
# mlx-lm scales these layers' weights as it loads them, which another program's adapter lacks.
_RESCALED = {"falcon_h1": "", "baichuan_m1": HEAD, "bailing_moe": HEAD, "bailing_moe_linear": HEAD}


@dataclass(frozen=True)
class LoRA:
    """It adds `scale * up @ down` to a matrix, to each expert's, or to an embedding's transpose."""

    down: mx.array
    up: mx.array
    scale: float
    #: DoRA's length for each row.
    magnitude: mx.array | None = None

    def __post_init__(self) -> None:
        down, up = self.down.shape, self.up.shape
        if not (len(down) == len(up) in (2, 3) and down[-2] == up[-1] > 0):
            raise ValueError(f"tensors of shapes {down} and {up} are no LoRA pair")

    @property
    def rank(self) -> int:
        return self.up.shape[-1]

    def parameters(self, path: str) -> dict[str, mx.array]:
        """As mlx-lm's layer at `path` holds them."""
        a, b = (self.down, self.up) if self.up.ndim == 3 else (self.down.T, self.up.T)
        parts = {"lora_a": a, "lora_b": b, "m": self.magnitude}
        return {
            f"{path}.{name}": mx.contiguous(part.astype(mx.float32))
            for name, part in parts.items()
            if part is not None
        }


@dataclass
class Adapter:
    """Changes to a model, by mlx-lm's paths. Those of an embedding never reach the output layer."""

    layers: dict[str, LoRA]
    #: Tensors that take the place of the model's.
    replaced: dict[str, mx.array] = field(default_factory=dict)


class Untied(nn.Module):
    """An embedding that was also the output layer, with the two uses adapted separately."""

    def __init__(self, embedding: Any) -> None:
        super().__init__()
        rows, width = matrix_shape(embedding)
        self.embedding = embedding
        self.head: nn.Module = nn.Linear(width, rows, bias=False)
        if "scales" in embedding:
            layout = embedding.group_size, embedding.bits, embedding.mode
            self.head = nn.QuantizedLinear(width, rows, False, *layout)
        self.head.update(embedding.parameters())

    def __call__(self, tokens: mx.array) -> mx.array:
        return self.embedding(tokens)

    def as_linear(self, x: mx.array) -> mx.array:
        return self.head(x)


def matrix_shape(layer: Any) -> tuple[int, ...]:
    return dense_shape(layer) if "scales" in layer else layer.weight.shape


def bare_path(path: str) -> str:
    """`path` without the wrappers, which transformers and mlx-lm nest differently."""
    wrappers = ("base_model", "model", "language_model", "transformer")
    return ".".join(part for part in path.split(".") if part not in wrappers)


def tied_embedding(model: Any) -> str | None:
    """The path of the embedding, if the model has no output layer of its own."""
    paths = {bare_path(path): path for path, layer in model.named_modules() if "weight" in layer}
    return None if HEAD in paths else paths.get("embed_tokens", paths.get("wte"))


def layers_of(model: Any) -> dict[str, Any]:
    """The layers that an adapter may name."""
    layers = {path: layer for path, layer in model.named_modules() if "weight" in layer}
    if tied := tied_embedding(model):
        layers[HEAD] = Untied(layers[tied]).head
    return layers


def require_unscaled(model: Any, adapter: Adapter) -> None:
    """Raise ValueError if the adapter would mean one thing to mlx-lm and another elsewhere."""
    start = _RESCALED.get(getattr(model, "model_type", ""))
    for path in (*adapter.layers, *adapter.replaced):
        if start is not None and path.startswith(start):
            raise ValueError(f"mlx-lm rescales {path} in a {model.model_type} model")


def not_finite(weights: dict[str, mx.array]) -> str | None:
    """The name of a tensor that holds a NaN or an infinity, if one does."""
    verdicts = {name: mx.isfinite(tensor).all() for name, tensor in weights.items()}
    mx.eval(verdicts)
    return next((name for name, is_finite in verdicts.items() if not is_finite), None)


def require_fit(weights: dict[str, mx.array], model: nn.Module) -> None:
    """Raise ValueError unless each tensor is finite and has its place in the adapted model."""
    parameters = tree_flatten(model.parameters(), destination={})
    if not weights:
        raise ValueError("it holds no tensors")
    for name, tensor in weights.items():
        if name not in parameters:
            raise ValueError(f"{name} has no place")
        if tensor.shape != parameters[name].shape:
            raise ValueError(f"{name} has shape {tensor.shape}, and not {parameters[name].shape}")
        layer, _, part = name.rpartition(".")
        if part in _PARTNERS and f"{layer}.{_PARTNERS[part]}" not in weights:
            raise ValueError(f"{layer}.{_PARTNERS[part]} is missing")
    if damaged := not_finite(weights):
        raise ValueError(f"{damaged} is not finite")


def _replace(model: Any, name: str, tensor: mx.array) -> None:
    """Put in a whole tensor, in the activations' type. A quantized layer becomes a plain one."""
    path, _, part = name.rpartition(".")
    layer = dict(model.named_modules())[path]
    floats = (a for _, a in tree_flatten(layer.parameters()) if mx.issubdtype(a.dtype, mx.floating))
    tensor = tensor.astype(next((array.dtype for array in floats), mx.bfloat16))
    if part == "weight" and "scales" in layer:
        rows, width = matrix_shape(layer)
        is_embedding = isinstance(layer, EMBEDDINGS)
        plain = nn.Embedding(rows, width) if is_embedding else nn.Linear(width, rows, bias=False)
        if "bias" in layer:
            plain.bias = layer.bias
        model.update_modules(tree_unflatten([(path, plain)]))
    require_fit({name: tensor}, model)
    model.load_weights([(name, tensor)], strict=False)


def apply(model: Any, adapter: Adapter) -> Any:
    """Change `model` in place."""
    from mlx_lm.tuner.utils import linear_to_lora_layers  # It would slow every other start.

    require_unscaled(model, adapter)
    moved = {}
    changed = {*adapter.layers, *(name.rpartition(".")[0] for name in adapter.replaced)}
    if (tied := tied_embedding(model)) and changed & {tied, HEAD}:
        model.update_modules(tree_unflatten([(tied, Untied(dict(model.named_modules())[tied]))]))
        moved = {tied: f"{tied}.embedding", HEAD: f"{tied}.head"}
    for name, tensor in adapter.replaced.items():
        path, _, part = name.rpartition(".")
        _replace(model, f"{moved.get(path, path)}.{part}", tensor)

    alike = defaultdict(set)
    weights: dict[str, mx.array] = {}
    for path, lora in adapter.layers.items():
        alike[lora.rank, lora.scale, lora.magnitude is not None].add(moved.get(path, path))
        weights |= lora.parameters(moved.get(path, path))
    for (rank, scale, is_dora), keys in alike.items():
        settings = {"rank": rank, "scale": scale, "dropout": 0.0, "keys": keys}
        linear_to_lora_layers(model, 1, settings, use_dora=is_dora)
    require_fit(weights, model)
    return model.load_weights(weights.items(), strict=False)

"""GGUF's name for each parameter of an mlx-lm model, from the `gguf` package's tables."""

import re
from collections.abc import Callable
from typing import Any

from brazen.lm.architectures.row import Architecture
from brazen.utils import tree_flatten

WRAPPER = "language_model."
LAYER = re.compile(r"(?:model|backbone)\.layers\.(\d+)\.(.+)")
# The paths that the tables lack, because they are mlx-lm's own or llama.cpp's converter renames
# them. Those in a layer are matched by their ends.
OWN_NAMES = {
    **{
        f"{experts}.{part}_proj": f"ffn_{part}_exps"
        for experts in ("switch_mlp", "switch_glu")
        for part in ("gate", "up", "down")
    },
    "switch_mlp.fc1": "ffn_up_exps",
    "switch_mlp.fc2": "ffn_down_exps",
    "dt_bias": "ssm_dt.bias",
    "e_score_correction_bias": "exp_probs_b.bias",
    "expert_bias": "exp_probs_b.bias",
    "self_attn.sinks": "attn_sinks.weight",
    "self_attn.embed_q": "attn_k_b",
    "self_attn.unembed_out": "attn_v_b",
    "layer_scalar": "layer_output_scale.weight",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
}


def language_model(model: Any) -> Any:
    """The model itself, or the one for text inside a multimodal one."""
    return model.get("language_model", model)


def within_layer(name: str) -> str:
    """A GGUF tensor's name without the number of its layer."""
    return re.sub(r"^blk\.\d+\.", "", name)


def gguf_namer(architecture: Architecture) -> Callable[[str], str | None]:
    """A function that gives GGUF's name, if any, for the path of a module or a parameter."""
    import gguf  # Model folders do not wait for this.

    kind = next(k for k, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture.gguf_name)
    # The tables are the same for every layer.
    table = gguf.get_tensor_name_map(kind, 1)

    def gguf_name(path: str) -> str | None:
        path = path.removeprefix(WRAPPER)
        if not (layer := LAYER.fullmatch(path)):
            return table.get_name(path)
        name = next((name for end, name in OWN_NAMES.items() if path.endswith(f".{end}")), None)
        name = name or table.get_name(path.replace(f".{layer[1]}.", ".0.", 1))
        return name and f"blk.{layer[1]}.{within_layer(name)}"

    return gguf_name


def parameter_paths(model: Any, architecture: Architecture) -> dict[str, str]:
    """The path in `model` of each GGUF tensor that it has a place for.

    A layer's weight is listed with its bias and scales, whether or not it has those.
    """
    gguf_name = gguf_namer(architecture)
    paths: dict[str, str] = {}
    for path, _ in tree_flatten(model.parameters()):
        module, _, part = path.rpartition(".")
        if part == "weight" and (name := gguf_name(module)):
            paths |= {f"{name}.{end}": f"{module}.{end}" for end in ("weight", "bias", "scales")}
        elif part not in ("bias", "scales", "biases") and (name := gguf_name(path)):
            paths[name] = path
    return paths

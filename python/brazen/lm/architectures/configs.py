"""A model's configuration from an architecture's keys, and back."""

import re
from typing import Any

from brazen.lm.architectures.keys import Config, Tensors
from brazen.lm.architectures.row import Architecture
from brazen.lm.metadata import Metadata


def config_from_gguf(
    architecture: Architecture, keys: Metadata, tensors: Tensors, vocabulary: int
) -> Config:
    """mlx-lm's configuration. Tensors that are no weights of its model leave `tensors`."""
    declared = keys.integer("block_count")
    # The last layers may be for drafting tokens, and a file need not have their tensors.
    layers = declared - keys.integer("nextn_predict_layers", 0, low=0, high=declared)
    numbers = {name: int(m[1]) for name in tensors if (m := re.match(r"blk\.(\d{1,9})\.", name))}
    # This also keeps a false count from building a model of millions of layers.
    if not layers <= (found := len(set(numbers.values()))) <= declared:
        raise ValueError(f"The GGUF file declares {declared} layers and has tensors for {found}.")
    for name, number in numbers.items():
        if layers <= number < declared:
            del tensors[name]
    config = {
        "model_type": architecture.runs_as or architecture.model_type,
        "architectures": [architecture.class_name],
        "num_hidden_layers": layers,
        "vocab_size": vocabulary,
        "tie_word_embeddings": "output.weight" not in tensors,
        "attention_bias": any(re.search(r"\.attn_(?!norm)\w+\.bias$", name) for name in tensors),
        "mlp_bias": any(re.search(r"\.ffn_(?!norm)\w+\.bias$", name) for name in tensors),
    }
    for part in architecture.parts:
        config |= part.read(keys, config, tensors)
    return config


def config_to_gguf(architecture: Architecture, config: Config) -> dict[str, Any]:
    """The architecture's keys, and its tensors of settings, from mlx-lm's full configuration."""
    keys = {"block_count": config["num_hidden_layers"], "vocab_size": config["vocab_size"]}
    # An earlier part has the last word, as it has the first in reading.
    for part in reversed(architecture.parts):
        keys |= part.write(config)
    return keys

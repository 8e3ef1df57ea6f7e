"""The benchmarks' models, with random weights. They are made once, in $BRAZEN_PEERS/models.

python bench/lm_models.py SIZE FORMAT
"""

import dataclasses
import itertools
import string
import sys
from pathlib import Path

import numpy as np
from common import log, output_of
from llama_cpp import PEERS
from random_gguf import Shape, random_bytes, random_model, write_gguf

MODELS = PEERS / "models"
AFFINE = "affine4"
SHAPES = {
    "1b": Shape(),  # Llama-3.2-1B
    # SmolLM2-135M
    "135m": Shape(layers=30, width=576, hidden=1536, heads=9, kv_heads=3, vocabulary=49152),
    # For trying settings: Llama-3.2-1B's layers but fewer, which still overflow the caches.
    "trial": dataclasses.replace(Shape(), layers=4, vocabulary=32000),
}
# As in Llama 3's tokenizer.
MERGES_FOR_A_TOKEN = 2.18


def path_of(size: str, name: str) -> Path:
    return MODELS / (f"{size}-{name}" if name == AFFINE else f"{size}-{name}.gguf")


def model_path(size: str, name: str) -> Path:
    """The model in format `name`. Another process makes it, if need be, and so frees its memory."""
    if not path_of(size, name).exists():
        log(f"Making {path_of(size, name).name}")
        output_of([sys.executable, __file__, size, name])
    return path_of(size, name)


def tokenizer_metadata(vocabulary: int) -> dict:
    """A byte-level BPE tokenizer as costly to load as a real one. Its tokens are short words."""
    from tokenizers.pre_tokenizers import ByteLevel

    spellings = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(2))
    tokens = ["<|end_of_text|>", *sorted(ByteLevel.alphabet())]
    words = map("".join, itertools.chain.from_iterable(spellings))
    tokens += itertools.islice(words, vocabulary - len(tokens))
    merges = (f"{word[:cut]} {word[cut:]}" for word in tokens[1:] for cut in range(1, len(word)))
    values = {
        "model": "gpt2",
        "pre": "llama-bpe",
        "tokens": tokens,
        "token_type": [3] + [1] * (vocabulary - 1),
        "merges": list(itertools.islice(merges, int(MERGES_FOR_A_TOKEN * vocabulary))),
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()}


def make_affine_folder(shape: Shape, folder: Path) -> None:
    """Write a model with random codes in MLX's default 4-bit format."""
    from tokenizers import Tokenizer

    import brazen.core as mx
    from brazen import nn
    from brazen.lm.metadata import Metadata
    from brazen.lm.tokenizer_from_gguf import write_tokenizer

    # isort: split
    from mlx_lm import utils as mlx_lm_utils  # Needs the alias, which brazen.lm has made.

    config = {
        "model_type": "llama",
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "intermediate_size": shape.hidden,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "vocab_size": shape.vocabulary,
        "rope_theta": shape.rope_base,
        "rms_norm_eps": 1e-5,
        "quantization": {"group_size": 64, "bits": 4},
    }
    staged = folder.with_suffix(".partial")
    staged.mkdir(exist_ok=True)
    mlx_lm_utils.save_config(config, staged / "config.json")
    write_tokenizer(Metadata(tokenizer_metadata(shape.vocabulary)), staged)
    # As the library itself writes it, which is slower to read.
    Tokenizer.from_file(str(staged / "tokenizer.json")).save(str(staged / "tokenizer.json"))
    model, _ = mlx_lm_utils.load_model(staged, lazy=True, strict=False)
    model.set_dtype(mx.bfloat16)
    nn.quantize(model, **config["quantization"])
    rng = np.random.default_rng(0)
    for layer in model.modules():
        if "scales" in layer:
            codes = random_bytes(rng, layer.weight.nbytes).view(np.uint32)
            layer.weight = mx.array(codes.reshape(layer.weight.shape))
            # Codes 0..15 have mean 7.5 and spread 4.6.
            scale = (layer.weight.shape[-1] * 8) ** -0.5 / 4.6
            layer.scales = mx.full(layer.scales.shape, scale, mx.bfloat16)
            layer.biases = -7.5 * layer.scales
    mlx_lm_utils.save_model(staged, model)
    staged.rename(folder)


def make(size: str, name: str) -> None:
    MODELS.mkdir(parents=True, exist_ok=True)
    shape, path = SHAPES[size], path_of(size, name)
    if name == AFFINE:
        make_affine_folder(shape, path)
    else:
        metadata, tensors = random_model(shape, lambda _: name)
        write_gguf(path, metadata | tokenizer_metadata(shape.vocabulary), tensors)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    make(*sys.argv[1:])

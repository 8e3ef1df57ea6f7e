"""The benchmarks' models, with random weights. They are made once, in $BRAZEN_PEERS/models.

python bench/lm_models.py SIZE FORMAT
"""

import itertools
import string
import sys
from pathlib import Path

from common import log, output_of
from llama_cpp import PEERS
from random_gguf import Shape, random_model, write_gguf
from zoo.published import configuration

MODELS = PEERS / "models"
AFFINE = "affine4"
# Models of zoo/published.py. The trials are for trying llama.cpp's settings: their layers are
# fewer, but still overflow the caches.
CONFIGS = {
    "1b": configuration("llama-1b"),
    "135m": configuration("smollm2-135m"),
    "experts": configuration("qwen3-30b-a3b:12"),
    "1b-trial": configuration("llama-1b:4") | {"vocab_size": 32000},
    "experts-trial": configuration("qwen3-30b-a3b:2") | {"vocab_size": 32000},
}
# As in Llama 3's tokenizer.
MERGES_FOR_A_TOKEN = 2.18


def shape_of(config: dict) -> Shape:
    return Shape(
        architecture=config["model_type"].replace("_", ""),
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        hidden=config.get("moe_intermediate_size", config["intermediate_size"]),
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_size=config["head_dim"],
        vocabulary=config["vocab_size"],
        rope_base=config["rope_theta"],
        tied=config["tie_word_embeddings"],
        experts=config.get("num_experts", 0),
        experts_used=config.get("num_experts_per_tok", 0),
    )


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


def make_affine_folder(config: dict, folder: Path) -> None:
    """Write a model with random codes in MLX's default 4-bit format."""
    from tokenizers import Tokenizer
    from zoo import weights

    from brazen.lm.metadata import Metadata
    from brazen.lm.tokenizer_from_gguf import write_tokenizer

    # isort: split
    from mlx_lm import utils as mlx_lm_utils  # Needs the alias, which brazen.lm has made.

    staged = folder.with_suffix(".partial")
    staged.mkdir(exist_ok=True)
    mlx_lm_utils.save_config(config | {"quantization": weights.AFFINE}, staged / "config.json")
    write_tokenizer(Metadata(tokenizer_metadata(config["vocab_size"])), staged)
    # As the library itself writes it, which is slower to read.
    Tokenizer.from_file(str(staged / "tokenizer.json")).save(str(staged / "tokenizer.json"))
    mlx_lm_utils.save_model(staged, weights.random_model(config))
    staged.rename(folder)


def make(size: str, name: str) -> None:
    MODELS.mkdir(parents=True, exist_ok=True)
    shape, path = shape_of(CONFIGS[size]), path_of(size, name)
    if name == AFFINE:
        make_affine_folder(CONFIGS[size], path)
    else:
        metadata, tensors = random_model(shape, lambda _: name)
        write_gguf(path, metadata | tokenizer_metadata(shape.vocabulary), tensors)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    make(*sys.argv[1:])

"""Find a model by name or path, and load it, with errors that say what to do."""

import functools
import os
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors
from mlx_lm import utils as mlx_lm_utils

import brazen.core as mx
from brazen.lm.checks import require_finite
from brazen.lm.from_gguf import GGUFModel
from brazen.lm.models import load_model
from brazen.lm.tokenizer_loading import load_tokenizer
from brazen.utils import tree_flatten


def is_gguf(source: str | os.PathLike[str]) -> bool:
    """Whether `source` stands for a GGUF file. Any file does: caches name them by hash."""
    path = Path(source)
    return path.is_file() or (path.suffix.lower() == ".gguf" and not path.is_dir())


def _download(name: str) -> Path:
    try:
        patterns = mlx_lm_utils.DEFAULT_ALLOW_PATTERNS
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except hub_errors.HFValidationError as error:
        raise FileNotFoundError(
            f"'{name}' is neither a folder here nor a model name of the form OWNER/MODEL."
        ) from error
    except hub_errors.GatedRepoError as error:
        raise PermissionError(
            f"The model '{name}' is gated. Accept its terms on its Hugging Face page, "
            "then log in with `hf auth login`."
        ) from error
    except hub_errors.RepositoryNotFoundError as error:
        raise FileNotFoundError(
            f"There is no folder '{name}' here and no such model on Hugging Face. Check the name, "
            "or log in with `hf auth login` if the model is private."
        ) from error
    except Exception as error:
        # The hub's client changes its HTTP library, and with it the errors, between releases.
        cause = error.__cause__ or error
        reason = (str(cause).strip() or type(cause).__name__).splitlines()[0]
        raise OSError(
            f"Cannot download '{name}' ({reason:.200}). Check the network and free disk space, "
            "or give the path of a model folder or GGUF file."
        ) from error


def find_folder(source: str | os.PathLike[str]) -> Path:
    """The model folder at the path `source`, or else a download of the model of that name."""
    name, folder = os.fspath(source), Path(source)
    if not folder.exists():
        if name.startswith(("/", ".", "~")):
            raise FileNotFoundError(f"There is no folder {name}.")
        folder = _download(name)
    if not (folder / "config.json").is_file():
        raise FileNotFoundError(
            f"'{name}' is not a model folder, since it has no config.json. "
            "For a GGUF model, give the path of the .gguf file itself."
        )
    return folder


def load(
    source: str | os.PathLike[str],
    bits: int | None = None,
    dtype: str | None = None,
    *,
    lazy: bool = False,
) -> tuple[Any, Any]:
    """Load mlx-lm's model and tokenizer from a GGUF file, a folder or a Hugging Face name.

    `bits` quantizes a model that is not quantized yet. `dtype` names the activations' type. With
    `lazy`, weights are read when they are first used, so that a rank keeps only its share of them.
    """
    if is_gguf(source):
        if not Path(source).exists():
            raise FileNotFoundError(f"There is no file {source}.")
        file = GGUFModel(source, dtype)
        model, config, read_tokenizer = file.build(), file.config, file.load_tokenizer
        file.weights.clear()  # So that each is freed once it is quantized.
    else:
        folder = find_folder(source)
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
    if lazy:
        return model, read_tokenizer()
    # A large tokenizer takes as long as the weights do, on one thread.
    mx.async_eval(model.parameters(), maxima)
    tokenizer = read_tokenizer()
    mx.eval(model.parameters(), maxima)
    require_finite({name: value.item() for name, value in maxima.items()})
    return model, tokenizer

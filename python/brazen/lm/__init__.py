"""Loading, converting and running language models. Importing this calls `alias_mlx`."""

from brazen.alias import alias_mlx

alias_mlx()

from brazen.lm.adapters.converting import convert_adapter  # noqa: E402
from brazen.lm.engine import Engine, Request, Result, Sampling  # noqa: E402
from brazen.lm.from_gguf import gguf_to_folder, load_gguf  # noqa: E402
from brazen.lm.loading import load  # noqa: E402
from brazen.lm.to_gguf import folder_to_gguf  # noqa: E402

__all__ = [
    "Engine",
    "Request",
    "Result",
    "Sampling",
    "convert_adapter",
    "folder_to_gguf",
    "gguf_to_folder",
    "load",
    "load_gguf",
]

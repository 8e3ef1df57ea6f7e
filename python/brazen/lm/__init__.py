"""Language models for mlx-lm, from and to GGUF files. Importing this calls `alias_mlx`."""

from brazen.alias import alias_mlx

alias_mlx()

from brazen.lm.from_gguf import gguf_to_folder, load_gguf  # noqa: E402
from brazen.lm.loading import load  # noqa: E402
from brazen.lm.to_gguf import folder_to_gguf  # noqa: E402

__all__ = ["folder_to_gguf", "gguf_to_folder", "load", "load_gguf"]

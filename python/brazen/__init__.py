"""Brazen: an array framework with MLX's API that is fast on Linux.

Arrays live in `brazen.core` and layers in `brazen.nn`. Importing this package loads neither.
"""

from brazen.alias import alias_mlx

__all__ = ["__version__", "alias_mlx"]

__version__ = "0.1.0"

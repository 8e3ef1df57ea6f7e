"""Hostfiles, under the name that mlx-lm knows."""

from brazen.launch.hostfile import Hostfile

__all__ = ["Hostfile"]

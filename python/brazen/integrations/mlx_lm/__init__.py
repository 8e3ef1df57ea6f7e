"""Replacements for mlx-lm's functions. Each takes the original, and then the caller's arguments."""

"""Substitutions for training."""

from brazen.integrations.row import Substitution

ROWS: tuple[Substitution, ...] = ()

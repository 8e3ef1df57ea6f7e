"""Substitutions for models."""

from brazen.integrations.row import Substitution

ROWS: tuple[Substitution, ...] = ()

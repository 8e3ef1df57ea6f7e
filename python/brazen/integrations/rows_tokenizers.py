"""Substitutions for tokenizers."""

from brazen.integrations.row import Substitution

ROWS: tuple[Substitution, ...] = ()

"""A row of the table."""

from typing import NamedTuple


class Substitution(NamedTuple):
    """One function of another package, and what runs in its place."""

    target: str
    """`module:function` or `module:Class.method`."""
    parameters: str
    """The target's parameters, in order, in the release that the replacement was written for."""
    replacement: str
    """`module:function` within this folder. It is imported at the target's first call."""
    reason: str
    """What goes wrong without it."""

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def name(self) -> str:
        return self.target.replace(":", ".")

"""Find a model or an adapter, here or on the hub, by a name as people type it."""

import os
from pathlib import Path

from brazen.lm.hub.choices import ADAPTER, MODEL, Layout
from brazen.lm.hub.download import download
from brazen.lm.hub.names import HubName, parse_name

__all__ = ["ADAPTER", "MODEL", "HubName", "Source", "find", "hub_name"]

Source = str | os.PathLike[str]


def hub_name(source: Source) -> HubName | None:
    """The name that `source` is, or None if it is a path, which need not exist."""
    text = os.fspath(source)
    if os.path.lexists(text) or text.startswith(("/", ".", "~")):
        return None
    # A mistyped path is more likely than a repository with such a name.
    parts = text.count("/")
    if (parts > 1 and Path(text).parent.is_dir()) or (
        parts < 2 and text.lower().endswith(".gguf") and ":" not in text
    ):
        return None
    return parse_name(text)


def find(source: Source, *layouts: Layout, settings_only: bool = False) -> Path:
    """The file or folder at the path `source`, or else a download of what has that name.

    On the hub, a folder must have one of `layouts`. `settings_only` leaves out its weights.
    """
    if name := hub_name(source):
        return download(name, layouts, settings_only)
    path = Path(os.path.expanduser(source))
    if not path.exists():
        kind = "file" if path.suffix.lower() == ".gguf" else "folder"
        raise FileNotFoundError(f"There is no {kind} {source}.")
    return path

"""Installs the `mlx` alias in each Python process under `brazen run`.

That command puts this folder on PYTHONPATH. Any interpreter may inherit it, so nothing is imported
until a program asks for mlx or a client of it, and an interpreter without Brazen is left as it is.
"""

import os
import sys

TYPE_CHECKING = False  # Spares every child process the import of `typing`.
if TYPE_CHECKING:
    from typing import Any


def _alias_importer(name: str) -> "Any":
    if name != "mlx" and not name.startswith(("mlx.", "mlx_")):
        return None
    from importlib.util import find_spec

    if find_spec("brazen") is None:
        return None
    from brazen.alias import IMPORTER

    return IMPORTER


class _DeferredImporter:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        importer = _alias_importer(name)
        return importer.find_spec(name, path) if importer else None

    def find_distributions(self, context: "Any" = None) -> "Any":
        importer = _alias_importer((getattr(context, "name", None) or "").lower())
        return importer.find_distributions(context) if importer else []


def _step_aside() -> None:
    """Leave `sys.path`, and run the sitecustomize module that this one shadows, if there is one."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _DeferredImporter())
    _step_aside()

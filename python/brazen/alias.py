"""Make `import mlx` give Brazen, without installing a package of that name."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

ALIAS = "mlx"
PACKAGE = "brazen"
STARTUP_FOLDER = Path(__file__).absolute().parent / "cli" / "startup"
IMPORT_ROOT = STARTUP_FOLDER.parents[2]


def _is_within(name: str, package: str) -> bool:
    return name.partition(".")[0] == package


def _real_name(alias: str) -> str:
    return PACKAGE + alias.removeprefix(ALIAS)


class AliasImporter:
    """Finds and loads `mlx.X` as the very module object that is `brazen.X`.

    It also hands the modules of MLX's clients, such as `mlx_lm.utils`, to `brazen.integrations`.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Describe `name` if it is an alias of one of our modules, or has substitutions."""
        if name.startswith(f"{ALIAS}_"):
            from brazen.integrations import hook

            return hook.find_spec(name, path)
        if not _is_within(name, ALIAS):
            return None
        real = importlib.util.find_spec(_real_name(name))
        if real is None:
            return None
        spec = ModuleSpec(name, self, origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Ask for a placeholder: Python would overwrite the real module's `__spec__`."""

    def exec_module(self, placeholder: ModuleType) -> None:
        """Swap the placeholder for the real module."""
        importlib.import_module(_real_name(placeholder.__name__))
        # All that is loaded gets its alias now, because no finder is ever asked about the
        # submodules of an extension module, such as core.fast.
        for name, module in sys.modules.copy().items():
            if _is_within(name, PACKAGE):
                sys.modules[ALIAS + name.removeprefix(PACKAGE)] = module

    def get_code(self, name: str) -> CodeType | None:
        """The real module's code, for `python -m mlx.X`."""
        real: Any = importlib.util.find_spec(_real_name(name))
        return real.loader.get_code(real.name)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Answer `importlib.metadata.version("mlx")` with the API level that we implement.

        A listing of all distributions does not show it, so installers are not misled.
        """
        if (getattr(context, "name", None) or "").lower() != ALIAS:
            return []
        from importlib.metadata import Distribution

        from brazen import core

        class AliasDistribution(Distribution):
            def read_text(self, filename: str) -> str | None:
                fields = f"Metadata-Version: 2.1\nName: {ALIAS}\nVersion: {core.__version__}\n"
                return fields if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return Path(__file__).parents[1] / path

        return [AliasDistribution()]


IMPORTER = AliasImporter()


def alias_mlx() -> None:
    """Make `import mlx` and every `import mlx.X` in this process give Brazen's modules.

    Call it before importing mlx-lm, transformers or anything else that looks for MLX. Calling it
    again does nothing. It raises ImportError if another `mlx` has been imported already.
    """
    loaded = sys.modules.get(ALIAS)
    if loaded is not None and loaded is not sys.modules[PACKAGE]:
        raise ImportError(
            f"[alias_mlx] Another mlx is already imported ({loaded!r}), and its arrays cannot mix "
            "with Brazen's. Call brazen.alias_mlx() before anything imports mlx, or start the "
            "program with `brazen run`."
        )
    if IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, IMPORTER)


def alias_path() -> list[str]:
    """The entries of PYTHONPATH that give a Python process the alias."""
    ours = [str(STARTUP_FOLDER)]
    if Path(sys.path[0]).absolute() == IMPORT_ROOT:
        # `python -m brazen` found us in the working directory, where a script would not look.
        ours.append(str(IMPORT_ROOT))
    return ours

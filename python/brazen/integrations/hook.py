"""Applies the table's rows to each module as soon as it has run, so that every importer of the
module sees the replacements."""

import ast
import functools
import inspect
import os
import pkgutil
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from brazen.integrations.table import SUBSTITUTIONS, Substitution


def is_enabled() -> bool:
    return os.environ.get("BRAZEN_SUBSTITUTIONS") != "0"


def _parameters(function: Any) -> str:
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    parameters = inspect.signature(function).parameters.values()
    return ", ".join(stars.get(each.kind, "") + each.name for each in parameters)  # type: ignore[call-overload]


def _stand_in(original: Callable[..., Any], replacement: str) -> Callable[..., Any]:
    # A replacement may import the package that is only now being imported.
    find = functools.cache(lambda: pkgutil.resolve_name(f"{__package__}.{replacement}"))

    @functools.wraps(original)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return find()(original, *args, **kwargs)

    return stand_in


def substitute(module: ModuleType, row: Substitution) -> None:
    """Apply `row`, or warn if its target is not the one that it was written for."""
    *classes, name = row.target.partition(":")[2].split(".")
    try:
        owner = functools.reduce(getattr, classes, module)
        stored = inspect.getattr_static(owner, name)
    except AttributeError:
        mismatch = "it does not exist"
    else:
        is_decorated = isinstance(stored, staticmethod | classmethod)
        original = stored.__func__ if is_decorated else stored
        if (parameters := _parameters(original)) == row.parameters:
            stand_in = _stand_in(original, row.replacement)
            setattr(owner, name, type(stored)(stand_in) if is_decorated else stand_in)
            return
        mismatch = f"it takes ({parameters}) and not ({row.parameters})"
    warnings.warn(
        f"Brazen leaves {row.name} alone, since in this release {mismatch}. "
        f"This fault may then show: {row.reason}.",
        RuntimeWarning,
        stacklevel=2,
    )


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        SourceFileLoader(self.name, self.path).exec_module(module)
        for row in SUBSTITUTIONS:
            if row.module == self.name:
                substitute(module, row)

    def get_code(self, fullname: str) -> CodeType:
        """For `python -m`: the module's `__main__` block, among the imported module's names.

        Running the whole file would define the originals again.
        """
        imported = f"__import__('importlib').import_module({fullname!r})"
        program = ast.parse(f"globals().update(vars({imported}) | globals())")
        program.body += [
            statement
            for statement in ast.parse(self.get_data(self.path)).body
            if isinstance(statement, ast.If) and "'__main__'" in ast.unparse(statement.test)
        ]
        return compile(program, self.path, "exec")


def find_spec(name: str, path: Any) -> ModuleSpec | None:
    """Describe the module `name` if the table has rows for it."""
    if not is_enabled() or all(row.module != name for row in SUBSTITUTIONS):
        return None
    spec = PathFinder.find_spec(name, path)
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _Loader(name, spec.loader.path)
    return spec

"""`brazen run`: start Python with `mlx` standing for Brazen."""

import os
import sys
from pathlib import Path
from typing import NoReturn

STARTUP_FOLDER = Path(__file__).absolute().parent / "startup"
IMPORT_ROOT = STARTUP_FOLDER.parents[2]


def alias_path() -> list[str]:
    """The entries of PYTHONPATH that give a Python process the alias."""
    ours = [str(STARTUP_FOLDER)]
    if Path(sys.path[0]).absolute() == IMPORT_ROOT:
        # `python -m brazen` found us in the working directory, where a script would not look.
        ours.append(str(IMPORT_ROOT))
    return ours


def run(arguments: list[str]) -> NoReturn:
    """Become `python ARGUMENTS`, with the alias in it and in the Python processes it starts.

    Replacing the process leaves argv, sys.path, signals and exit codes to Python itself.
    """
    ours = alias_path()
    inherited = os.environ.get("PYTHONPATH")
    theirs = inherited.split(os.pathsep) if inherited else []
    search_path = os.pathsep.join(ours + [entry for entry in theirs if entry not in ours])
    os.execve(
        sys.executable, [sys.executable, *arguments], os.environ | {"PYTHONPATH": search_path}
    )

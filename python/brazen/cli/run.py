"""`brazen run`: start Python with `mlx` standing for Brazen."""

import os
import sys
from typing import NoReturn

from brazen.alias import alias_path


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

"""Fresh copies of the source, fresh Python environments, and what a binary loads."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cli.commands import call
from comm.ranks import ROOT

HERE = Path(__file__).parent
# Enough to compile everything on one core; it only turns a hang into a failure.
BUILD_TIMEOUT_S = 2 * 3600


def copy_source(folder):
    """Copies what Git would commit, and gives those files' names."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs Git and a checkout")
    listed = call("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).stdout.split("\0")
    names = [name for name in listed if (ROOT / name).is_file()]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return names


class Environment:
    """A new virtual environment, which sees nothing of the one that runs the tests."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if name not in ("PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV")
        }
        call(sys.executable, "-m", "venv", self.bin.parent, env=self.variables)

    def pip(self, *arguments):
        own = str(Path(sys.prefix) / "bin")
        path = [entry for entry in os.environ["PATH"].split(":") if entry != own]
        variables = self.variables | {"SKBUILD_BUILD_DIR": "build/wheel"}
        if ccache := shutil.which("ccache"):
            variables["REAL_CCACHE"] = ccache
            path.insert(0, str(HERE / "shared_cache"))
        result = subprocess.run(
            [self.bin / "pip", "--no-cache-dir", *arguments],
            env=variables | {"PATH": ":".join(path)},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=BUILD_TIMEOUT_S,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    def run(self, name, *arguments, **options):
        """Runs one of its programs, with no compiler or any other tool on the path."""
        variables = self.variables | {"PATH": str(self.bin)}
        return call(self.bin / name, *arguments, env=variables, cwd=self.folder, **options)


def check_types(python, folder, **options):
    """Runs mypy on a user's program, with the Brazen that `python` has."""
    program = shutil.copy(HERE / "typed_program.py", folder)
    flags = ["--strict", "--config-file=", f"--python-executable={python}"]
    call(sys.executable, "-m", "mypy", *flags, program, cwd=folder, **options)


def run_paths(binary):
    listing = call("readelf", "--dynamic", binary).stdout
    return [e for paths in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", listing) for e in paths.split(":")]


def loaded_libraries(binary):
    found = re.findall(r"(\S+) => (.+) \(0x", call("ldd", binary).stdout)
    return {name: Path(path) for name, path in found}

"""The optional tools that some tests need."""

import functools
import os
import shutil
import subprocess
import sys

import pytest


def require(what, present):
    """Skip a test whose tool is missing, except in CI, which installs them all."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@functools.cache
def loads(library):
    """In another process, since some libraries take over signals."""
    command = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library]
    return subprocess.run(command, capture_output=True).returncode == 0


def require_back_end(name):
    if name == "mpi":
        require("Open MPI", shutil.which("mpirun"))
    if name.startswith("jaccl"):
        require("UCX", loads("libucp.so.0"))

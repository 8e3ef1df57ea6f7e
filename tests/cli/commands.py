"""Start Python and the `brazen` command as a user does."""

import os
import subprocess
import sys
import textwrap

BRAZEN = [sys.executable, "-m", "brazen"]
# Far above any honest run, even on a loaded machine; it only turns a hang into a failure.
TIMEOUT_S = 600


def environment(first_on_path=None, **variables):
    search_path = [str(p) for p in (first_on_path, os.environ.get("PYTHONPATH")) if p]
    extra = {"PYTHONPATH": os.pathsep.join(search_path)} if search_path else {}
    return os.environ | extra | {name: str(value) for name, value in variables.items()}


def call(*command, status=0, **options):
    """Run a command, check its exit status and return the finished process."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_S, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def brazen(*arguments, **options):
    return call(*BRAZEN, *arguments, **options)


def python(code, **options):
    return call(sys.executable, "-c", textwrap.dedent(code), **options)


def write(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(code))
    return path

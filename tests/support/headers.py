"""Checks declarations of ours against the headers of the libraries that are opened at run time."""

import functools
import importlib.util
import os
import shutil
from pathlib import Path

from cli.commands import call
from support.tools import require

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def include_folders():
    """Those of NVIDIA's wheels, a CUDA toolkit, the system and Open MPI."""
    wheels = importlib.util.find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else []
    folders = [folder for root in roots for folder in Path(root).glob("*/include")]
    folders += [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")]
    folders += [Path("/usr/local/include"), Path("/usr/include")]
    if shutil.which("mpicc"):
        folders += map(Path, call("mpicc", "--showme:incdirs").stdout.split())
    return folders


def real_header(name):
    """Skips the test if it is missing, except in CI."""
    found = [folder / name for folder in include_folders() if (folder / name).exists()]
    require(f"the header {name}", found)
    return found[0]


def output_of(headers, body, folder):
    """Compiles `body` as a main function after the headers, and gives the lines that it prints."""
    flags = ["-std=c++20", "-DOMPI_SKIP_MPICXX", f"-I{ROOT}/src", f"-I{ROOT}/include"]
    flags += [f"-idirafter{each}" for each in include_folders()]
    includes = "".join(f'#include "{each}"\n' for each in ("iostream", "typeinfo", *headers))
    source = f"{includes}int main() {{\n{body}\n}}"
    call("c++", *flags, "-o", folder / "check", "-x", "c++", "-", input=source)
    return call(folder / "check").stdout.splitlines()


def untrue(headers, facts, folder, prelude=""):
    """Those of the C++ expressions that are false."""
    tests = [f'if (!({fact})) std::cout << {index} << "\\n";' for index, fact in enumerate(facts)]
    headers = [*headers, ROOT / "tests/support/abi.h"]
    return [facts[int(line)] for line in output_of(headers, "\n".join([prelude, *tests]), folder)]


def passed_alike(ours, theirs):
    return f"abi_check::is_passed_alike<decltype({ours}), decltype({theirs})>()"


def same_fields(ours, theirs, **fields):
    """The facts that each field of our struct lies where the named one of theirs does."""
    return [
        fact
        for own, other in fields.items()
        for fact in (
            f"offsetof({ours}, {own}) == offsetof({theirs}, {other})",
            passed_alike(f"{ours}::{own}", f"std::declval<{theirs}>().{other}"),
        )
    ]

"""Runs clang-tidy on C++ files, with a build's flags: `tidy.py BUILD JOBS FILE...`."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# A tenth of clang-tidy's time otherwise goes in page faults.
ALLOCATOR = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"


def commands_of(build: Path) -> list[dict]:
    """A file that is built for each instruction set is read for each only if it, or its header,
    has an #if. Otherwise the newest one serves."""
    kept, seen = [], set()
    for entry in reversed(json.loads((build / "compile_commands.json").read_text())):
        source = Path(entry["file"])
        texts = (path.read_text() for path in (source, source.with_suffix(".h")) if path.exists())
        if source not in seen or any("\n#if" in text for text in texts):
            entry["command"] = re.sub(r"-include \S*cmake_pch.hxx", "", entry["command"])
            kept.append(entry)
        seen.add(source)
    return kept


def module_flags(build: Path, folder: Path) -> list[str]:
    """It cannot read GCC's precompiled headers. It gets them as a module, which halves its time."""
    lines = (build / "CMakeFiles/brazen_baseline.dir/cmake_pch.hxx").read_text().splitlines(True)
    (folder / "common.h").write_text("".join(line for line in lines if line.startswith("#include")))
    (folder / "module.map").write_text('module common [system] { header "common.h" export * }')
    return [
        "-fmodules",
        "-fno-implicit-module-maps",
        f"-include{folder}/common.h",
        f"-fmodule-map-file={folder}/module.map",
        f"-fmodules-cache-path={folder}/modules",
    ]


def main(build: Path, jobs: int, files: list[str], folder: Path) -> bool:
    (folder / "compile_commands.json").write_text(json.dumps(commands_of(build)))
    flags = [f"--extra-arg={flag}" for flag in ("-w", *module_flags(build, folder))]

    def passes(file: str) -> bool:
        command = ["clang-tidy", "-p", folder, "--quiet", *flags, file]
        environment = os.environ | {"GLIBC_TUNABLES": ALLOCATOR}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(passes, files)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:], Path(scratch)))

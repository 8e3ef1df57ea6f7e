"""Runs clang-tidy on C++ files, with a build's flags: `tidy.py BUILD JOBS FILE...`."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# A tenth of clang-tidy's time otherwise goes in page faults.
ALLOCATOR = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"
# A `using` would reach into later files, and only a main file is searched for unused ones.
MUST_BE_MAIN = re.compile(r"^( *using [\w:]+;|using namespace)|\bmain\(|LLVMFuzzer", re.MULTILINE)
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED_NAME = re.compile(r"^(?!template)[\w\[].*? (\w+)(?: [=:{]|[(\[{;])", re.MULTILINE)
UNQUALIFIED_USE = re.compile(r"(?<![\w.>:])(?:\w+(?=[(<])|k?[A-Z]\w+)")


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


@dataclass
class Batch:
    """Most of a file's time goes on its headers, so files are read together where they can be."""

    files: list[Path]  # The first is the main file, and the others are included before it.
    kind: tuple[Path, list[str]]  # Their folder, and their flags in each of their builds.
    private: set[str]
    needed: set[str]

    def takes(self, other: "Batch") -> bool:
        clash = self.private & other.needed or self.needed & other.private
        return self.kind == other.kind and not clash


def batches_of(commands: list[dict], files: list[Path]) -> list[list[Path]]:
    batches: list[Batch] = []
    texts = {file: file.read_text() for file in files}
    for file in sorted(files, key=lambda file: (not MUST_BE_MAIN.search(texts[file]), file)):
        flags = [e["command"].partition(" -o ")[0] for e in commands if e["file"] == str(file)]
        private = set(DECLARED_NAME.findall("".join(UNNAMED_NAMESPACE.findall(texts[file]))))
        needed = private | set(UNQUALIFIED_USE.findall(texts[file]))
        new = Batch([file], (file.parent, flags), private, needed)
        host = next((batch for batch in batches if batch.takes(new)), None)
        if host and flags and not MUST_BE_MAIN.search(texts[file]):
            host.files.append(file)
            host.private |= private
            host.needed |= needed
        else:
            batches.append(new)
    return sorted((batch.files for batch in batches), key=len, reverse=True)


def main(build: Path, jobs: int, files: list[Path], folder: Path) -> bool:
    commands = commands_of(build)
    (folder / "compile_commands.json").write_text(json.dumps(commands))
    flags = [f"--extra-arg={flag}" for flag in ("-w", *module_flags(build, folder))]

    def passes(batch: list[Path]) -> bool:
        first, *others = batch
        header = Path(tempfile.mkdtemp(dir=folder), "others.h")
        header.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in others))
        included = f"--extra-arg=-include{header}"
        command = ["clang-tidy", "-p", folder, "--quiet", *flags, included, first]
        environment = os.environ | {"GLIBC_TUNABLES": ALLOCATOR}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode != 0 and others:
            # They may only have clashed.
            print(f"Files of {first.parent} fail together, so each is read alone.", flush=True)
            return all([passes([file]) for file in batch])
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(passes, batches_of(commands, files))))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sources = [Path(name).resolve() for name in sys.argv[3:]]
        sys.exit(not main(Path(sys.argv[1]), int(sys.argv[2]), sources, Path(scratch)))

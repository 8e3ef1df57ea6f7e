"""Build the fuzzers of the readers with Clang, and run them side by side.

Exits with 1 if any finds something. The input that did it is left in build/fuzz, and the command
at the top of the fuzzer's log runs it again, given that input in place of the corpus.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "address"
WORK = ROOT / "build" / "fuzz"
ATHERIS = WORK / "atheris"
sys.path.insert(0, str(ROOT / "tests"))

from fuzz.seeds import DICTIONARIES, SEEDS  # noqa: E402

LONGEST = 4096
# No input of this size can justify an allocation of 64 MiB: deflate expands 1,032 times at most.
LIMITS = [f"-max_len={LONGEST}", "-malloc_limit_mb=64", "-timeout=60"]
# Naming each newly reached function takes longer than a short run itself.
QUIET = "-print_funcs=0"
IN_PYTHON = {path.stem for path in Path(__file__).parent.glob("*.py")} & SEEDS.keys()


def build(names, compiler, jobs):
    if targets := [f"fuzz_{name}" for name in names if name not in IN_PYTHON]:
        settings = [f"-DCMAKE_CXX_COMPILER={compiler}", f"-DPython_EXECUTABLE={sys.executable}"]
        subprocess.run(["cmake", "--preset", "address", *settings], cwd=ROOT, check=True)
        subprocess.run(["cmake", "--build", BUILD, "-j", str(jobs), "-t", *targets], check=True)
    if IN_PYTHON.intersection(names) and not ATHERIS.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", ATHERIS]
        subprocess.run([*install, "atheris>=2.3"], check=True)


def start(name, seconds):
    corpus = WORK / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        if len(seed) <= LONGEST:
            (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={name}-", *LIMITS, QUIET]
    if DICTIONARIES[name]:
        words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in DICTIONARIES[name])
        dictionary = WORK / f"{name}.dict"
        dictionary.write_text("".join(f'"{word}"\n' for word in words))
        options.append(f"-dict={dictionary}")
    if name in IN_PYTHON:
        path = os.pathsep.join([str(ATHERIS), str(ROOT), str(ROOT / "tests"), *sys.path[1:]])
        program = ["env", f"PYTHONPATH={path}", sys.executable, ROOT / f"tests/fuzz/{name}.py"]
    else:
        program = ["env", "BRAZEN_THREADS=1", BUILD / f"fuzz_{name}"]
    command = [*map(str, program), str(corpus), *options]
    with open(WORK / f"{name}.log", "w") as log:
        print(shlex.join(command), file=log, flush=True)
        return subprocess.Popen(command, cwd=WORK, stdout=log, stderr=log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(SEEDS), help="run one fuzzer")
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer (default 600)")
    parser.add_argument("--compiler", default="clang++")
    parser.add_argument("--jobs", type=int, default=2, help="for the build")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")

    names = [arguments.only] if arguments.only else SEEDS
    build(names, arguments.compiler, arguments.jobs)
    running = {name: start(name, arguments.seconds) for name in names}
    failed = False
    for name, process in running.items():
        before = os.times().children_user
        status = process.wait()
        seconds = os.times().children_user - before
        log = (WORK / f"{name}.log").read_text(errors="replace")
        done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log)
        if status == 0 and done:
            print(f"{name}: no finding in {done[1]} runs ({seconds:.0f} s of CPU, {done[2]} edges)")
        else:
            failed = True
            print(f"{name}: FAILED\n" + "\n".join(log.splitlines()[-80:]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

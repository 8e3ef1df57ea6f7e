"""Build the fuzzers of the file readers with Clang, and run them side by side.

Exits with 1 if any finds something. The input that did it is left in the build folder, and
`build/fuzz/fuzz_NAME INPUT` runs it again.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "fuzz"
sys.path.insert(0, str(ROOT / "tests"))

from fuzz.seeds import DICTIONARIES, SEEDS  # noqa: E402

# No input of this size can justify an allocation of 64 MiB: deflate expands 1,032 times at most.
LIMITS = ["-max_len=4096", "-malloc_limit_mb=64", "-timeout=60"]
# Naming each newly reached function takes longer than a short run itself.
QUIET = "-print_funcs=0"


def build(compiler, jobs):
    settings = [
        "-DBRAZEN_FUZZ=ON",
        "-DCMAKE_BUILD_TYPE=None",
        f"-DCMAKE_CXX_COMPILER={compiler}",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, "-G", "Ninja", *settings], check=True)
    subprocess.run(["cmake", "--build", BUILD, "--target", "fuzzers", "-j", str(jobs)], check=True)


def start(name, seconds):
    corpus = BUILD / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in DICTIONARIES[name])
    dictionary = BUILD / f"{name}.dict"
    dictionary.write_text("".join(f'"{word}"\n' for word in words))
    options = [f"-max_total_time={seconds}", f"-dict={dictionary}", f"-artifact_prefix={name}-"]
    with open(BUILD / f"{name}.log", "w") as log:
        command = [BUILD / f"fuzz_{name}", corpus, *options, *LIMITS, QUIET]
        return subprocess.Popen(command, cwd=BUILD, stderr=log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(SEEDS), help="run one fuzzer")
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer (default 600)")
    parser.add_argument("--compiler", default="clang++")
    parser.add_argument("--jobs", type=int, default=2, help="for the build")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")

    build(arguments.compiler, arguments.jobs)
    names = [arguments.only] if arguments.only else SEEDS
    running = {name: start(name, arguments.seconds) for name in names}
    failed = False
    for name, process in running.items():
        before = os.times().children_user
        status = process.wait()
        seconds = os.times().children_user - before
        log = (BUILD / f"{name}.log").read_text(errors="replace")
        done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", log)
        if status == 0 and done:
            print(f"{name}: no finding in {done[1]} runs ({seconds:.0f} s of CPU, {done[2]} edges)")
        else:
            failed = True
            print(f"{name}: FAILED\n" + "\n".join(log.splitlines()[-80:]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

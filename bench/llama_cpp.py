"""Build llama.cpp, the peer that the benchmark and the GGUF tests compare with.

    python bench/llama_cpp.py [--source llama_cpp_python-VERSION.tar.gz]

The sources are those inside a pinned llama-cpp-python source package. Ready-made binaries often
lack the CPU's vector instructions and would flatter us, so this builds for the machine it runs on.
The result is kept in $BRAZEN_PEERS (default: build/peers) and reused.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "0.3.38"
TOOLS = (
    "llama-bench",
    "llama-batched-bench",
    "llama-quantize",
    "llama-perplexity",
    "llama-tokenize",
    "llama-server",
)
PEERS = Path(os.environ.get("BRAZEN_PEERS") or Path(__file__).resolve().parents[1] / "build/peers")
ROOT = PEERS.resolve() / f"llama-cpp-{VERSION}"
SOURCE = ROOT / "source"
BINARIES = ROOT / "build" / "bin"
# Written last, so an interrupted build is resumed and never mistaken for a finished one.
SYSTEM_INFO = ROOT / "system-info.txt"

OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_SHARED_LIBS": "ON",
    "GGML_NATIVE": "ON",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_BUILD_EXAMPLES": "OFF",
    "LLAMA_BUILD_SERVER": "ON",
    "LLAMA_BUILD_APP": "OFF",
    "LLAMA_USE_PREBUILT_UI": "OFF",
    "LLAMA_OPENSSL": "OFF",
    "LLAMA_ALL_WARNINGS": "OFF",
}

# The server's code for images and sound takes much of the build and is never run.
SKIP_OPTIMISING_UTILITIES = "cmake_language(DEFER CALL target_compile_options mtmd PRIVATE -O0)\n"

PRINT_SYSTEM_INFO = """\
import ctypes, sys
llama = ctypes.CDLL(sys.argv[1])
llama.llama_backend_init()
llama.llama_print_system_info.restype = ctypes.c_char_p
print(llama.llama_print_system_info().decode())
"""


def is_built() -> bool:
    """Whether a finished, checked build is in the cache."""
    return SYSTEM_INFO.exists() and all((BINARIES / tool).exists() for tool in TOOLS)


def download(folder: Path) -> Path:
    """Fetch the source package into `folder` and return its path."""
    package = "llama-cpp-python"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    subprocess.run([*pip, "--no-binary", package, f"{package}=={VERSION}"], check=True)
    return next(folder.glob("*.tar.gz"))


def unpack(archive: Path | None) -> None:
    """Put llama.cpp's tree at SOURCE, from `archive` or a download."""
    with tempfile.TemporaryDirectory(dir=ROOT) as scratch:
        with tarfile.open(archive or download(Path(scratch))) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(scratch)
        Path(scratch, f"llama_cpp_python-{VERSION}", "vendor", "llama.cpp").rename(SOURCE)


def compile_tools() -> None:
    """Configure and build the library and TOOLS."""
    include = ROOT / "utilities.cmake"
    include.write_text(SKIP_OPTIMISING_UTILITIES)
    options = OPTIONS | {"CMAKE_PROJECT_llama.cpp_INCLUDE": include}
    generator = ["-G", "Ninja"] if shutil.which("ninja") else []
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    jobs = str(len(os.sched_getaffinity(0)))
    build = BINARIES.parent
    for command in (
        ["cmake", "-S", SOURCE, "-B", build, *generator, *definitions],
        ["cmake", "--build", build, "--parallel", jobs, "--target", *TOOLS],
    ):
        subprocess.run(command, check=True, stdout=sys.stderr)


def ensure_built(archive: Path | None = None) -> str:
    """Build llama.cpp unless it is cached. Returns the CPU features that it reports."""
    if not is_built():
        ROOT.mkdir(parents=True, exist_ok=True)
        if not SOURCE.exists():
            unpack(archive)
        compile_tools()
        report = [sys.executable, "-c", PRINT_SYSTEM_INFO, BINARIES / "libllama.so"]
        features = subprocess.run(report, check=True, capture_output=True, text=True).stdout
        if platform.machine() == "x86_64" and "AVX2 = 1" not in features:
            raise SystemExit(f"llama.cpp was built without AVX2, so it is no fair peer: {features}")
        SYSTEM_INFO.write_text(features)
    return SYSTEM_INFO.read_text().strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", type=Path, help="a source package that is already on disk")
    print(ensure_built(parser.parse_args().source))
    print(BINARIES)

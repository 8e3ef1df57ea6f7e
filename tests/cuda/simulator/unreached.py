"""Fails if a kernel of src/cuda/kernels is in no entry of a kernel cache: `unreached.py CACHE`."""

import re
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parents[3] / "src/cuda/kernels"


def declared_kernels():
    declaration = re.compile(r"__global__[^;{]*?\b(\w+)\(\s*const __grid_constant__")
    texts = [path.read_text() for path in KERNELS.rglob("*.cuh")]
    return {name for text in texts for name in declaration.findall(text)}


if __name__ == "__main__":
    # An entry's first line ends with the kernel's mangled name.
    entries = Path(sys.argv[1], "kernels").iterdir()
    symbols = b" ".join(path.read_bytes().partition(b"\n")[0] for path in entries).decode()
    if missed := sorted(name for name in declared_kernels() if f"{len(name)}{name}" not in symbols):
        sys.exit(f"No test that is marked `sanitize` launches {', '.join(missed)}.")

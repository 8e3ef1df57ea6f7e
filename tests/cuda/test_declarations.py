"""The declarations in src/cuda/api against NVIDIA's headers, where a toolkit has them."""

import os
import re
from pathlib import Path

import pytest

from cli.commands import call

pytestmark = pytest.mark.no_gpu

API = Path(__file__).parents[2] / "src/cuda/api"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
LAYOUTS = {
    "cublasLt.h": [
        "sizeof(cublasLtMatmulAlgo_t)",
        "sizeof(cublasLtMatmulHeuristicResult_t)",
        "offsetof(cublasLtMatmulHeuristicResult_t, algo)",
        "offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize)",
    ]
}


@pytest.mark.parametrize("ours", sorted(API.glob("*.h")), ids=lambda path: path.name)
def test_the_binary_interface_is_nvidias(ours, tmp_path):
    theirs = TOOLKIT / ours.name
    if not theirs.exists() or "CUDA_VERSION 13" not in (TOOLKIT / "cuda.h").read_text():
        pytest.skip("needs a CUDA 13 toolkit")
    code = re.sub("//.*", "", ours.read_text())
    facts = [
        *re.findall(r"\b([A-Z][A-Z0-9_]+) =", code),
        *(f"sizeof({name})" for name in re.findall(r"enum (\w+)", code)),
        *(f"typeid({name}).name()" for name in re.findall(r"(\w+)\(", code)),
        *LAYOUTS.get(ours.name, []),
    ]
    lines = "".join(f'std::cout << "{fact}: " << {fact} << "\\n";' for fact in facts)

    def printed(header):
        source = f"#include <iostream>\n#include <typeinfo>\nint main() {{ {lines} }}"
        flags = ["-isystem", TOOLKIT, "-include", header, "-o", tmp_path / "facts"]
        call("c++", *flags, "-x", "c++", "-", input=source)
        return call(tmp_path / "facts").stdout.splitlines()

    assert len(facts) > 10 and printed(ours) == printed(theirs)

"""What src/cuda and the simulator declare of NVIDIA's libraries, against NVIDIA's headers."""

import re

import pytest

from cli.commands import call
from cuda.simulator.driver import FOLDER
from support.headers import ROOT, output_of, real_header, untrue

pytestmark = pytest.mark.no_gpu

API = ROOT / "src/cuda/api"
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
    theirs = real_header(ours.name)
    if "CUDA_VERSION 13" not in theirs.with_name("cuda.h").read_text():
        pytest.skip("needs the headers of CUDA 13")
    code = re.sub("//.*", "", ours.read_text())
    facts = [
        *re.findall(r"\b([A-Z][A-Z0-9_]+) =", code),
        *(f"sizeof({name})" for name in re.findall(r"enum (\w+)", code)),
        *(f"typeid({name}).name()" for name in re.findall(r"(\w+)\(", code)),
        *LAYOUTS.get(ours.name, []),
    ]
    lines = "".join(f'std::cout << "{fact}: " << {fact} << "\\n";' for fact in facts)
    assert len(facts) > 10
    assert output_of([ours], lines, tmp_path) == output_of([theirs], lines, tmp_path)


def test_the_kernels_tensor_map_is_the_drivers(tmp_path):
    """NVRTC has no cuda.h. The driver documents an alignment of 64 bytes as enough."""
    args = "brazen::cuda::Sm90MaskedGemmArgs"
    facts = [
        f"sizeof({args}::maps[0]) == sizeof(CUtensorMap)",
        f"alignof({args}) % 64 == 0 && offsetof({args}, maps) % 64 == 0",
    ]
    assert untrue(["cuda/kernels/dense/args.h", real_header("cuda.h")], facts, tmp_path) == []


@pytest.mark.parametrize("name", ["cuda.so.1", "nvrtc.so.13", "cublasLt.so.13", "cufft.so.12"])
def test_the_simulator_defines_the_functions_of_the_headers(name):
    """A definition whose signature is not the header's is an overload, with C++ linkage."""
    if not (FOLDER / f"lib{name}").exists():
        pytest.skip("no simulator")
    listing = call("nm", "--dynamic", "--defined-only", "--demangle", FOLDER / f"lib{name}").stdout
    entries = re.findall(r" T (?:\S*::)?((?:cu(?:blasLt|fft)?|nvrtc)[A-Z].*)", listing)
    assert len(entries) > 3 and [entry for entry in entries if "(" in entry] == []

"""Compiles the rows of the instances/*.py tables with NVRTC, which needs no GPU."""

import importlib
import platform
import re
from pathlib import Path

import pytest

import brazen.core as mx

pytestmark = [
    pytest.mark.no_gpu,
    pytest.mark.skipif(
        platform.machine() not in ("x86_64", "aarch64"), reason="CUDA is not made for this machine"
    ),
]

INSTANCES = [
    row
    for path in sorted(Path(__file__).parent.glob("instances/*.py"))
    for row in importlib.import_module(f"cuda.instances.{path.stem}").INSTANCES
]
KERNELS = Path(__file__).parents[2] / "src/cuda/kernels"


@pytest.mark.parametrize(
    ("header", "instance", "architecture"),
    [(header, instance, each) for header, instance, targets in INSTANCES for each in targets],
)
def test_compiles(header, instance, architecture):
    code = mx.cuda._compile(header, instance, architecture)
    assert instance.split("<")[0].encode() in code


def test_every_kernel_has_a_row():
    declaration = re.compile(r"__global__[^;{]*?\b(\w+)\(\s*const __grid_constant__")
    kernels = {
        name for path in KERNELS.rglob("*.cuh") for name in declaration.findall(path.read_text())
    }
    assert kernels == {instance.split("<")[0] for _, instance, _ in INSTANCES}


def test_inline_assembly_is_only_in_ptx():
    files = [path for path in KERNELS.rglob("*.*") if re.search(r"\b_*asm_*\b", path.read_text())]
    assert {path.parent for path in files} == {KERNELS / "ptx"}


def test_an_error_has_the_compilers_message():
    with pytest.raises(RuntimeError, match=r"(?s)sm_80.*no_such_type"):
        mx.cuda._compile("copy.cuh", "transpose<no_such_type>", 80)

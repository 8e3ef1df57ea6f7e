"""The library must load and run on a processor that lacks the newer instruction sets."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import brazen.core as mx


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("objdump"), reason="needs objdump on x86-64"
)
def test_newer_instructions_stay_in_their_own_namespaces():
    library = re.search(r"/\S*libbrazen\.so", Path("/proc/self/maps").read_text()).group()
    command = ["objdump", "--disassemble", "--no-show-raw-insn", "--no-addresses", library]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    functions = re.findall(r"^<(.*)>:\n((?:\t.*\n)*)", listing, re.MULTILINE)
    # Every AVX mnemonic starts with a v. Mangled names hold a namespace after its length.
    with_avx = {name for name, code in functions if "\tv" in code}
    with_avx512 = {name for name, code in functions if "%zmm" in code or "%k1" in code}
    assert with_avx512
    assert {name for name in with_avx if not re.search("4avx2|7avxvnni|6avx512", name)} == set()
    assert {name for name in with_avx512 if "6avx512" not in name} == set()
    # Without that prefix, vpdpbusd is AVX-512's instruction, which those processors lack.
    with_vnni = {name for name, code in functions if "{vex} vpdp" in code}
    assert with_vnni
    assert {name for name in with_vnni if "7avxvnni" not in name} == set()
    assert {name for name, code in functions if "\tvpdp" in code and "6avx512" not in name} == set()


@pytest.mark.skipif("BRAZEN_ISA" in os.environ, reason="the levels may be emulated")
def test_the_levels_are_those_that_linux_lists():
    features = set(re.findall(r"\w+", Path("/proc/cpuinfo").read_text()))
    needs = {
        "avx2": {"avx2", "fma", "bmi2", "f16c"},
        "avxvnni": {"avx2", "avx_vnni"},
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"},
        "neon": {"asimddp"},
        "i8mm": {"asimddp", "i8mm"},
    }
    levels = ["portable", *(level for level in needs if needs[level] <= features)]
    info = mx.device_info(mx.cpu)
    assert info["instruction_sets"].split() == levels
    assert info["instruction_set"] == levels[-1]

"""The library must load and run on a processor that lacks the newer instruction sets."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import brazen.core  # noqa: F401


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
    assert {name for name in with_avx if not re.search("4avx2|6avx512", name)} == set()
    assert {name for name in with_avx512 if "6avx512" not in name} == set()

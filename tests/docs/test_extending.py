"""docs/extending.md's ops need no more than the page says."""

import re

import pytest

from cli.commands import call, write
from docs.pages import ROOT, page
from harness import cases_elementwise

TABLE = "src/core/scalar/table.inc"
HEADER = "include/brazen/elementwise.h"

# The scalar expression, as the kernels of both back ends take it from the table.
VALUES = """
#include "core/scalar/math.h"
int main() { return brazen::scalar::row::softsign::value(-3.0F, 0.0F, 0.0F) == -0.75F ? 0 : 1; }
"""


def test_every_public_row_has_a_case():
    public = re.findall(r"BRAZEN_SCALAR\((\w+), \d, \w+, PUBLIC", (ROOT / TABLE).read_text())
    assert public
    assert set(public) - {case.name for case in cases_elementwise.CASES} == set()


@pytest.mark.slow
def test_the_new_row_compiles_wherever_the_table_is_read(tmp_path):
    added = {block.file: block.text for block in page("docs/extending.md").blocks("cpp")}
    write(tmp_path / TABLE, (ROOT / TABLE).read_text() + added[TABLE])
    declared = f"namespace brazen {{\n{added[HEADER]}}}\n"
    write(tmp_path / HEADER, (ROOT / HEADER).read_text() + declared)
    folders = [root / name for root in (tmp_path, ROOT) for name in ("include", "src")]
    compiler = ["c++", "-std=c++20", "-w", *(f"-I{folder}" for folder in folders)]
    portable = ["-DBRAZEN_ISA=portable", "-DBRAZEN_LANES=4"]
    for name in ("ops/elementwise.cpp", "ops/elementwise_rules.cpp", "cpu/simd/expressions.cpp"):
        call(*compiler, *portable, "-fsyntax-only", ROOT / "src" / name)
    call(*compiler, "-x", "c++", "-", "-o", tmp_path / "values", input=VALUES)
    call(tmp_path / "values")


@pytest.mark.slow
def test_the_other_op_compiles(tmp_path):
    added = {block.file: block.text for block in page("docs/extending.md").blocks("cpp")}
    new = [name for name in added if "sum_pool" in name]
    assert len(new) == 3
    for name in new:
        write(tmp_path / name, added[name])
    header = "include/brazen/reduce.h"
    declared = f"namespace brazen {{\n{added[header]}}}\n"
    write(tmp_path / header, (ROOT / header).read_text() + declared)
    folders = [root / name for root in (tmp_path, ROOT) for name in ("include", "src")]
    sources = "".join(f'#include "{tmp_path / name}"\n' for name in new)
    compiler = ["c++", "-std=c++20", "-w", *(f"-I{folder}" for folder in folders)]
    call(*compiler, "-fsyntax-only", "-x", "c++", "-", input=sources)

"""docs/extending.md's ops and format need no more than the page says."""

import re

import numpy as np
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

# Decodes a file of blocks into a file of floats, by way of the table of formats.
DECODE = """
#include <cstdio>
#include "quant/block_reader.h"
using namespace brazen::quant;
int main(int, char** paths) {
  FILE *in = fopen(paths[1], "rb"), *out = fopen(paths[2], "wb");
  visit_block({.encoding = Encoding::q1_0}, [&]<class Block>() {
    float values[Block::kLength];
    for (Block block; fread(&block, sizeof(block), 1, in) == 1;) {
      decode_block<Block>(&block, values);
      fwrite(values, sizeof(values), 1, out);
    }
  });
}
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
    portable = ["-DBRAZEN_LEVEL=portable", "-DBRAZEN_ISA=portable", "-DBRAZEN_LANES=4"]
    for name in (
        "ops/elementwise.cpp",
        "ops/elementwise_rules.cpp",
        "cpu/simd/elementwise/expressions.cpp",
    ):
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


@pytest.mark.slow
def test_the_new_format_decodes_and_reaches_the_kernels(tmp_path):
    added = {block.file: block.text for block in page("docs/extending.md").blocks("cpp")}
    rows, blocks = "src/quant/block_formats.inc", "src/quant/blocks.h"
    write(tmp_path / rows, added[rows] + (ROOT / rows).read_text())
    declared = f"namespace brazen::quant {{\n{added[blocks]}}}\n"
    write(tmp_path / blocks, (ROOT / blocks).read_text() + declared)
    folders = [tmp_path / "src", ROOT / "src", ROOT / "include"]
    compiler = ["c++", "-std=c++20", "-w", *(f"-I{folder}" for folder in folders)]
    portable = ["-DBRAZEN_LEVEL=portable", "-DBRAZEN_ISA=portable", "-DBRAZEN_LANES=4"]
    for name in ("quant/encode.cpp", "io/gguf_types.cpp", "cpu/simd/quant/int8_gemv.cpp"):
        call(*compiler, *portable, "-fsyntax-only", ROOT / "src" / name)
    call(*compiler, "-x", "c++", "-", "-o", tmp_path / "decode", input=DECODE)
    rng = np.random.default_rng(0)
    scales, signs = rng.standard_normal((6, 1)).astype(np.float16), rng.integers(0, 2, (6, 128))
    stored = np.hstack([scales.view(np.uint8), np.packbits(signs, axis=1, bitorder="little")])
    stored.tofile(tmp_path / "blocks")
    call(tmp_path / "decode", tmp_path / "blocks", tmp_path / "values")
    expected = np.where(signs, scales, -scales)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "values", np.float32), expected.ravel())

"""`infer` takes each node that a builder or a rule makes, and no node that a kernel cannot."""

import ast
import io
import re
import struct
from pathlib import Path

import numpy as np
import pytest

import brazen.core as mx
from harness.inputs import widened
from transforms.exported import CASES, forms

SOURCE = Path(__file__).parents[2] / "src"
# Parts of a graph that no tape has an instruction for, so they have no rules.
NEVER_RECORDED = {"Call", "Results", "Result", "Transfer", "Placeholder", "Projection"}
WITH_PAYLOAD = ["Collective", "Custom", "Load", "UserKernel"]


def check_round_trips(case, dtype, trial, path):
    for name, function, inputs in forms(case, dtype, trial):
        try:
            expected = function(*inputs)
            mx.eval(expected)
        except (ValueError, RuntimeError):
            # The op has no such derivative for this dtype, or takes no empty batch.
            assert name != "plain"
            continue
        mx.export_function(path, function, *inputs)
        for found, wanted in zip(mx.import_function(path)(*inputs), expected, strict=True):
            assert found.dtype == wanted.dtype, name
            np.testing.assert_array_equal(widened(found), widened(wanted), err_msg=name)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "function.brazenfn")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op_round_trips(case, path):
    check_round_trips(case, case.dtypes[0], case.shapes[0], path)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_op_round_trips_for_each_dtype_and_shape(case, path):
    for dtype in case.dtypes[1:]:
        check_round_trips(case, dtype, case.shapes[0], path)
    for trial in case.shapes[1:]:
        check_round_trips(case, case.dtypes[0], trial, path)


DTYPES = "bool u8 u16 u32 u64 i8 i16 i32 i64 f16 f32 f64 bf16 c64".split()  # noqa: SIM905


def words(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def listed(numbers):
    return words(len(numbers), *numbers)


def specs(text):
    """From "f32 2 3, i32"."""
    items = [item.split() for item in text.split(",") if item]
    parts = [words(DTYPES.index(name)) + listed([*map(int, shape)]) for name, *shape in items]
    return words(len(parts)) + b"".join(parts)


def forged(op, params, inputs, results):
    """A file with one instruction, and checksums that are right."""
    first, count = (len([item for item in text.split(",") if item]) for text in (inputs, results))
    instruction = words(len(op)) + op.encode() + listed(params) + listed(range(first))
    instruction += words(first) + specs(results) + words(count > 1)
    graph = words(0) + specs(inputs) + words(0, 0, first + count, 0, 1) + instruction
    description = words(0, 0, 1) + graph + listed([first])
    checksum = 0xCBF29CE484222325
    for byte in description:
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    header = b"BRAZENFN" + struct.pack("<2qQ", 2, len(description), checksum)
    return io.BytesIO(header + description + words(0))


ONE = struct.unpack("<q", struct.pack("<d", 1))[0]
ROWS = re.findall(r"^BRAZEN_SCALAR\((\w+)", (SOURCE / "core/scalar/table.inc").read_text(), re.M)
ADD = ROWS.index("add")
ATTENDED = "f32 1 2 3 8, f32 1 1 5 8, f32 1 1 5 4"
DELTA = "f32 1 2 1 3, f32 1 2 1 3, f32 1 2 2 4, f32 1 2 2 1, f32 1 2 2, f32 1 2 4 3, bool 1 2"
DELTA_RESULTS = "f32 1 2 2 4, f32 1 2 4 3"
# The delta rule, with beta given and a mask.
PLAIN = [1, 1, 1, 0, 0, 0, 0, 0, 0, ONE]
SCANNED = "f16 1 2 3, f16 1 2 3, f16 1 2 4, f16 1 2 4, f32 3 4, f32 3, f32 1 3 4"

# A sound instruction, and then texts that are each replaced in it to make one that is not.
INSTRUCTIONS = [
    ("Matmul", [ONE, 0], "f32 2 3, f32 3 4", "f32 2 4", ["3 4>9 4", "2 4>9 4", "f32 3>f64 3"]),
    ("Matmul", [ONE, 0], "f32 2 3, f32 3 4", "f32 2 4", [", f32 3 4>", "f32>i32", "f32 2 3>f32"]),
    ("GatherMm", [], "f32 2 2 3, f32 2 3 4, i32 5, u8 1", "f32 5 2 4", ["i32 5>i32 4", "u8>f16"]),
    ("SegmentedMm", [], "f32 2 3, f32 3 4, i32 5 2", "f32 5 2 4", ["i32 5 2>i32 5 1"]),
    (
        "BlockMaskedMm",
        [32],
        "f32 33 3, f32 3 4, bool 2 1, f32 2 1, bool 1 1",
        "f32 33 4",
        ["33>65", "[32]>[0]", "bool 1 1>u8 1 1"],
    ),
    ("Conv", [1, 1, 0, 0, 1, 1], "f32 1 5 2, f32 3 2 2", "f32 1 4 3", ["f32 3>f16 3", "4 3>9 3"]),
    ("Norm", [ONE, 0, 1, 0], "f32 2 8, f32 8", "f32 2 8", [", f32 8>, f32 7", ", f32 8>"]),
    ("NormBackward", [ONE, 0, 0, 0], "f32 2 8, f32 2 8", "f32 2 8", [", f32 2 8>, f32 1 8"]),
    (
        "Rope",
        [4, 0, ONE, ONE],
        "f32 3 2 4, i32 3, f32 2",
        "f32 3 2 4",
        ["i32 3>i32 2", "f32 2'>u8 2'"],
    ),
    ("Attention", [ONE, 0, -1, 0, 0], ATTENDED, "f32 1 2 3 4", ["1 1 5>1 0 5", "5 4>4 4", "0]>1]"]),
    (
        "AttentionBackward",
        [ONE, 0, -1, 0, 0],
        ATTENDED + ", f32 1 2 3 4",
        ATTENDED + ", f32 1 2 3",
        ["2 3 4>2 2 4", "1 2 3'>1 2'"],
    ),
    (
        "WritePages",
        [],
        "u8 2 1 16 4, u8 3 1 4, i32 3",
        "u8 2 1 16 4",
        ["3 1 4>3 1 5", "i32 3>i32 4", "i32>u8", "u8 3>i8 3"],
    ),
    (
        "PagedAttention",
        [ONE, 0, -1, -1, 0, 0],
        "f32 3 2 8, i32 1 4, i32 5, f32 5 1 16 8, f32 5 1 16 4",
        "f32 3 2 4",
        ["1 4>1 3", "1 16>1 17", "16 8>16 9", "-1, 0, 0]>1, 0, 0]", "0, 0]>1, 0]", "0, 0]>0, 4]"],
    ),
    ("CrossEntropy", [], "f16 3 8, i32 3", "f32 3", ["i32 3>i32 2", "f32>u8", "f16>i16"]),
    ("CrossEntropyBackward", [], "f16 3 8, i32 3, f32 3", "f16 3 8", ["f32 3>f32 1"]),
    (
        "Recurrence",
        PLAIN,
        DELTA,
        DELTA_RESULTS,
        ["[1, 1>[3, 1", "[1, 1>[2, 1", "[1, 1>[1, 4", "1, 0, 0, 0>1, 1, 0, 0", "2 2 1>2 2 2"],
    ),
    (
        "RecurrenceBackward",
        PLAIN,
        f"{DELTA}, {DELTA_RESULTS}",
        "f32 1 2 2 3, f32 1 2 2 3, f32 1 2 2 4, f32 1 2 2 1, f32 1 2 2, f32 1 2 4 3",
        ["[1, 1>[1, 2", "f32 1 2 2 1>f16 1 2 2 1", "1 2, f32 1 2 2 4>1 2, f32 1 2 2 3"],
    ),
    ("SelectiveScan", [], SCANNED, "f16 1 2 3, f32 1 3 4", ["f32 3,>f32 4,", "f32 3 4>f16 3 4"]),
    (
        "SelectiveScanBackward",
        [],
        SCANNED + ", f16 1 2 3, f32 1 3 4",
        "f16 1 2 3, f16 1 2 3, f32 1 2 4, f32 1 2 4, f32 1 3 4, f32 1 3 4",
        ["4, f16 1 2 3>4, f16 1 1 3"],
    ),
    (
        "CausalConv",
        [0, 0, 1, 1],
        "f32 2 5 3, f32 3 4 1, f32 2 3 3, i32 2",
        "f32 2 5 3, f32 2 3 3",
        ["3 4 1>3 5 1", "i32 2>i32 1", "i32>u8", "[0, 0>[1, 0"],
    ),
    ("ArgReduce", [2, 0, 1], "f32 2 3", "u32 2", ["u32>u8", "1]>2]", "2 3>2 0"]),
    ("Reduce", [0, 0, 1], "f32 2 3", "f32 2", ["1]>4294967297]", "[0>[4", "1]>1, 1]"]),
    ("Gather", [1, 0, -1], "f32 5, i32 3", "f32 3", ["i32>f32", "-1]>0]"]),
    ("Gather", [2**32 + 1, 0, -1], "f32 5, i32 3", "f32 3", [f"{2**32 + 1}>{2**33 + 1}"]),
    ("Hadamard", [ONE], "f32 2 8", "f32 2 8", ["8>6", "f32>u8"]),
    ("Slice", [1, 2], "f32 5", "f32 2", ["[1>[3", "2]>0]"]),
    ("View", [], "u32 2", "u8 8", ["u8>bool", "u8 8>u8 9"]),
    ("RandomBits", [], "u32 2", "u8 5", ["u8>bool", "u32 2>u32 1"]),
    ("Quantize", [1], "f32 2 32", "u32 2 4, f32 2 1, f32 2 1", ["[1]>[99]", "2 32>2 64"]),
    ("QuantizedMatmul", [25, 1, 0], "f32 1 32, u8 3 34", "f32 1 3", ["34>33", "[25>[0"]),
    ("QuantizeFp8", [], "f16 2 32", "u8 2 32, bf16 2 1", ["2 32>2 24", "f16 2 32>u8 2 32"]),
    ("Fp8Matmul", [], "u8 2 32, u8 3 32", "f32 2 3", ["3 32>3 16", " 32> 24", "f32>f16"]),
    ("PseudoInverse", [], "f32 2 3, f32 3 2", "f32 3 2", ["3 2>9 2"]),
    ("Softmax", [], "f32 3", "f32 3", [" 3> -3", f" 3> {2**62}", "f32>f64"]),
    ("LogSumExp", [0], "f32 2 3", "f32 2", ["2 3>2 0", "[0]>[1]", "f32>i32"]),
    ("Elementwise", [ADD], "f32 2 1, f32 3", "f32 2 3", ["2 1>2 2", "f32 3>f16 3", ", f32 3>"]),
    ("Elementwise", [ADD], "f32 3, f32 3", "f32 3", [f"[{ADD}]>[-1]", f"[{ADD}]>[9999]"]),
    ("Reshape", [3, -1], "f32 2 3", "f32 3 2", ["[3>[4", "3 2>2 3", "[3>[-1", "f32 3>i32 3"]),
    ("Transpose", [1, 0], "f32 2 2", "f32 2 2", ["[1>[0", "[1>[2", "[1>[-1", "1, 0>0"]),
    ("Broadcast", [], "f32 1 3", "f32 2 3", ["1 3>4 3", "f32 2>f64 2"]),
    ("SliceUpdate", [1, 2], "f32 5, f32 2", "f32 5", ["[1>[3", "f32 2>f16 2", "f32 2>f32 2 1"]),
    ("AsStrided", [1, 2], "f32 6", "f32 3", ["[1>[2", "2]>-1]", "2]>2, 2]"]),
    ("Concatenate", [0], "f32 2 3, f32 1 3", "f32 3 3", ["1 3>1 4", "[0>[2", "f32 1>u8 1"]),
    ("Contiguous", [0], "f32 2", "f32 2", ["[0]>[]", "2']>3']"]),
    ("Scatter", [1, 0, -1], "f32 5, f32 3, i32 3", "f32 5", ["f32 3>f16 3", "0, -1>9, -1"]),
    ("MaskRanks", [2], "bool 5", "i32 5", ["bool>u8", "i32>u8", "[2>[-1"]),
    ("Scan", [0, 0, 0, 1], "i32 5", "i32 5", ["[0>[4", "[0>[5", "[0, 0>[0, 1"]),
    ("ArgSort", [0, -1], "f32 5", "u32 5", ["-1>5", "-1>-2", "[0>[1", "u32>u8"]),
    ("SearchSorted", [0], "f32 2 5, f32 2 3", "u32 2 3", ["2 5>3 5", "f32 2 5>f16 2 5"]),
    (
        "FilterLogits",
        [],
        "f32 2 5, i64 2, f32, f32 2, i64",
        "f32 2 5",
        ["i64 2>i64 3", "i64 2>i32 2", "f32,>f16,", "f32 2 5>f16 2 5"],
    ),
    ("Fft", [2, -1, 6, ONE], "f32 6", "c64 4", ["6,>8,", "-1>-2", "-1>0", "[2>[4", "f32>f16"]),
    ("Solve", [0], "f32 2 2, f32 2 3", "f32 2 3", ["f32 2 2>f32 3 3", "[0>[3", "f32 2 2>f64 2 2"]),
    ("Svd", [1], "f32 2 3", "f32 2, f32 2 2, f32 2 3", ["[1>[2", "[1>[0", "[1>[3"]),
    ("Dequantize", [1], "u32 2 4, f16 2 1, f16 2 1", "f32 2 32", ["1, f16>1, f32", "f32>f64"]),
    ("QuantizedEmbedding", [25], "i32 5, u8 3 34", "f32 5 32", ["i32>f32", "u8 3>u8 1 3"]),
    ("GatherQMM", [25, 1, 0], "f32 1 32, i32 2, u8 2, u8 3 34", "f32 2 1 3", ["u8 2>u8 3"]),
]


@pytest.mark.parametrize("row", INSTRUCTIONS, ids=lambda row: row[0])
def test_an_instruction_must_fit_its_op(row):
    op, *fields, changes = row
    mx.import_function(forged(op, *fields))
    for change in changes:
        old, new = change.split(">")
        changed = ast.literal_eval(repr(fields).replace(old, new))
        assert changed != fields, change
        with pytest.raises(RuntimeError, match=f"Cannot read.*(valid: {op} |cannot exist)"):
            mx.import_function(forged(op, *changed))


@pytest.mark.parametrize("op", WITH_PAYLOAD)
def test_an_op_that_needs_a_payload_is_refused(op):
    with pytest.raises(RuntimeError, match=f"{op}, which no file can hold"):
        mx.import_function(forged(op, [0, 0], "f32 2", "f32 2"))


def test_every_other_op_has_an_infer_rule():
    """The reader finds an op by its registered rules, which do not compile without `infer`."""
    files = [path for path in SOURCE.rglob("*") if path.suffix in (".h", ".cpp")]
    files = [path for path in files if path.parent.name != "patterns"]  # No graph has these.
    declared = re.findall(r'\bOp \w+\{"(\w+)"\}', "".join(path.read_text() for path in files))
    ops = set(declared) - NEVER_RECORDED - set(WITH_PAYLOAD)
    assert len(ops) > 50
    for op in ops:
        with pytest.raises(RuntimeError, match=f"valid: {op} "):
            mx.import_function(forged(op, [], "", "bool 2 2"))

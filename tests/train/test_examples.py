"""The Python example. CTest runs the C++ one."""

import re
import sys
from pathlib import Path

from cli.commands import call

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def test_tiny_transformer():
    output = call(sys.executable, EXAMPLES / "tiny_transformer.py").stdout
    losses = [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", output)]
    assert losses[-1] < losses[0] / 10
    reports = re.findall(r"(\d+) bytes, loss \S+, (\d+) of 100", output)
    (size, right), (packed_size, packed_right) = (map(int, report) for report in reports)
    assert packed_size < size / 4
    assert min(right, packed_right) >= 90
    assert len(re.findall(r"^[a-z]+ times [a-z]+ is \d+\.$", output, re.MULTILINE)) == 5

"""The kernels that are chosen for AMD and for Intel, both on whichever processor this is."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from quant.reference import (
    NAMED,
    assert_product,
    int8_activations,
    random_packed,
    to_array,
    to_numpy,
)

NAMES = [
    *("affine2g64", "affine3g32", "affine4g32", "affine4g64", "affine4g128", "affine8g64"),
    *("mxfp4", "q4_0", "q4_1", "q4_k", "q6_k", "q8_0"),
]
# Rows of less than one strip, of whole strips and with a partial one, and rows that do not adjoin.
SIZES = [(70, 256, 1), (131, 1024, 1), (37, 1280, 1), (99, 1280, 2), (50, 1024, -1)]


def print_digests():
    """Checks each product against float64, and prints a line that stands for its bits."""
    rng = np.random.default_rng(0)
    for name in NAMES:
        for rows, columns, row_step in SIZES:
            weight = random_packed(rng, NAMED[name], (rows, columns), "bfloat16")
            weight = weight.map(lambda part, step=row_step: part[::step])
            for tokens, int8 in ((1, True), (3, True), (32, True), (53, True), (2, False)):
                x = to_array(rng.standard_normal((tokens, columns)), "bfloat16")
                with int8_activations(int8):
                    actual = weight.matmul(x)
                    assert_product(actual, to_numpy(x), weight.operand(True))
                digest = hashlib.sha256(to_numpy(actual).tobytes()).hexdigest()
                print(name, rows, columns, tokens, digest)


def digests(tuning):
    program = "from quant.test_tuning import print_digests; print_digests()"
    environment = os.environ | {"BRAZEN_TUNING": tuning, "BRAZEN_DEVICE": "cpu"}
    tests = Path(__file__).parents[1]
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, env=environment, cwd=tests, text=True).splitlines()


@pytest.mark.cpu
def test_both_tunings_give_the_same_bits():
    amd = digests("amd")
    assert len(amd) == 5 * len(SIZES) * len(NAMES)
    assert amd == digests("intel")

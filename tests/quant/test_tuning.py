"""The kernels that are chosen for AMD and for Intel, both on whichever processor this is."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

from cli.commands import environment, python
from quant.reference import NAMED, int8_activations, random_packed, to_numpy
from quant.test_matmul import SPECIAL, activations, check

FORMATS = [*SPECIAL, *(NAMED[name] for name in ("affine8g64", "q6_k"))]
# Rows of less than one tile, of whole tiles and with a partial one, and rows that do not adjoin.
SIZES = [(70, 256, 1), (131, 1024, 1), (37, 1280, 1), (99, 1280, 2), (50, 1024, -1)]


def print_digests():
    """Checks each product against float64, and prints a line that stands for its bits."""
    rng = np.random.default_rng(0)
    for format in FORMATS:
        for rows, columns, row_step in SIZES:
            weight = random_packed(rng, format, (rows, columns), "bfloat16")
            weight = weight.map(lambda part, step=row_step: part[::step])
            for tokens, int8 in (
                (1, True),
                (3, True),
                (7, True),
                (13, True),
                (32, True),
                (53, True),
                (2, False),
            ):
                x = activations(rng, weight, (tokens,), "bfloat16")
                x[::2, 3::250] *= 100  # Outliers.
                with int8_activations(int8):
                    actual = check(weight, x)
                digest = hashlib.sha256(to_numpy(actual).tobytes()).hexdigest()
                print(format, rows, columns, tokens, digest)


def digests(tuning):
    program = "from quant.test_tuning import print_digests; print_digests()"
    variables = environment(Path(__file__).parents[1], BRAZEN_TUNING=tuning)
    return python(program, env=variables).stdout.splitlines()


@pytest.mark.cpu
def test_both_tunings_give_the_same_bits():
    amd = digests("amd")
    assert len(amd) == 7 * len(SIZES) * len(FORMATS)
    assert amd == digests("intel")

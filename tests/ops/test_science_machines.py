"""Convolutions, transforms and factorisations under other instruction sets and thread counts."""

from pathlib import Path

import pytest

import brazen.core as mx
from ops.test_dense_machines import LEVELS, run_python

HARNESS = Path(__file__).parents[1] / "harness" / "test_cases.py"

DIGESTS = """
import hashlib
import brazen.core as mx

def draw(*shape):
    return mx.random.normal(shape)

mx.random.seed(0)
results = [
    mx.conv2d(draw(2, 30, 30, 40), draw(50, 3, 3, 40)),
    mx.conv1d(draw(1, 900, 64), draw(64, 3, 16), groups=4),
    mx.conv1d(draw(1, 900, 70), draw(70, 4, 1), groups=70),
    mx.convolve(draw(90000), draw(70)),
    mx.fft.fft2(draw(300, 257)),
    mx.linalg.inv(draw(300, 300)),
    mx.linalg.svd(draw(30, 40, 40))[0],
]
for result in results:
    print(hashlib.sha256(bytes(mx.contiguous(result))).hexdigest())
"""


@pytest.mark.parametrize("level", LEVELS[: LEVELS.index(mx.device_info()["instruction_set"])])
def test_lower_instruction_sets(level):
    chosen = "test_values and (fft or depthwise or hadamard)"
    assert " passed" in run_python("-m", "pytest", "-qx", "-k", chosen, HARNESS, BRAZEN_ISA=level)


def test_results_do_not_depend_on_the_thread_count():
    alone, shared = (
        run_python("-c", DIGESTS, BRAZEN_THREADS=count, OPENBLAS_NUM_THREADS=count)
        for count in "13"
    )
    assert len(alone.split()) == 7
    assert shared == alone

"""Convolutions, transforms and factorisations under different thread counts."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.cpu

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


def digests(threads):
    variables = os.environ | {"BRAZEN_THREADS": threads, "OPENBLAS_NUM_THREADS": threads}
    return subprocess.check_output([sys.executable, "-c", DIGESTS], env=variables).split()


def test_results_do_not_depend_on_the_thread_count():
    alone = digests("1")
    assert len(alone) == 7
    assert digests("3") == alone

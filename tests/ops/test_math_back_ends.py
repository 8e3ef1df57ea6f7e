"""The elementwise and reduction kernels under other instruction sets and thread counts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import brazen.core as mx

pytestmark = pytest.mark.cpu

LEVELS = ["portable", "avx2", "avx512"]
DIGEST = """
import hashlib, numpy as np, brazen.core as mx
a = mx.array(np.random.default_rng(0).normal(size=(2, 600_000)).astype(np.float32))
results = [
    f(x, axis)
    for f in (mx.sum, mx.var, mx.argmax, mx.cumsum, mx.softmax, mx.logsumexp)
    for x in (a, a.reshape(1000, -1))
    for axis in (0, 1)
]
print(hashlib.sha256(b"".join(np.array(x).tobytes() for x in results)).hexdigest())
"""


def run(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_results_do_not_depend_on_the_thread_count():
    assert run("-c", DIGEST, BRAZEN_THREADS="1") == run("-c", DIGEST, BRAZEN_THREADS="3")


@pytest.mark.parametrize("level", LEVELS[:-1])
def test_lower_instruction_sets(level):
    if LEVELS.index(level) >= LEVELS.index(mx.device_info()["instruction_set"]):
        pytest.skip("This level is the active one, or past what the processor has.")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("vector_math", "reduce")]
    chosen = "vector_math or nan_wins or softmax_and or long_line or half_types"
    run("-m", "pytest", "-q", "-x", "-k", chosen, *files, BRAZEN_ISA=level)

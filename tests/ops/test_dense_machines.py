"""The dense and fused kernels under other instruction sets and thread counts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import brazen.core as mx

pytestmark = pytest.mark.cpu

LEVELS = ["portable", "avx2", "avx512"]
FILES = [Path(__file__).with_name(f"test_{name}.py") for name in ("matmul", "attention", "fast")]

# Sizes at which each kernel cuts its work differently for each number of threads.
DIGESTS = """
import hashlib
import brazen.core as mx

def draw(*shape):
    return mx.random.normal(shape)

def attend(q, k):
    return mx.fast.scaled_dot_product_attention(q, k, k, scale=0.2, mask="causal", window_size=700)

mx.random.seed(0)
results = [
    draw(300, 600) @ draw(600, 400),
    draw(3, 600) @ draw(600, 1500),
    draw(3, 600) @ draw(1500, 600).T,
    draw(2, 70000) @ draw(70000, 2),
    draw(9, 90, 300) @ draw(9, 300, 90),
    mx.block_masked_mm(draw(300, 600), draw(600, 400), 32, None, draw(10, 19) > 0),
    attend(draw(1, 6, 1, 64), draw(1, 3, 900, 64)),
    attend(draw(1, 4, 300, 32), draw(1, 1, 900, 32)),
    *mx.grad(lambda q, k: attend(q, k).sum(), (0, 1))(draw(1, 4, 300, 32), draw(1, 1, 400, 32)),
]
for result in results:
    print(hashlib.sha256(bytes(mx.contiguous(result))).hexdigest())
"""


def run_python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("level", LEVELS[:-1])
def test_lower_instruction_sets(level):
    if LEVELS.index(level) >= LEVELS.index(mx.device_info()["instruction_set"]):
        pytest.skip("This level is the one in use, or the processor lacks it.")
    report = run_python("-m", "pytest", "-qx", "-k", "test_kernel", *FILES, BRAZEN_ISA=level)
    assert " passed" in report


def test_results_do_not_depend_on_the_thread_count():
    alone, *others = (run_python("-c", DIGESTS, BRAZEN_THREADS=count) for count in "125")
    assert len(alone.split()) == 10
    assert others == [alone, alone]

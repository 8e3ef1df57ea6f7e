"""Results do not depend on the number of threads."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.cpu

# Sizes at which each kernel cuts its work differently for each number of threads.
DIGESTS = """
import hashlib
import brazen.core as mx

def draw(*shape):
    return mx.random.normal(shape)

def attend(q, k):
    return mx.fast.scaled_dot_product_attention(q, k, k, scale=0.2, mask="causal", window_size=700)

def attend_paged(*sequences):
    pool, table = [draw(200, 2, 32, 64)], mx.array(sequences)
    pages = mx.random.permutation(200).astype(mx.int32)
    return mx.fast.paged_attention(draw(99, 8, 64), pool, pool, table, pages, scale=0.2)

def recur(rule, steps, heads):
    def run(k, v, gate):
        return mx.fast.linear_recurrence(k, k, v, mx.sigmoid(gate), rule=rule, norm_eps=1e-6)
    inputs = [draw(1, steps, 1, 128), draw(1, steps, heads, 200), draw(1, steps, heads)]
    results, gradients = mx.vjp(run, inputs, run(*inputs))
    return mx.concatenate([a.flatten() for a in results + gradients])

def scan(x, b):
    return mx.fast.selective_scan(x, x * x, b, b, -mx.ones((300, 16)), mx.ones(300))[0].sum()

mx.random.seed(0)
long = draw(2, 600_000)
results = [
    *(
        f(x, axis)
        for f in (mx.sum, mx.var, mx.argmax, mx.cumsum, mx.softmax, mx.logsumexp)
        for x in (long, long.reshape(1000, -1))
        for axis in (0, 1)
    ),
    mx.square(long - 1).mean(),
    long.reshape(1000, -1) / mx.abs(long.reshape(1000, -1)).sum(-1, keepdims=True),
    mx.fast.filter_logits(long.reshape(8, -1), top_p=0.9),
    draw(300, 600) @ draw(600, 400),
    draw(3, 600) @ draw(600, 1500),
    draw(3, 600) @ draw(1500, 600).T,
    draw(2, 70000) @ draw(70000, 2),
    draw(9, 90, 300) @ draw(9, 300, 90),
    mx.block_masked_mm(draw(300, 600), draw(600, 400), 32, None, draw(10, 19) > 0),
    attend(draw(1, 6, 1, 64), draw(1, 3, 900, 64)),
    attend(draw(1, 4, 300, 32), draw(1, 1, 900, 32)),
    *mx.grad(lambda q, k: attend(q, k).sum(), (0, 1))(draw(1, 4, 300, 32), draw(1, 1, 400, 32)),
    attend_paged((0, 1, 4000, 0), (1, 9, 1000, 125), (10, 1, 30, 160)),
    attend_paged((0, 1, 3000, 0), (1, 90, 300, 100)),
    mx.conv2d(draw(2, 30, 30, 40), draw(50, 3, 3, 40)),
    mx.conv1d(draw(1, 900, 64), draw(64, 3, 16), groups=4),
    mx.conv1d(draw(1, 900, 70), draw(70, 4, 1), groups=70),
    mx.convolve(draw(90000), draw(70)),
    recur("delta", 3, 1),
    recur("delta", 40, 1),
    recur("linear", 40, 12),
    *mx.grad(scan, (0, 1))(draw(1, 40, 300), draw(1, 40, 16)),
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
    alone, *others = map(digests, "1235")
    assert len(alone) == 51
    assert others == [alone] * 3

"""E4M3 products on the GPU, alone and in the engine."""

import re

import numpy as np
import pytest

import brazen.core as mx
from brazen.lm.engine import fp8
from compat.architectures import read_model
from cuda.runtime.test_transfers import traced
from cuda.test_models import WIDE, Modules, written
from quant import test_fp8 as anywhere
from quant.test_fp8 import DTYPES, check_codes, check_product, random_codes, random_rows

test_ties_and_the_ends_of_the_range = anywhere.test_ties_and_the_ends_of_the_range
test_a_row_that_is_not_finite_has_no_scale = anywhere.test_a_row_that_is_not_finite_has_no_scale
test_views = anywhere.test_views


@pytest.fixture
def tensor_cores():
    if not fp8.has_tensor_cores():
        pytest.skip("needs FP8 tensor cores")


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", DTYPES)
def test_codes_and_scales(dtype):
    for shape in [(3, 1, 48), (2, 4112), (2, 16400)]:
        check_codes(random_rows(shape, dtype))


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 16, 16), (97, 48, 528), (6, 5, 32), (256, 128, 4096)]
)
def test_products(m, n, k, dtype):
    a, b = random_codes(m, 1, k), random_codes(n, k)
    check_product(mx.fast.fp8_matmul(mx.array(a), mx.array(b), dtype), a, b)


def test_a_replayed_product_follows_its_input():
    b = random_codes(32, 64)
    weights = mx.array(b) + 0
    for turn in range(8):
        x = random_rows((100 + turn, 64), "bfloat16")[:100] + 0
        mx.eval(x, weights)
        product = x
        for _ in range(20):
            codes, _ = mx.fast.quantize_fp8(mx.depends(x, product))
            product = mx.fast.fp8_matmul(codes, weights)
        del codes
        check_product(product, np.array(mx.fast.quantize_fp8(x)[0]), b)


def test_the_library_takes_the_codes_as_they_are(tensor_cores, tmp_path):
    """Those that it refuses are decoded first, as they must be for five columns."""
    program = """
        codes = mx.array(np.ones((6144, 512), np.uint8))
        for m, n in [(1, 16), (97, 48), (256, 6144)]:
            mx.eval(mx.fast.fp8_matmul(codes[:m], codes[:n]))
        mx.eval(mx.exp(host))
        mx.eval(mx.fast.fp8_matmul(codes[:9], codes[:5]))
    """
    spans = traced(tmp_path, program, ("compile", "load a kernel"))
    assert re.search("row::(exp|from_fp8)", str(spans))[1] == "exp"
    assert "row::from_fp8" in str(spans)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16])
def test_the_engine_scores_as_the_cpu_does(tensor_cores, tmp_path, monkeypatch, dtype):
    from brazen.lm import Engine

    path = written(tmp_path, "llama", {"bits": 4, "group_size": 64}, **WIDE)
    prompts = np.random.default_rng(0).integers(0, 90, (2, 50)).tolist()

    def logprobs(**options):
        model = read_model(Modules, path)
        model.set_dtype(dtype)
        with Engine(model, cache_bytes=1 << 22, context_length=128, **options) as engine:
            results = engine.generate(prompts, 1, logprobs=0, score_prompt=True)
        return np.array([[score.logprob for score in each.prompt_scores[1:]] for each in results])

    found = logprobs(activations="fp8", kv_bits=8)
    monkeypatch.setattr(fp8, "has_tensor_cores", lambda: True)
    with mx.stream(mx.cpu):
        plain, expected = logprobs(), logprobs(activations="fp8")
    # Once one activation rounds the other way, all later ones may.
    noise = np.abs(expected - plain).mean()
    assert 0 < noise < plain.std() / 5
    assert noise / 2 < np.abs(found - plain).mean() < 2 * noise

"""What cards other than Hopper do differently. Any GPU passes these cases, and without one the
simulator runs them with the limits of each of those cards."""

import re
import sys

import numpy as np
import pytest

import brazen.core as mx
from cli.commands import call, environment
from cuda import test_attention, test_elementwise, test_indexing
from cuda.simulator.driver import FOLDER
from cuda.test_dense import assert_like
from quant.reference import NAMED, assert_product, random_packed, to_array, to_numpy
from support.dense import exact, normal

CARDS = {
    "T4 without memory pools": {"BRAZEN_SIM_ARCH": 75, "BRAZEN_SIM_POOLS": 0},
    "RTX 30": {"BRAZEN_SIM_ARCH": 86},
    "RTX 50": {"BRAZEN_SIM_ARCH": 120},
}


@pytest.mark.no_gpu
@pytest.mark.skipif(not (FOLDER / "libcuda.so.1").exists(), reason="no simulator")
@pytest.mark.parametrize("card", CARDS)
def test_on_the_simulator(card, tmp_path):
    simulated = {"BRAZEN_CUDA_LIBRARIES": FOLDER, "BRAZEN_CACHE_DIR": tmp_path}
    variables = environment(BRAZEN_DEVICE="gpu", **simulated, **CARDS[card])
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-m", "not no_gpu and not large"]
    summary = call(*command, env=variables).stdout
    assert re.search(r"\d+ passed, (1 skipped, )?\d+ deselected", summary)  # Some lack gemv_sm90.


@pytest.mark.parametrize(("name", "tokens"), [("affine4g64", 1), ("q8_0", 2), ("q6_k", 40)])
def test_quantized_products_fit_in_shared_memory(name, tokens):
    rng = np.random.default_rng(0)
    weight = random_packed(rng, NAMED[name], (24, 4352), "bfloat16")
    x = to_array(rng.standard_normal((tokens, 4352)), "bfloat16")
    assert_product(weight.matmul(x), to_numpy(x), weight.values.T)


def test_long_rows_keep_the_kernel_that_rounds_no_weight():
    if mx.device_info()["compute_capability_major"] < 9:
        pytest.skip("gemv_sm90 needs sm_90")
    rng = np.random.default_rng(3)
    weight = random_packed(rng, NAMED["affine4g64"], (160, 4608), "bfloat16")
    x = to_array(rng.standard_normal((16, 4608)), "bfloat16")
    assert_product(weight.matmul(x), to_numpy(x), weight.values.T, exact=True)


@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (40, 40)])
def test_wide_heads_fit_in_shared_memory(queries, keys):
    inputs = test_attention.make(queries, keys, (256, 256), "float16", heads=(1, 1))
    test_attention.check(inputs, "causal", backward=False)


def test_gathered_tiles_fit_in_shared_memory():
    rng = np.random.default_rng(1)
    a, b = normal(rng, (2, 1, 400), "bfloat16"), normal(rng, (3, 400, 24), "bfloat16")
    assert_like(mx.gather_mm(a, b, rhs_indices=mx.array([2, 0])), lambda a, b: a @ b[[2, 0]], a, b)


@pytest.mark.parametrize(
    ("m", "n", "k", "layout"),
    [
        (64, 67, 69, "transposed"),
        pytest.param(70, 64, 300, "sliced", marks=pytest.mark.large),
        pytest.param(2100, 33_000, 64, "dense", marks=pytest.mark.large),
    ],
)
def test_bfloat16_products_keep_their_range(m, n, k, layout):
    """Turing multiplies float16 copies, whose range is far narrower."""
    rng = np.random.default_rng(2)
    a, b = (normal(rng, shape, "bfloat16", layout) for shape in ((m, k), (k, n)))
    added = normal(rng, (n,), "bfloat16")
    assert_like(mx.addmm(added, a, b, 2.0, 0.5), lambda a, b, c: 2 * a @ b + c / 2, a, b, added)
    a, b = (
        to_array(exact(factor) * 2.0 ** rng.integers(-50, 50, lines), "bfloat16")
        for factor, lines in ((a, (m, 1)), (b, n))
    )
    assert_like(a @ b, np.matmul, a, b)


def test_small_bfloat16_values_count_where_the_large_ones_meet_zeros():
    a, b = np.zeros((64, 64)), np.zeros((64, 64))
    a[:3, :2] = [2.0**60, 3], [2.0**60, -(2.0**-60)], [np.nan, 1]
    b[1, :2] = 5, np.inf
    product = to_numpy(to_array(a, "bfloat16") @ to_array(b, "bfloat16"))
    assert product[:2, :3].tolist() == [[15, np.inf, 0], [-5 * 2.0**-60, -np.inf, 0]]
    assert np.isnan(product[2]).all()


@pytest.mark.sanitize
def test_a_transposing_copy_and_random_bits():
    test_elementwise.test_transposing_copies("float16", (0, 2, 1))
    test_indexing.test_random_numbers_are_the_cpus(mx.float32, 1001)


def test_large_blocks_are_reused_and_given_back():
    mx.clear_cache()
    sizes = [300_000, 290_000, 1_000_000, 300_000, 2_100_000, 280_000]
    kept = mx.array(np.arange(400_000, dtype=np.int32))
    for size in sizes:
        values = np.arange(size, dtype=np.int32)
        assert mx.array(values)[-3:].sum().item() == values[-3:].sum()
        assert kept[size % 1000 :: 100_000].sum().item() == 600_000
    assert mx.get_cache_memory() >= 4 * max(sizes)
    mx.clear_cache()
    assert mx.get_cache_memory() == 0

"""The gemv kernels, which take a few rows of x, against float64 products."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import brazen.core as mx
from cuda.test_quantized_matmul import VARIABLE, activations
from quant.reference import FORMATS, KINDS, NAMED, NF4, assert_product, random_packed, to_numpy

every_kind = pytest.mark.parametrize("format", KINDS, ids=str)
DTYPES = ["float32", "float16", "bfloat16"]
KERNELS = ["gemv", "gemv_sm90", "gemv_transposed"]
not_transposed = pytest.mark.parametrize("transpose", KERNELS[:2], indirect=True)


def force(monkeypatch, kernel):
    """On a card with little shared memory, gemv takes what is too large for gemv_sm90."""
    if kernel == "gemv_sm90" and mx.device_info()["compute_capability_major"] < 9:
        pytest.skip("gemv_sm90 needs sm_90")
    monkeypatch.setenv(VARIABLE, f"{kernel},gemv")


@pytest.fixture(params=KERNELS)
def transpose(request, monkeypatch):
    """Forces each kernel in turn, and gives the `transpose` of the products that it takes."""
    force(monkeypatch, request.param)
    return request.param != "gemv_transposed"


def check(rng, weight, leading, dtype, transpose=True):
    x = activations(rng, weight, leading, transpose, dtype)
    assert_product(weight.matmul(x, transpose), to_numpy(x), weight.operand(transpose), exact=True)


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_format(format, dtype, transpose):
    rng = np.random.default_rng(0)
    # An odd number of groups puts the rows of most formats at every alignment.
    weight = random_packed(rng, format, (19, 1024 + format.group_size), dtype)
    check(rng, weight, (2,), dtype, transpose)


@pytest.mark.sanitize
def test_nf4_whose_weights_may_be_rounded(transpose):
    rng = np.random.default_rng(0)
    weight = random_packed(rng, NF4, (19, 1088))
    x = activations(rng, weight, (2,), transpose, "float16")
    assert_product(weight.matmul(x, transpose), to_numpy(x), weight.operand(transpose))


@every_kind
@pytest.mark.parametrize("tokens", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_count_of_rows(format, tokens, dtype, transpose):
    rng = np.random.default_rng(1)
    check(rng, random_packed(rng, format, (33, 768), dtype), (tokens,), dtype, transpose)


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    name=st.sampled_from(["affine4g64", "affine3g32", "nvfp4", "mxfp8", "q5_0", "q6_k"]),
    rows=st.integers(1, 300),
    columns=st.integers(1, 300) | st.integers(1, 5000),
)
def test_random_sizes(name, transpose, rows, columns):
    rng, format = np.random.default_rng([rows, columns]), NAMED[name]
    columns += -columns % format.group_size
    check(rng, random_packed(rng, format, (rows, columns), "float16"), (1,), "float16", transpose)


@pytest.mark.large
@every_kind
@pytest.mark.parametrize("shape", [(40001, 256), (9001, 2304), (3, 70 * 1024)])
def test_blocks_that_take_many_tiles(format, transpose, shape):
    rng = np.random.default_rng(2)
    check(rng, random_packed(rng, format, shape, "bfloat16"), (1,), "bfloat16", transpose)


@pytest.mark.parametrize(
    "format", [*KINDS, pytest.param(NAMED["mxfp8"], marks=pytest.mark.sanitize)], ids=str
)
def test_a_window_sees_nothing_around_it(format, transpose):
    """Copies to shared memory begin before a row that is not aligned, and go on past its end."""
    rng = np.random.default_rng(3)
    weight = random_packed(rng, format, (18, 5 * format.group_size), "bfloat16")

    def framed(part):
        group = part.shape[-1] // 5
        # Ones in every bit are NaN in any scale, and in mxfp8's codes.
        frame = np.full((20, 7 * group * part.itemsize), 0xFF, np.uint8)
        whole = mx.array(frame).view(part.dtype)
        whole[1:-1, group:-group] = part
        return whole[1:-1, group:-group]

    weight.parts = [framed(part) for part in weight.parts]
    check(rng, weight, (2,), "bfloat16", transpose)


@pytest.mark.parametrize("name", ["affine4g64", "affine8g64"])
@pytest.mark.parametrize(("heads", "queries"), [(1, 1), (4, 1), (3, 2)])
def test_a_quantized_cache(name, transpose, heads, queries):
    rng = np.random.default_rng(4)
    cache = random_packed(rng, NAMED[name], (2, 2, 1, 256, 128), "bfloat16")
    filled = cache.map(lambda a: a[..., :201, :])
    check(rng, filled, (2, 2, heads, queries), "bfloat16", transpose)


@pytest.mark.parametrize("index", [mx.uint8, mx.int16, mx.uint32, mx.int64], ids=str)
def test_experts_for_one_token(transpose, index):
    rng = np.random.default_rng(5)
    experts = random_packed(rng, NAMED["mxfp4"], (6, 40, 352))
    x = activations(rng, experts, (1, 1, 1), transpose, "bfloat16")
    chosen = np.array([[5, 0, 3]])
    actual = experts.gather(x, rhs=mx.array(chosen).astype(index), transpose=transpose)
    assert_product(actual, to_numpy(x), experts.operand(transpose)[chosen], exact=True)


@pytest.mark.parametrize(("lhs", "rhs"), [(0, 3), (0, -1), (2, 0), (0, 2**40)])
def test_an_index_out_of_range_is_an_error(transpose, lhs, rhs):
    rng = np.random.default_rng(6)
    experts = random_packed(rng, NAMED["affine4g64"], (3, 64, 64))
    x = activations(rng, experts, (2, 1), transpose, "float32")
    indices = [mx.array([1, each], mx.int64) for each in (lhs, rhs)]
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(experts.gather(x, *indices, transpose=transpose))
    check(rng, experts, (3, 1), "float32", transpose)


@every_kind
@pytest.mark.parametrize("columns", [1536, 4096 + 256, 8192])
@not_transposed
def test_long_rows_of_several_products(format, columns, transpose):
    rng = np.random.default_rng(7)
    weight = random_packed(rng, format, (5, 21, columns + format.group_size), "float16")
    check(rng, weight, (5, 1), "float16", transpose)


@pytest.mark.sanitize
@pytest.mark.parametrize(("name", "tokens"), [("affine4g64", 1), ("q6_k", 3)])
@not_transposed
def test_more_blocks_than_run_at_once(name, tokens, transpose):
    rng = np.random.default_rng(8)
    experts = random_packed(rng, NAMED[name], (3, 35, 2304), "bfloat16")
    x = activations(rng, experts, (tokens,), transpose, "bfloat16")
    chosen = rng.integers(0, 3, 2 * mx.device_info()["multiprocessors"] + 1)
    actual = experts.gather(x, rhs=mx.array(chosen))
    assert_product(actual, to_numpy(x), experts.operand(True)[chosen], exact=True)


@pytest.mark.sanitize
@pytest.mark.parametrize("name", ["affine3g32", "nvfp4", "q5_0"])
def test_the_last_row_ends_inside_a_vector(name, transpose):
    rng, format = np.random.default_rng(9), NAMED[name]
    weight = random_packed(rng, format, (131, 4096 + format.group_size), "float16")
    check(rng, weight, (1,), "float16", transpose)


@pytest.mark.sanitize
@pytest.mark.parametrize("transpose", ["gemv_transposed"], indirect=True)
@pytest.mark.parametrize(("columns", "tokens"), [(32, 1), (128, 3), (288, 2)])
def test_split_k_repeats_exactly(transpose, columns, tokens):
    rng = np.random.default_rng(10)
    weight = random_packed(rng, NAMED["affine4g32"], (2500, columns), "float32")
    x = activations(rng, weight, (tokens,), transpose, "float32")
    first, second = (weight.matmul(x, transpose) for _ in range(2))
    assert_product(first, to_numpy(x), weight.operand(transpose), exact=True)
    assert mx.array_equal(first, second).item()


@pytest.mark.sanitize
@pytest.mark.parametrize("transpose", ["gemv_transposed"], indirect=True)
def test_so_many_splits_that_a_second_launch_adds_them(transpose):
    """The simulator splits that often only if BRAZEN_SIM_PROCESSORS is 16 or more."""
    rng = np.random.default_rng(11)
    weight = random_packed(rng, NAMED["nvfp4"], (2, 6500, 112), "float16")
    check(rng, weight, (2, 3), "float16", transpose)

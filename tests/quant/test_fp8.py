"""`fast.quantize_fp8` and `fast.fp8_matmul`, against float64."""

import numpy as np
import pytest

import brazen.core as mx
from quant.reference import E4M3, ROUNDING, to_array, to_numpy

DTYPES = ["float32", "float16", "bfloat16"]


def reference_codes(x):
    """The nearest of all E4M3 numbers, and of two the even one; and each row's scale."""
    peaks = np.maximum(np.abs(x).max(-1, keepdims=True), 448 * 2.0**-126)
    scales = 2.0 ** np.ceil(np.log2(peaks / 448))
    middles = (E4M3[:126] + E4M3[1:127]) / 2
    low, high = (np.searchsorted(middles, np.abs(x) / scales, side) for side in ("left", "right"))
    return (np.where(low % 2 == 0, low, high) + 128 * np.signbit(x)).astype(np.uint8), scales


def check_codes(x):
    codes, scales = mx.fast.quantize_fp8(x)
    expected, expected_scales = reference_codes(to_numpy(x))
    assert (codes.dtype, scales.dtype) == (mx.uint8, mx.bfloat16)
    np.testing.assert_array_equal(to_numpy(scales), expected_scales, strict=True)
    np.testing.assert_array_equal(np.array(codes), expected, strict=True)


def random_rows(shape, dtype):
    rng = np.random.default_rng(shape)
    sizes = 2.0 ** rng.uniform(-8, 8, (*shape[:-1], 1)) * 2.0 ** rng.uniform(-14, 0, shape)
    return to_array(rng.standard_normal(shape) * sizes, dtype)


def random_codes(*shape):
    return reference_codes(np.random.default_rng(shape).standard_normal(shape))[0]


def check_product(product, a, b):
    """Tensor cores cut each term to the 14 bits of the running sum."""
    left, right = E4M3[a], E4M3[b].T
    expected, dtype = left @ right, str(product.dtype).rsplit(".", 1)[-1]
    sum_error = 2.0**-8 if mx.default_device() == mx.gpu else 2.0**-20
    bound = ROUNDING[dtype] * np.abs(expected) + sum_error * (np.abs(left) @ np.abs(right))
    assert product.shape == expected.shape
    assert np.all(np.abs(to_numpy(product) - expected) <= bound)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(16,), (3, 1, 48), (5, 1040), (0, 32)], ids=str)
def test_codes_and_scales(shape, dtype):
    check_codes(random_rows(shape, dtype))


def test_ties_and_the_ends_of_the_range():
    middles = np.resize((E4M3[:126] + E4M3[1:127]) / 2, 127)
    peaks = [448, np.nextafter(np.float32(448), np.float32(512)), 3.4e38]
    rows = [[peak, *middles] for peak in peaks] + [[0] * 128, [1e-38] * 128, [-7 * 2.0**-120] * 128]
    check_codes(to_array(rows))


def test_a_row_that_is_not_finite_has_no_scale():
    x = np.ones((4, 32))
    x[:3, 9] = np.inf, -np.inf, np.nan
    _, scales = mx.fast.quantize_fp8(to_array(x, "float16"))
    np.testing.assert_array_equal(to_numpy(scales)[:, 0], [np.nan] * 3 + [2.0**-8])


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32])
@pytest.mark.parametrize(
    ("rows", "n", "k"), [((), 16, 16), ((37, 1), 48, 528), ((2, 3), 5, 32), ((0,), 16, 16)], ids=str
)
def test_products(rows, n, k, dtype):
    a, b = random_codes(*rows, k), random_codes(n, k)
    check_product(mx.fast.fp8_matmul(mx.array(a), mx.array(b), dtype), a, b)


def test_views():
    x = random_rows((35, 33), "bfloat16")
    for view in (x[:, 1:], x[1:33].T, x.flatten()[1:65], mx.broadcast_to(x[0, 0], (2, 16))):
        check_codes(view)
    a, b = random_codes(7, 33), random_codes(32, 16)
    check_product(mx.fast.fp8_matmul(mx.array(a)[:, 1:], mx.array(b).T), a[:, 1:], b.T)


def test_refusals():
    codes = mx.zeros((4, 32), mx.uint8)
    for call, message in [
        (lambda: mx.fast.quantize_fp8(mx.ones((4, 24))), "multiple of 16"),
        (lambda: mx.fast.quantize_fp8(mx.ones((4, 0))), "multiple of 16"),
        (lambda: mx.fast.quantize_fp8(codes), "uint8"),
        (lambda: mx.fast.fp8_matmul(codes, codes[:, :16]), r"must have shape \(N, 32\)"),
        (lambda: mx.fast.fp8_matmul(codes, mx.ones((4, 32))), "uint8"),
        (lambda: mx.fast.fp8_matmul(codes, codes, mx.float16), "cannot be float16"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

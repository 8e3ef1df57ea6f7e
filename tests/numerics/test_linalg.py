"""`linalg` of matrices whose entries are near the limits of their type.

Each function is homogeneous, so its value and gradient there follow from those at an ordinary size.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import brazen.core as mx
from harness.inputs import dtype_named, widened

la = mx.linalg
MATRIX = np.array([[4, 1, 0.5, -1], [1, 3, 0.25, 0], [0.5, 0.25, 2, 0.5], [-1, 0, 0.5, 6]]) / 8
RIGHT = np.array([1.0, -2, 3, 0.5])


def right(a):
    return mx.array(RIGHT, a.dtype)


def product_of_lu(a):
    _, lower, upper = la.lu(a)
    return lower @ upper


def packed_product(a):
    packed = la.lu_factor(a)[0]
    return (mx.tril(packed, -1) + mx.eye(4, dtype=a.dtype)) @ mx.triu(packed)


def norm(order):
    return "norm", 1, lambda a: la.norm(a, order), lambda a: np.linalg.norm(a, order)


# The name, the degree in the matrix's scale, the function and its reference.
CASES = [
    *map(norm, [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]),
    ("solve", -1, lambda a: la.solve(a, right(a)), lambda a: np.linalg.solve(a, RIGHT)),
    (
        "solve_triangular",
        -1,
        lambda a: la.solve_triangular(a, right(a)),
        lambda a: np.linalg.solve(np.tril(a), RIGHT),
    ),
    ("inv", -1, la.inv, np.linalg.inv),
    ("pinv", -1, la.pinv, np.linalg.pinv),
    ("tri_inv", -1, la.tri_inv, lambda a: np.linalg.inv(np.tril(a))),
    ("cholesky", 0.5, la.cholesky, np.linalg.cholesky),
    ("cholesky_inv", -1, lambda a: la.cholesky_inv(la.cholesky(a)), np.linalg.inv),
    ("lu", 1, product_of_lu, lambda a: a),
    ("lu_factor", 1, packed_product, lambda a: a),
    ("qr", 0, lambda a: abs(la.qr(a)[0]), lambda a: abs(np.linalg.qr(a)[0])),
    ("qr", 1, lambda a: abs(la.qr(a)[1]), lambda a: abs(np.linalg.qr(a)[1])),
    ("svd", 0, lambda a: abs(la.svd(a)[0]), lambda a: abs(np.linalg.svd(a)[0])),
    ("svd", 1, lambda a: la.svd(a)[1], lambda a: np.linalg.svd(a)[1]),
    ("eigh", 0, lambda a: abs(la.eigh(a)[1]), lambda a: abs(np.linalg.eigh(a)[1])),
    ("eigvalsh", 1, la.eigvalsh, np.linalg.eigvalsh),
    (
        "slogdet",
        0,
        lambda a: la.slogdet(a)[1] - 2 * la.slogdet(a[:2, :2])[1],
        lambda a: np.linalg.slogdet(a)[1] - 2 * np.linalg.slogdet(a[:2, :2])[1],
    ),
    (
        "cross",
        1,
        lambda a: la.cross(a[:, :3], right(a)[:3]),
        lambda a: np.cross(a[:, :3], RIGHT[:3]),
    ),
]
# They give complex64, and have no derivative.
SPECTRA = {"eig": lambda a: la.eig(a)[0], "eigvals": la.eigvals}
# Those that the tests of single inputs cover.
OTHERS = {"det"}


@pytest.mark.parametrize("exponent", [-0.9, 0.9])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_scaled_matrices(case, dtype, exponent):
    _, degree, function, reference = case
    info = np.finfo(dtype)
    # The gradient of an inverse is as large as its square.
    scale = 4.0 ** int(exponent * info.maxexp / (4 if degree < 0 else 2))
    a = mx.array(MATRIX * scale, dtype_named(dtype))
    tolerance = 4 * info.maxexp * info.eps
    expected = reference(MATRIX)
    assert_allclose(widened(function(a)) / scale**degree, expected, tolerance, tolerance)

    def total(a):
        result = function(a).flatten()
        return (result * mx.cos(mx.arange(result.size))).sum()

    ordinary = widened(mx.grad(total)(mx.array(MATRIX, mx.float64)))
    gradient = widened(mx.grad(total)(a)) / scale ** (degree - 1)
    assert_allclose(gradient, ordinary, 0, tolerance * abs(ordinary).max())


@pytest.mark.parametrize("scale", [2.0**-120, 2.0**126])
@pytest.mark.parametrize("name", SPECTRA)
def test_scaled_spectra(name, scale):
    values = widened(SPECTRA[name](mx.array(MATRIX * scale))) / scale
    assert_allclose(np.sort(values), np.linalg.eigvalsh(MATRIX), rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "diagonal"),
    [
        ("float16", [6e4, 6e4, 2.0**-14, 2.0**-14]),
        ("float32", [1e30, 1e30, 1e-30]),
        ("float32", [1e30] * 12 + [1e-30] * 12),
        ("float64", [1e200, 1e-200, -1e-200]),
        ("float64", [1e-200, 1e200, 1e200]),
        ("float64", [1e200, -1e200, 1e-200, 1e-200]),
        ("float64", [1e-200, 1e-200, 1e200, 1e200]),
    ],
)
def test_det_whose_partial_products_are_out_of_range(dtype, diagonal):
    a = mx.array(np.diag(diagonal), dtype_named(dtype))
    value, gradient = mx.value_and_grad(la.det)(a)
    tolerance = 4 * np.finfo(dtype).eps + 1e-12
    assert_allclose(widened(value), np.linalg.det(widened(a)), rtol=tolerance)
    with np.errstate(over="ignore"):
        cofactors = np.linalg.det(widened(a)) / np.diag(widened(a))
    fits = (abs(cofactors) < np.finfo(dtype).max) & (abs(cofactors) > np.finfo(dtype).tiny)
    assert_allclose(np.diag(widened(gradient))[fits], cofactors[fits], rtol=tolerance)


def test_products_that_overflow_float16_and_cancel():
    a, b = mx.array([300, 301, 0], mx.float16), mx.array([299, 300, 0], mx.float16)
    assert la.cross(a, b).tolist() == [0, 0, 1]
    assert mx.vecdot(a, b[mx.array([1, 0, 2])] * mx.array([1, -1, 1])).item() == 1


@pytest.mark.parametrize("order", [None, 1, 2, 3, 0.5, np.inf])
def test_the_norm_of_zeros_has_a_zero_gradient(order):
    assert mx.grad(lambda a: la.norm(a, order))(mx.zeros(2)).tolist() == [0, 0]


def test_a_zero_makes_a_norm_of_negative_order_constant():
    value, gradient = mx.value_and_grad(lambda a: la.norm(a, -1))(mx.array([0.0, 2]))
    assert (value.item(), gradient.tolist()) == (0, [0, 0])


def test_the_norm_of_large_and_small_complex_numbers():
    values = mx.array([[3e30 + 4e30j, 0], [3e-30j, 4e-30]])
    assert_allclose(widened(la.norm(values, axis=1)), [5e30, 5e-30], rtol=1e-6)

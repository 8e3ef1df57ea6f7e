"""Linear algebra: defining identities, awkward matrices, and how LAPACK is found."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brazen.core as mx
from support.op_probes import SEEDED, strided
from support.ramps import assert_line_matches_wheel

linalg = mx.linalg
# The factorisations are backward stable: a few float32 roundings for each row, on entries near 1.
RESIDUAL = 1e-4


def assert_near(actual, expected):
    np.testing.assert_allclose(*np.broadcast_arrays(actual, expected), rtol=0, atol=RESIDUAL)


def adjoint(a):
    return np.conj(a).swapaxes(-1, -2)


@SEEDED
@given(st.data(), st.sampled_from([(), (3,), (2, 1)]), st.integers(0, 9), st.integers(0, 9))
def test_factors_multiply_back(data, batch, m, n):
    ours, a = data.draw(strided((*batch, m, n)))
    k = min(m, n)
    p, lower, upper = map(np.array, linalg.lu(ours))
    assert_near(np.take_along_axis(lower, p[..., None], -2) @ upper, a)
    q, r = map(np.array, linalg.qr(ours))
    assert_near(q @ np.triu(r), a)
    assert_near(adjoint(q) @ q, np.eye(k))
    for matrix in (ours, ours + 1j * mx.flip(ours)):
        u, s, vt = map(np.array, linalg.svd(matrix))
        assert_near(u[..., :k] * s[..., None, :] @ vt[..., :k, :], matrix)
        assert_near(adjoint(u) @ u, np.eye(m))
        assert_near(adjoint(vt) @ vt, np.eye(n))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64, mx.complex64])
def test_eigenvectors(dtype):
    parts = np.random.default_rng(0).normal(size=(2, 30, 7, 7))
    a = parts[0] + 1j * parts[1] if dtype == mx.complex64 else parts[0]
    values, vectors = map(np.array, linalg.eig(mx.array(a, dtype)))
    assert_near(a @ vectors, vectors * values[:, None])
    assert_near(np.linalg.norm(vectors, axis=1), 1)
    hermitian = a + adjoint(a)
    for name, triangle in (("L", np.tril), ("U", np.triu)):
        values, vectors = map(np.array, linalg.eigh(mx.array(triangle(hermitian), dtype), name))
        assert_near(hermitian @ vectors, vectors * values[:, None])
        assert_near(adjoint(vectors) @ vectors, np.eye(7))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["svd", "pinv", "eig", "eigvals", "eigh", "eigvalsh"])
def test_iterations_refuse_what_is_not_finite(name, value):
    batch = mx.ones((40, 5, 5))
    batch[17, 3, 1] = value
    with pytest.raises(RuntimeError, match="Matrix 17 of 40 has a NaN or an infinity"):
        mx.eval(getattr(linalg, name)(batch))


@pytest.mark.parametrize("name", ["inv", "tri_inv", "cholesky", "cholesky_inv", "det"])
def test_direct_methods_pass_nan_on(name):
    assert mx.isnan(getattr(linalg, name)(mx.full((5, 5), mx.nan))).any()


def test_cholesky_refuses_an_indefinite_matrix():
    with pytest.raises(RuntimeError, match="not positive definite"):
        mx.eval(linalg.cholesky(mx.array([[1.0, 2], [2, 1]])))


def test_nothing_overflows_on_the_way():
    assert linalg.det(mx.diag(mx.array([2.0**100] * 2 + [2.0**-100] * 2))).item() == 1
    assert linalg.norm(mx.array([3000, 4000], mx.float16)).item() == 5000


def test_derivatives_where_values_repeat():
    identity, weights = mx.eye(3), mx.arange(9.0).reshape(3, 3)
    assert_near(mx.grad(lambda a: linalg.svd(a)[1].sum())(identity), np.eye(3))
    assert_near(mx.grad(lambda a: linalg.eigh(a)[0].sum())(identity), np.eye(3))
    assert_near(mx.grad(lambda a: (linalg.pinv(a) * weights).sum())(identity), -weights)
    assert_near(mx.grad(linalg.det)(mx.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])


@pytest.mark.parametrize("values", [linalg.eigvalsh, lambda a: linalg.svd(a, False)])
def test_derivatives_of_complex_spectra(values):
    point, direction = mx.array(np.random.default_rng(1).normal(size=(2, 2, 3, 3)))

    def largest(parts):
        return values(parts[0] + 1j * parts[1]).max()

    # This step balances float32 rounding against truncation, leaving about 1e-4 of each.
    step = 2.0**-7
    slope = (largest(point + step * direction) - largest(point - step * direction)) / (2 * step)
    assert (mx.grad(largest)(point) * direction).sum().item() == pytest.approx(
        slope.item(), abs=2e-3
    )


@pytest.mark.parametrize(
    "function", [linalg.eigvals, lambda a: linalg.svd(a * 1j)[0], lambda a: linalg.eigh(a * 1j)[1]]
)
def test_missing_derivatives_are_errors(function):
    with pytest.raises(ValueError, match="no derivative"):
        mx.grad(lambda a: function(a).real.sum())(mx.eye(2))


def run_python(program, **variables):
    command = [sys.executable, "-c", f"import brazen.core as mx\n{program}"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_lapack_is_opened_on_first_use():
    program = """
def is_loaded():
    return "libscipy_openblas.so" in open("/proc/self/maps").read()
print(is_loaded(), mx.linalg.inv(mx.array([[4.0]])).item(), is_loaded())
"""
    assert run_python(program, BRAZEN_LAPACK="").stdout == "False 0.25 True\n"


@pytest.mark.parametrize("library", ["no-such-library.so", "libm.so.6"])
def test_a_missing_lapack_is_named(library):
    error = run_python("mx.eval(mx.linalg.inv(mx.eye(2)))", BRAZEN_LAPACK=library).stderr
    assert "RuntimeError: [linalg] Found no LAPACK" in error
    assert library in error


TALL = "A([[1.0, 2], [3, 4], [5, 7]])"


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"linalg.{name}({TALL}{turn})"
            for name in ("lu", "lu_factor", "qr", "svd", "pinv")
            for turn in ("", ".T")
        ),
        *(
            f"linalg.{name}(ramp({shape}))"
            for name in ("lu", "qr", "svd", "pinv")
            for shape in ("3, 0", "0, 2, 2")
        ),
        *(
            f"linalg.{name}(ramp(0, 0))"
            for name in ("inv", "det", "slogdet", "eig", "eigh", "cholesky")
        ),
        "linalg.eigvals(A([[1.0, 2], [-3, 4]])), linalg.eigvals(ramp(2, 2).astype(mx.float64))",
        "linalg.eigh(ramp(2, 2)), linalg.eigh(ramp(2, 2), 'U'), linalg.eigvalsh(ramp(2, 2) + 0j)",
        "[linalg.cholesky(A([[4.0, 1], [2, 5]]), upper) for upper in (False, True)]",
        "linalg.solve(ramp(2, 2), mx.arange(2)), linalg.solve_triangular(ramp(2, 2), ramp(2))",
        "[linalg.pinv(mx.diag(A([1, x, 1, 1]))) for x in (4.7e-6, 4.8e-6)]",
        "linalg.slogdet(mx.ones((4, 4))), linalg.det(mx.arange(4).reshape(2, 2))",
        "linalg.slogdet(-ramp(2, 2).astype(mx.float16))",
        "[linalg.norm(ramp(2, 3), x) for x in ('f', 'nuc', 1, -1, 2, -2, mx.inf, -mx.inf)]",
        "[linalg.norm(mx.arange(3) - 3, x) for x in (None, 0, 1, 2, -1, 0.5, mx.inf)]",
        "linalg.norm(ramp(2, 2, 2), keepdims=True), linalg.norm(A(-2)), linalg.norm(ramp(0))",
        "mx.matrix_norm(ramp(2, 2, 2), 'nuc', (2, 0), True), linalg.norm(ramp(2), axis=())",
        "linalg.cross(ramp(2), ramp(3)), linalg.cross(ramp(3, 3), mx.arange(3), 0)",
    ],
)
def test_matches_the_wheel(line):
    assert_line_matches_wheel(line)


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"linalg.{name}({argument})"
            for name in ("inv", "cholesky", "eig", "eigh")
            for argument in ("ramp(3)", "ramp(2, 3)", "mx.eye(2, dtype=mx.float16)")
        ),
        *(f"linalg.{name}(mx.eye(2) * 1j)" for name in ("qr", "lu", "det", "pinv", "tri_inv")),
        *(f"linalg.{name}(mx.zeros((3, 3)))" for name in ("inv", "tri_inv", "cholesky_inv")),
        "linalg.solve(ramp(2, 2), ramp(3))",
        "linalg.solve(ramp(2, 2), A(1.0))",
        "linalg.norm(ramp(2, 3), 3)",
        "linalg.norm(ramp(2, 3), 'max')",
        "linalg.norm(ramp(3), 'fro')",
        "linalg.norm(ramp(2, 2, 2), 1)",
        "linalg.norm(ramp(2, 2), axis=(0, 0))",
        "linalg.norm(ramp(2, 2), 1, (0, 2))",
        "linalg.cross(ramp(4), ramp(4))",
        "linalg.cross(ramp(3), ramp(3), 1)",
    ],
)
def test_fails_as_the_wheel_does(line):
    assert_line_matches_wheel(line, raises=True)

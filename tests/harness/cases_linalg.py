"""Harness rows for linear algebra. Vectors are compared in forms that their signs cancel out of."""

import numpy as np

import brazen.core as mx
from harness.case import FLOATS, INEXACT, Case, each

WIDE = ("float32", "float64")
SQUARE = each([(2, 4, 4), (1, 1), (3, 3), (33, 33), (40, 2, 2), (0, 3, 3)])
TALL, FLAT = each([(2, 5, 3), (3, 3), (20, 9)]), each([(2, 3, 5), (1, 4)])
# Rounding grows with the order and the condition number, which `shifted` keeps small.
SLACK = 8


def turned(a):
    return a.swapaxes(-1, -2)


def shifted(m, a):
    """Adds a graded diagonal: far from singular, with its singular values well apart."""
    rows, columns = a.shape[-2:]
    return a / 8 + m.eye(rows, columns, dtype=a.dtype) * m.arange(2, columns + 2).astype(a.dtype)


def row(name, run, reference=None, shapes=SQUARE, dtypes=WIDE, **settings):
    """The functions take their library's `linalg` and then the inputs, the first one shifted."""
    return Case(
        name,
        lambda a, *rest: run(mx.linalg, shifted(mx, a), *rest),
        lambda a, *rest: (reference or run)(np.linalg, shifted(np, a), *rest),
        shapes,
        dtypes,
        domain=(-1.0, 1.0),
        slack=SLACK,
        **settings,
    )


def inverse_of_gram(linalg, a):
    return linalg.inv(turned(np.triu(a)) @ np.triu(a))


def reversed_rows(a):
    return a[..., ::-1, :]


def eliminated(_, a):
    """L and U by elimination. With these rows reversed, pivoting restores their order."""
    upper, k = a.copy(), min(a.shape[-2:])
    lower = np.broadcast_to(np.eye(a.shape[-2], k), (*a.shape[:-1], k)).copy()
    for j in range(k):
        lower[..., j + 1 :, j] = upper[..., j + 1 :, j] / upper[..., j : j + 1, j]
        upper[..., j + 1 :, :] -= lower[..., j + 1 :, j : j + 1] * upper[..., j : j + 1, :]
    return lower, upper[..., :k, :]


def pivoted(linalg, a):
    k = min(a.shape[-2:])
    return linalg.lu(mx.concatenate([mx.roll(a[..., :k, :], 1, -2), a[..., k:, :]], -2))[1:]


def singular_vectors(linalg, a):
    u, s, vt = linalg.svd(a)
    k = s.shape[-1]
    rest = [x @ turned(x) for x in (u[..., k:], turned(vt)[..., k:])]
    return s, u[..., :k] ** 2, vt[..., :k, :] ** 2, u[..., :k] @ vt[..., :k, :], *rest


def eigenvectors(linalg, a):
    values, vectors = linalg.eigh(a, "U")
    return values, vectors * vectors[..., :1, :] + 1


def norm(order, axis, dtypes=INEXACT):
    return Case(
        f"norm[{order},{axis}]",
        lambda a: mx.linalg.norm(a, order, axis),
        lambda a: np.linalg.norm(a, order, axis),
        each([(3, 2, 4), (9, 5, 33)]),
        dtypes,
        slack=2,
    )


SYSTEMS = [((2, 4, 4), (2, 4, 3)), ((3, 3), (3,)), ((2, 1, 5, 5), (3, 5, 2)), ((2, 2), (2, 0))]
SMALL = [shapes for shapes in SQUARE if shapes[0][-1] < 9]

CASES = [
    row("inv", lambda linalg, a: linalg.inv(reversed_rows(a))),
    row("tri_inv", lambda linalg, a: linalg.tri_inv(a), lambda linalg, a: linalg.inv(np.tril(a))),
    row("solve", lambda linalg, a, b: linalg.solve(a, b), shapes=SYSTEMS),
    row(
        "solve_triangular",
        lambda linalg, a, b: linalg.solve_triangular(a, b, upper=True),
        lambda linalg, a, b: linalg.solve(np.triu(a), b),
        SYSTEMS,
    ),
    row("cholesky", lambda linalg, a: linalg.cholesky(a)),
    row(
        "cholesky_upper",
        lambda linalg, a: linalg.cholesky(a, True),
        lambda linalg, a: turned(linalg.cholesky(turned(a))),
    ),
    row("cholesky_inv", lambda linalg, a: linalg.cholesky_inv(a, True), inverse_of_gram),
    row("det", lambda linalg, a: linalg.det(reversed_rows(a)), shapes=SMALL),
    row("det_small", lambda linalg, a: linalg.det(a), shapes=each([(2, 3, 3)]), dtypes=FLOATS),
    row("slogdet", lambda linalg, a: linalg.slogdet(reversed_rows(a))),
    row("eigh", eigenvectors, shapes=SMALL),
    row("eigvalsh", lambda linalg, a: linalg.eigvalsh(a), dtypes=(*WIDE, "complex64")),
    row(
        "eigvals",
        lambda linalg, a: mx.sort(linalg.eigvals(a)),
        lambda linalg, a: np.sort(linalg.eigvals(a)),
        dtypes=(*WIDE, "complex64"),
        differentiable=False,
    ),
    *(
        case
        for label, shapes in (("tall", TALL), ("flat", FLAT))
        for case in (
            row(f"lu_{label}", pivoted, eliminated, shapes),
            row(f"qr_{label}", lambda linalg, a: linalg.qr(a), shapes=shapes),
            row(f"pinv_{label}", lambda linalg, a: linalg.pinv(a), shapes=shapes),
            row(f"svd_{label}", singular_vectors, shapes=shapes),
        )
    ),
    norm(None, None),
    norm(3, 1),
    norm(-np.inf, 0),
    norm(1, (2, 0)),
    norm("nuc", (0, 2), (*WIDE, "complex64")),
    norm(2, (-1, 1), WIDE),
    Case(
        "cross",
        mx.linalg.cross,
        np.cross,
        [((2, 3), (2, 3)), ((4, 1, 3), (5, 3))],
        INEXACT,
        slack=2,
    ),
]

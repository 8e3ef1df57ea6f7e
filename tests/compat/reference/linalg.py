"""The reference's `linalg`. Programs factor only matrices of order 2."""

from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from compat.reference.arrays import FLOAT32, float_op, op, promote, require


def at_least_float32(dtype):
    return promote(dtype, FLOAT32)


def refuse_non_finite(a):
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("A matrix is not finite.")


def of_matrices(function, operands=1, refuses_nan=False):
    """A matrix with a NaN or an infinity has no result, which is written as all NaN."""

    def apply(a, *args, **options):
        require(a.ndim >= 2, "There is no matrix.")
        if refuses_nan:
            refuse_non_finite(a)
        is_finite = np.isfinite(a).all((-2, -1))

        def marked(part):
            if isinstance(part, list | tuple):
                return [marked(each) for each in part]
            flags = is_finite.reshape(is_finite.shape + (1,) * (part.ndim - is_finite.ndim))
            return part if part.dtype.kind == "i" else np.where(flags, part, np.nan)

        usable = np.where(is_finite[..., None, None], a, np.eye(*a.shape[-2:]))
        return marked(function(usable, *args, **options))

    return op(apply, operands, at_least_float32)


def triangle(a, upper):
    return np.triu(a) if upper else np.tril(a)


def solve_triangular(a, b):
    require(b.shape[-2] == 2, "The right side does not fit.")
    first = b[..., :1, :] / a[..., :1, :1]
    return np.concatenate([first, (b[..., 1:, :] - a[..., 1:, :1] * first) / a[..., 1:, 1:]], -2)


def lu_factor(a):
    swaps = abs(a[..., 1, 0]) > abs(a[..., 0, 0])
    factors = np.where(swaps[..., None, None], a[..., ::-1, :], a)
    factors[..., 1, 0] /= factors[..., 0, 0]
    factors[..., 1, 1] -= factors[..., 1, 0] * factors[..., 0, 1]
    return factors, np.stack([swaps, np.ones_like(swaps)], -1).astype(int)


def lu(a):
    factors, pivots = lu_factor(a)
    order = np.where(pivots[..., :1], [1, 0], [0, 1])
    return order, np.tril(factors, -1) + np.eye(2), np.triu(factors)


def norm(a, order, axes, keepdims):
    if axes is not None:
        axes = normalize_axis_tuple(axes, a.ndim)
    elif order is not None and a.ndim == 0:
        raise ValueError("A scalar has no norm of a given order.")
    if order is None:
        return np.sqrt((abs(a) ** 2).sum(axes, keepdims=keepdims))
    if order == 2 and len(axes or a.shape) == 2:
        refuse_non_finite(a)
    return np.linalg.norm(a, order, axes, keepdims)


def cross(a, b, axis):
    def spatial(x):
        x = np.moveaxis(x, axis, -1)
        require(x.shape[-1] in (2, 3), "Vectors must have two or three components.")
        return np.concatenate([x, np.zeros_like(x)], -1)[..., :3]

    return np.moveaxis(np.cross(spatial(a), spatial(b)), -1, axis)


LINALG = SimpleNamespace(
    norm=float_op(norm),
    cross=op(cross, 2),
    lu=of_matrices(lu),
    lu_factor=of_matrices(lu_factor),
    cholesky=of_matrices(lambda a, upper=False: np.linalg.cholesky(a, upper=upper)),
    tri_inv=of_matrices(lambda a, upper: np.linalg.inv(triangle(a, upper))),
    solve=of_matrices(np.linalg.solve, 2),
    solve_triangular=op(solve_triangular, 2, at_least_float32),
    **{name: of_matrices(getattr(np.linalg, name)) for name in ("inv", "det", "slogdet")},
    **{
        name: of_matrices(getattr(np.linalg, name), refuses_nan=True)
        for name in ("eigvalsh", "pinv", "svd")
    },
)

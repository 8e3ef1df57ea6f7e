"""Rows for indexing and sorting."""

import numpy as np

import brazen.core as mx
from harness.case import ALL, FLOATS, INEXACT, NUMBERS, REALS, Case, Index, Mask, each


def subscript(name, pick, shapes, **options):
    """A row whose code is the same for both kinds of array."""
    return Case(f"indexing.{name}", pick, pick, shapes, ALL, **options)


def assignment(name, key, shapes):
    """`a[key(*indices)] = values` on a copy."""

    def assign(result, values, indices):
        result[key(*indices)] = values
        return result

    return Case(
        f"indexing.{name}",
        lambda a, values, *indices: assign(a[...], values, indices),
        lambda a, values, *indices: assign(a.copy(), values, indices),
        shapes,
        ALL,
    )


def updates(method, ufunc, dtypes, **options):
    """Rows for one method of `at`: by rows, by elements and by a slice."""

    def row(form, key, shapes):
        def reference(a, values, *indices):
            result = a.copy()
            ufunc.at(result, key(*indices), values)
            return result

        def run(a, values, *indices):
            return getattr(a.at[key(*indices)], method)(values)

        return Case(f"indexing.at_{method}_{form}", run, reference, shapes, dtypes, **options)

    return [
        row(
            "rows", lambda i: i, [((3, 2), (4, 2), Index((4,), 3)), ((90, 67), (), Index((9,), 5))]
        ),
        row("elements", lambda i: (..., i), [((2, 3), (2, 4), Index((4,), 3))]),
        row("slice", lambda: np.s_[1, ::-2], [((2, 5), (3,))]),
    ]


def put_along_axis(a, indices, values):
    result = a.copy()
    np.put_along_axis(result, indices, values, 1)
    return result


def assign_masked(a, mask, values):
    result = a[...]
    result[mask] = values
    return result


def assign_masked_reference(a, mask, values):
    result = a.copy()
    result[mask] = values[: mask.sum()]
    return result


def slice_update(a, update, start):
    result = a.copy()
    result[:, start[0] : start[0] + update.shape[1]] = update
    return result


ROWS = each([(2, 5), (5, 67), (3, 1, 1031), (40003,), (0, 3)])

CASES = [
    subscript("basic", lambda a: a[1, None, ::-2, ..., 1:], each([(2, 3, 3), (3, 9, 2, 67)])),
    subscript(
        "rows",
        lambda a, i: a[i],
        [((3, 2), Index((2, 2), 3)), ((50, 1031), Index((40,), 50)), ((3, 2), Index((0,), 3))],
    ),
    subscript(
        "adjacent", lambda a, i, j: a[1:, i, j], [((3, 3, 2), Index((2, 1), 3), Index((3,), 2))]
    ),
    subscript("apart", lambda a, i: a[i, ::2, -1], [((3, 3, 2), Index((4,), 3))]),
    subscript("mask", lambda a, m: a[:, m], [((2, 3, 2), Mask((3, 2)))], traceable=False),
    assignment("set_basic", lambda: np.s_[1:, -1], [((3, 2, 2), (2,)), ((9, 4, 67), (8, 1))]),
    assignment("set_rows", lambda i: i, [((3, 2), (5, 2), Index((5,), 3))]),
    assignment("set_apart", lambda i: np.s_[i, 1:, 0], [((2, 3, 2), (3, 1), Index((3,), 2))]),
    Case(
        "indexing.set_masked",
        assign_masked,
        assign_masked_reference,
        [((2, 3, 2), Mask((2, 3)), (6, 2)), ((1031,), Mask((1031,)), (1031,))],
        ALL,
    ),
    *updates("add", np.add, NUMBERS),
    *updates("subtract", np.subtract, INEXACT),
    *updates("multiply", np.multiply, NUMBERS),
    # Each reciprocal is rounded before it is multiplied in.
    *updates("divide", np.divide, FLOATS, domain=(0.5, 3.0), slack=2),
    *updates("maximum", np.maximum, ALL),
    *updates("minimum", np.minimum, ALL),
    Case(
        "indexing.take",
        lambda a, i: (mx.take(a, i, 1), mx.take(a, i), mx.take(a, -1, 0)),
        lambda a, i: (np.take(a, i, 1), np.take(a, i), np.take(a, -1, 0)),
        [((2, 3, 2), Index((2, 2), 3)), ((3, 67), Index((40003,), 67)), ((2, 3), Index((), 3))],
        ALL,
    ),
    Case(
        "indexing.take_along_axis",
        lambda a, i: mx.take_along_axis(a, i, 1),
        lambda a, i: np.take_along_axis(a, i, 1),
        [((1, 3, 2), Index((2, 4, 1), 3)), ((67, 1031), Index((67, 600), 1031))],
        ALL,
    ),
    Case(
        "indexing.put_along_axis",
        lambda a, i, values: mx.put_along_axis(a, i, values, 1),
        put_along_axis,
        [((2, 3), Index((2, 4), 3), (2, 4)), ((67, 1031), Index((67, 600), 1031), (600,))],
        ALL,
    ),
    Case(
        "indexing.slice",
        lambda a, start: mx.slice(a, start, [1], [2, 3]),
        lambda a, start: a[:2, start[0] : start[0] + 3],
        [((3, 5), Index((1,), 3))],
        ALL,
    ),
    Case(
        "indexing.slice_update",
        lambda a, update, start: mx.slice_update(a, update, start, [1]),
        slice_update,
        [((2, 4, 2), (2, 2, 2), Index((1,), 3)), ((3, 40, 67), (3, 1, 67), Index((1,), 40))],
        ALL,
    ),
    Case(
        "indexing.nonzero",
        mx.nonzero,
        np.nonzero,
        [(Mask((5, 3, 67)),)],
        ("bool",),
        differentiable=False,
        traceable=False,
    ),
    Case("indexing.sort", mx.sort, np.sort, ROWS, ALL),
    Case("indexing.sort_columns", lambda a: mx.sort(a, 0), lambda a: np.sort(a, 0), ROWS, ALL),
    Case("indexing.argsort", mx.argsort, lambda a: np.argsort(a, kind="stable"), ROWS, ALL),
    Case(
        "indexing.partition",
        lambda a: mx.partition(a, 2)[..., 2],
        lambda a: np.sort(a)[..., 2],
        ROWS,
        ALL,
    ),
    Case(
        "indexing.argpartition",
        lambda a: mx.argpartition(a, -2)[..., -2],
        lambda a: np.argsort(a, kind="stable")[..., -2],
        ROWS,
        ALL,
    ),
    Case(
        "indexing.topk", lambda a: mx.sort(mx.topk(a, 2)), lambda a: np.sort(a)[..., -2:], ROWS, ALL
    ),
    Case(
        "indexing.searchsorted",
        lambda a, values: mx.searchsorted(mx.sort(a), values, "right"),
        lambda a, values: np.searchsorted(np.sort(a), values, "right"),
        [((5,), (2, 3)), ((1031,), (5, 670)), ((0,), ())],
        ALL,
    ),
    Case("indexing.unique", mx.unique, np.unique, ROWS, REALS, traceable=False),
    Case(
        "indexing.unique_size",
        lambda a: mx.unique(a, 2),
        lambda a: np.resize(np.unique(a), 2),
        ROWS[:4],
    ),
]

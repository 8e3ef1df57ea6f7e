"""Reductions, scans and softmax, for the harness."""

from functools import partial

import numpy as np

import brazen.core as mx
from harness.case import ALL, FLOATS, INEXACT, NUMBERS, REALS, Case, each

# Between them, these put a long and a short axis in each place.
SHAPES = each([(2, 3, 4), (19, 2, 131), (2, 131, 19), (1, 1, 1)])
SMALL = each([(2, 3, 4), (17, 2, 5), (1, 1, 1)])
NEAR_ONE = (0.7, 1.3)


def along(name, axes, reference=None, shapes=SHAPES, **options):
    function = getattr(mx, name)
    reference = reference or getattr(np, name)
    return [
        Case(
            f"{name}[{axis}]",
            partial(function, axis=axis, **keep),
            partial(reference, axis=axis, **keep),
            shapes,
            **options,
        )
        for axis in axes
        for keep in [{"keepdims": True} if axis == 1 and name != "softmax" else {}]
    ]


def logsumexp(a, **options):
    return np.log(np.sum(np.exp(a), **options))


def softmax(a, axis):
    return np.exp(a) / np.sum(np.exp(a), axis, keepdims=True)


def running(ufunc, identity, a, axis, reverse, inclusive):
    a = np.flip(a, axis) if reverse else a
    totals = ufunc.accumulate(a, axis, dtype=a.dtype)
    if not inclusive:
        totals = np.roll(totals, 1, axis)
        np.moveaxis(totals, axis, 0)[0] = identity
    return np.flip(totals, axis) if reverse else totals


def scans(name, ufunc, identity, shapes=SHAPES, **options):
    """An identity of None is infinite, which finite differences cannot take."""
    finite = identity is not None
    settings = [(-1, False, True), (1, True, True), (-1, True, not finite), (0, False, not finite)]
    return [
        Case(
            f"{name}[{axis},{reverse},{inclusive}]",
            partial(getattr(mx, name), axis=axis, reverse=reverse, inclusive=inclusive),
            partial(running, ufunc, identity, axis=axis, reverse=reverse, inclusive=inclusive),
            shapes,
            **options,
        )
        for axis, reverse, inclusive in settings
    ]


CASES = [
    # A sum can cancel, which leaves its terms' roundings large beside it.
    *along("sum", [None, 1, -1, (0, 2)], dtypes=ALL, slack=8),
    *along("mean", [None, 1, (0, 2)], dtypes=ALL, domain=(0.0, 3.0)),
    *along("prod", [1, (0, 2)], shapes=SMALL, dtypes=NUMBERS, domain=NEAR_ONE, slack=8),
    *along("max", [None, 1, -1, (0, 2)], dtypes=ALL),
    *along("min", [1, -1], dtypes=ALL),
    *along("argmax", [None, 1, -1], dtypes=ALL),
    *along("argmin", [0, -1], dtypes=ALL),
    *along("all", [1], dtypes=ALL),
    *along("any", [(0, 1)], dtypes=ALL),
    *along("count_nonzero", [1], dtypes=ALL),
    *along("minmax", [1], lambda a, **options: (a.min(**options), a.max(**options)), dtypes=REALS),
    *along("var", [None, 1], dtypes=NUMBERS, slack=2),
    *along("std", [(0, 2)], dtypes=NUMBERS, slack=2),
    *along("median", [1, (0, 2)], dtypes=REALS),
    *along("logsumexp", [1, -1, (0, 2)], logsumexp, dtypes=INEXACT, domain=(-1.0, 1.0), slack=2),
    *along("softmax", [1, -1, None], softmax, dtypes=INEXACT, domain=(-1.0, 1.0), slack=2),
    *along("diff", [0, -1], dtypes=NUMBERS),
    # Float64 takes the composites, so these check the fused ops' derivatives.
    Case(
        "softmax[fused]",
        partial(mx.softmax, axis=-1),
        partial(softmax, axis=-1),
        SMALL,
        ["float32"],
    ),
    Case(
        "logsumexp[fused]",
        partial(mx.logsumexp, axis=-1),
        partial(logsumexp, axis=-1),
        SMALL,
        ["float32"],
    ),
    Case(
        "filter_logits",
        lambda a: mx.exp(mx.fast.filter_logits(a, top_k=2)),
        lambda a: np.exp(a) * (np.argsort(np.argsort(-a, kind="stable")) < 2),
        [((2, 5),), ((3, 1, 67),), ((0, 3),)],
        ["float32", "bfloat16"],
    ),
    Case(
        "vecdot",
        mx.vecdot,
        lambda a, b: np.sum(np.conj(a) * b, -1),
        [((2, 3), (1, 3)), ((4, 1, 67), (5, 67))],
        INEXACT,
        slack=4,
    ),
    *scans("cumsum", np.add, 0, dtypes=NUMBERS, slack=4),
    *scans("cumprod", np.multiply, 1, SMALL, dtypes=NUMBERS, domain=NEAR_ONE, slack=4),
    *scans("cummax", np.maximum, None, dtypes=ALL),
    *scans("cummin", np.minimum, None, dtypes=ALL),
    *scans("logcumsumexp", np.logaddexp, None, dtypes=FLOATS, slack=4),
]

"""Rows for the ops that rearrange or create elements."""

import functools

import numpy as np

import brazen.core as mx
from harness.case import ALL, ANY_SHAPES, Case, each

CUBES = each([(2, 3, 4), (3, 1, 1031), (5, 67, 2), (0, 3, 2)])
FILLED_CUBES = CUBES[:-1]


def moving(name, function, shapes=CUBES, **options):
    """A case that is spelled alike in both libraries: `function` takes one of them first."""
    run, reference = functools.partial(function, mx), functools.partial(function, np)
    return Case(f"shape.{name}", run, reference, shapes, ALL, **options)


def own(name, run, reference, shapes=CUBES, dtypes=ALL, **options):
    return Case(f"shape.{name}", run, reference, shapes, dtypes, **options)


def padding(mode):
    widths = [(1, 0), (0, 0), (2, 3)]
    return moving(f"pad_{mode}", lambda xp, a: xp.pad(a, widths, mode), FILLED_CUBES)


def windows(a):
    return np.lib.stride_tricks.sliding_window_view(a.ravel()[1:], 3)[:4:2]


CASES = [
    moving("reshape", lambda xp, a: xp.reshape(a, (a.size, 1)), each(ANY_SHAPES)),
    own("flatten", lambda a: mx.flatten(a, 1), lambda a: a.reshape(len(a), np.prod(a.shape[1:]))),
    own("unflatten", lambda a: mx.unflatten(a, 1, (1, -1)), lambda a: a[:, None]),
    moving("expand_dims", lambda xp, a: xp.expand_dims(a, (0, -1)), each(ANY_SHAPES)),
    moving("squeeze", lambda xp, a: xp.squeeze(a, 1), each([(2, 1, 3), (0, 1)])),
    moving("atleast_1d", lambda xp, a: xp.atleast_1d(a), each(ANY_SHAPES)),
    moving("atleast_2d", lambda xp, a: xp.atleast_2d(a), each(ANY_SHAPES)),
    moving("atleast_3d", lambda xp, a: xp.atleast_3d(a), each(ANY_SHAPES)),
    moving("transpose", lambda xp, a: xp.transpose(a, (1, 2, 0))),
    moving("swapaxes", lambda xp, a: xp.swapaxes(a, 0, -1)),
    moving("moveaxis", lambda xp, a: xp.moveaxis(a, -1, 0)),
    own("matrix_transpose", mx.matrix_transpose, lambda a: np.swapaxes(a, -1, -2)),
    moving("flip", lambda xp, a: xp.flip(a, (0, 2))),
    moving("broadcast_to", lambda xp, a: xp.broadcast_to(a, (2, 4, 3)), each([(4, 1), (3,), ()])),
    moving(
        "broadcast_arrays", lambda xp, *a: xp.broadcast_arrays(*a), [((2, 1), (3,)), ((), (0,))]
    ),
    moving("split", lambda xp, a: xp.split(a, 2, -1), each([(3, 4), (5, 1030), (0, 2)])),
    moving("split_at", lambda xp, a: xp.split(a, [1, -1], 2)),
    own("unstack", lambda a: mx.unstack(a, axis=0), list, FILLED_CUBES),
    own("as_strided", lambda a: mx.as_strided(a, (2, 3), (2, 1), 1), windows, FILLED_CUBES),
    own(
        "view",
        lambda a: mx.view(a, mx.uint8),
        lambda a: np.ascontiguousarray(a).view(np.uint8),
        dtypes=("int16", "int32", "uint64"),
        differentiable=False,
    ),
    own("contiguous", mx.contiguous, np.copy, each(ANY_SHAPES)),
    own("stop_gradient", mx.stop_gradient, np.copy, each(ANY_SHAPES), differentiable=False),
    own("depends", mx.depends, lambda a, b: a, [((2, 3), (4,)), ((), (0,))]),
    moving(
        "concatenate",
        lambda xp, *a: xp.concatenate(a, 1),
        [((2, 3), (2, 1), (2, 2)), ((5, 67), (5, 0), (5, 1031))],
    ),
    moving("stack", lambda xp, *a: xp.stack(a, -1), each(ANY_SHAPES, 2)),
    moving("repeat", lambda xp, a: xp.repeat(a, 3, 1)),
    moving("repeat_flat", lambda xp, a: xp.repeat(a, 2), each(ANY_SHAPES)),
    moving("tile", lambda xp, a: xp.tile(a, (2, 1, 2)), each(ANY_SHAPES)),
    moving("roll", lambda xp, a: xp.roll(a, (1, -3), (0, 2))),
    moving("roll_flat", lambda xp, a: xp.roll(a, 4), each(ANY_SHAPES)),
    *map(padding, ["constant", "edge", "reflect", "symmetric"]),
    own(
        "pad_value",
        lambda a, value: mx.pad(a, 1, constant_values=value),
        lambda a, value: np.pad(a, 1, constant_values=value),
        [((2, 3), ())],
    ),
    moving("full", lambda xp, a: xp.full((2, 3), a), each([(3,), (2, 1), ()])),
    moving("full_like", lambda xp, a, b: xp.full_like(a, b), [((2, 3), (3,)), ((0, 3), ())]),
    moving("zeros_like", lambda xp, a: xp.zeros_like(a), each(ANY_SHAPES)),
    moving("ones_like", lambda xp, a: xp.ones_like(a), each(ANY_SHAPES)),
    moving("tril", lambda xp, a: xp.tril(a, 1)),
    moving("triu", lambda xp, a: xp.triu(a, -1)),
]

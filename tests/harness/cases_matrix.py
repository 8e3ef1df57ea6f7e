"""Harness rows for einsum, diagonals, grids and the Hadamard transform."""

import numpy as np

import brazen.core as mx
from harness.case import ALL, HALVES, INEXACT, NUMBERS, Case


def both(name, function, shapes, dtypes=NUMBERS, slack=1.0):
    """`function` takes the library as its first argument."""
    return Case(
        name, lambda *a: function(mx, *a), lambda *a: function(np, *a), shapes, dtypes, slack=slack
    )


def einsum(subscripts, *shapes):
    def run(m, *operands):
        return m.einsum(subscripts, *operands)

    # Each pairwise product is rounded, and one that cancels is small beside its terms.
    return both(f"einsum[{subscripts}]", run, shapes, (*INEXACT, "int32"), slack=4)


def sylvester(a):
    matrix = np.ones((1, 1))
    while len(matrix) < a.shape[-1]:
        matrix = np.kron([[1, 1], [1, -1]], matrix)
    return a @ matrix / np.sqrt(len(matrix))


def by_matrix(a):
    """The wheel pins these matrices in the op's own tests."""
    return a @ np.array(mx.hadamard_transform(mx.eye(a.shape[-1]), 1.0)) / np.sqrt(a.shape[-1])


MATRICES = [((3, 4),), ((5, 2),), ((1, 1),), ((0, 3),), ((70, 67),)]
NARROW = ("float32", *HALVES)

CASES = [
    einsum("ij,jk", ((3, 4), (4, 5)), ((3, 1), (4, 5)), ((3, 0), (0, 2))),
    einsum("bhqd,bhkd->bqhk", ((2, 3, 4, 5), (2, 1, 6, 5))),
    einsum("...ij,...j,ik->k...", ((2, 1, 3, 4), (5, 4), (3, 2)), ((3, 4), (4,), (3, 2))),
    einsum("iji,jkk->ik", ((3, 4, 3), (4, 2, 2))),
    einsum("ab,c->ca", ((3, 4), (5,))),
    both("diagonal", lambda m, a: m.diagonal(a, 1), MATRICES, ALL),
    both("diagonal_axes", lambda m, a: m.diagonal(a, -1, 2, 0), [((3, 2, 4),)], ALL),
    both("diag", lambda m, a: m.diag(a, -2), [((3,),), ((0,),), *MATRICES], ALL),
    both("trace", lambda m, a: m.trace(a, 0, -1, -2), [((6, 3, 4),), ((9, 0, 3),)]),
    both("kron", lambda m, a, b: m.kron(a, b), [((2, 3), (3, 2)), ((4,), (2, 1, 3))]),
    both("meshgrid", lambda m, *a: m.meshgrid(*a), [((2,), (3,), (4,)), ((0,), (2,), (1,))], ALL),
    Case(
        "hadamard",
        mx.hadamard_transform,
        sylvester,
        [((3, 8),), ((1,),), ((5, 2),), ((2, 16),), ((32,),), ((70, 512),)],
        NARROW,
    ),
    Case(
        "hadamard_odd",
        mx.hadamard_transform,
        by_matrix,
        [((2, 40),), ((12,),), ((3, 224),)],
        NARROW,
    ),
]

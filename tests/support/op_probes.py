"""Inputs and wheel cases that the tests of elementwise ops and reductions share."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import brazen.core as mx

SEEDED = settings(max_examples=120, deadline=None, derandomize=True, database=None)


def for_each_dtype(m, name, trials):
    """A wheel case: for each tuple of dtypes, the op's result or the name of its error."""
    results = {}
    for dtypes in trials:
        operands = [
            m.mx.array(values).astype(getattr(m.mx, dtype.replace("bool", "bool_")))
            for values, dtype in zip(([1.25, 3.0, 2.0], [2.0, 1.5, 2.0]), dtypes, strict=False)
        ]
        try:
            results[dtypes] = getattr(m.mx, name)(*operands)
        except Exception as error:
            results[dtypes] = type(error).__name__
    return results


def evaluated(m, source):
    """A wheel case: an expression over the core's names, `A` for `array`, and `gradients`."""

    def gradients(function, *primals):
        out = function(*primals)
        seed = m.mx.ones_like(out) * (1 + 2j if out.dtype == m.mx.complex64 else 1)
        tangents = [m.mx.ones_like(x) * (i + 1) for i, x in enumerate(primals)]
        return m.mx.vjp(function, primals, [seed])[1], m.mx.jvp(function, primals, tangents)[1]

    return eval(source, {**vars(m.mx), "A": m.mx.array, "gradients": gradients})


@st.composite
def strided(draw, shape):
    """The same random float32 values in Brazen and NumPy, transposed, stepped and reversed."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in shape]
    stored = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    values = np.random.default_rng(draw(st.integers(0, 9))).normal(size=stored).astype(np.float32)
    index = tuple(slice(None, None, step) for step in steps)
    back = [order.index(axis) for axis in range(len(shape))]
    return mx.array(values)[index].transpose(back), values[index].transpose(back)

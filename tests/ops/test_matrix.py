"""einsum, diagonals, windows and the Hadamard transform."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brazen.core as mx
from support.op_probes import SEEDED
from support.ramps import assert_line_matches_wheel

LENGTHS = {"a": 2, "b": 3, "c": 1, "D": 4, "e": 2}


@SEEDED
@given(st.data())
def test_einsum_agrees_with_numpy(data):
    terms = data.draw(st.lists(st.text(list(LENGTHS), max_size=4), min_size=1, max_size=4))
    rng = np.random.default_rng(0)
    subscripts, operands = [], []
    for term in terms:
        broadcast = data.draw(st.sampled_from([None, None, *LENGTHS]))
        shape = [1 if label == broadcast else LENGTHS[label] for label in term]
        hidden = data.draw(st.sampled_from([None, None, (), (3,), (2, 1)]))
        at = data.draw(st.integers(0, len(term)))
        subscripts.append(term if hidden is None else f"{term[:at]}...{term[at:]}")
        shape[at:at] = hidden or ()
        operands.append(np.asarray(rng.integers(-3, 4, shape), np.float32))
    equation = ",".join(subscripts)
    if data.draw(st.booleans()):
        labels = data.draw(st.permutations(sorted(set("".join(terms)))))
        equation += f"->{''.join(labels[: data.draw(st.integers(0, 3))])}..."
    result = mx.einsum(equation, *map(mx.array, operands))
    np.testing.assert_array_equal(np.array(result), np.einsum(equation, *operands), strict=True)


@pytest.mark.parametrize("dtype", [mx.int8, mx.uint8], ids=str)
def test_einsum_widens_narrow_integers_before_it_multiplies(dtype):
    a = mx.array([100, 120], dtype)
    assert mx.einsum("a,a", a, a).item() == 100**2 + 120**2


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hanning"])
@pytest.mark.parametrize("points", [-1, 0, 1, 2, 7, 400])
def test_windows(name, points):
    window = np.array(getattr(mx, name)(points))
    np.testing.assert_allclose(window, getattr(np, name)(points), rtol=0, atol=2.0**-21)
    np.testing.assert_array_equal(window, window[::-1])
    assert window.dtype == np.float32
    assert np.all(window >= 0)


@pytest.mark.parametrize("order", [12, 20, 28, 64, 112])
def test_hadamard_matrices_are_orthogonal(order):
    matrix = np.array(mx.hadamard_transform(mx.eye(order), 1.0))
    np.testing.assert_array_equal(np.abs(matrix), 1)
    np.testing.assert_array_equal(matrix @ matrix.T, order * np.eye(order))


@pytest.mark.parametrize("length", [6, 36, 144])
def test_hadamard_refuses_other_lengths(length):
    with pytest.raises(ValueError, match=f"length {length}"):
        mx.hadamard_transform(mx.ones(length))


@pytest.mark.parametrize(
    "line",
    [
        "[mx.hadamard_transform(mx.eye(n)) for n in (1, 8, 12, 20, 28, 24, 80)]",
        "mx.hadamard_transform(mx.arange(4), 2.0), mx.hadamard_transform(A(2.0))",
        "mx.einsum_path('ij,jk,kl,lm->im', ramp(20, 3), ramp(3, 40), ramp(40, 5), ramp(5, 2))",
        "mx.einsum_path('...i,i,j', ramp(2, 3), ramp(3), ramp(4))",
        "mx.einsum_path('ii', ramp(2, 2))",
        "mx.einsum('i j -> j', ramp(2, 3) > 2), mx.einsum('...i->i', ramp(2, 3))",
        "mx.einsum('ij,j->ij', ramp(2, 3).astype(mx.float16), mx.arange(3))",
        "mx.einsum('', A(2.0))",
        "ramp(2).diag(1), ramp(2, 3).diag(k=5), ramp(2, 2, 3).diagonal(1, 2, 0)",
        "mx.trace(ramp(2, 2) > 0), mx.trace(ramp(2, 2) * 0.6, dtype=mx.int8)",
        "mx.kron(ramp(2), mx.arange(2)[:, None]), mx.kron(A(2), A(3))",
        "mx.meshgrid(ramp(2, 2), ramp(1), A(3), sparse=True)",
        "mx.meshgrid(ramp(2), ramp(3), indexing='ij'), mx.meshgrid(ramp(2)), mx.meshgrid()",
    ],
)
def test_matches_the_wheel(line):
    assert_line_matches_wheel(line)


@pytest.mark.parametrize(
    "line",
    [
        "mx.einsum('i')",
        "mx.einsum('ii', ramp(1, 3))",
        "mx.einsum('ij->ii', ramp(3, 3))",
        "mx.einsum('ij->k', ramp(3, 3))",
        "mx.einsum('i1', ramp(3, 3))",
        "mx.einsum('i..', ramp(3, 3))",
        "mx.einsum('i', ramp(3, 3))",
        "mx.einsum('i,i', ramp(2), ramp(3))",
        "mx.diag(ramp(2, 2, 2))",
        "mx.diagonal(ramp(2))",
        "mx.diagonal(ramp(2, 2), 0, 1, 1)",
        "mx.trace(ramp(2, 2), 0, 0, 2)",
        "mx.kron(ramp(0), ramp(2))",
        "mx.meshgrid(ramp(2), indexing='yx')",
        "mx.hadamard_transform(ramp(0))",
        "mx.hadamard_transform(ramp(4).astype(mx.float64))",
    ],
)
def test_fails_as_the_wheel_does(line):
    assert_line_matches_wheel(line, raises=True)

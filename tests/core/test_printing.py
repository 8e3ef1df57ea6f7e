"""The text of arrays, which must be the wheel's to the character."""

import pytest

import brazen.core as mx
from core.snippets import DTYPE_NAMES, assert_agrees, lines

ARRAYS = """
    array(1), array(True), array(2**63 - 1), v, m, t, t.T, mx.flip(t)
    mx.arange(6), mx.arange(7), mx.arange(56).reshape(7, 8), mx.arange(686).reshape(7, 2, 7, 7)
    mx.zeros(0), mx.zeros((0, 3)), mx.zeros((2, 0)), mx.zeros((7, 0, 2))
    array([1e-7, 1e10, 123456.7, 1234567.0, 0.0001, 1e-45]), array(1 / 3, mx.float64)
    array([np.nan, -np.nan, np.inf, -np.inf, -0.0]), array(1e308, mx.float64)
    array([1 + 2j, 1 - 1j, complex(0, -0.0), complex("nan+nanj"), complex("-inf-infj")]),
"""


@pytest.mark.parametrize("arrays", lines(ARRAYS))
@pytest.mark.parametrize("precision", [-1, 0, 3])
def test_text_matches_the_wheel(arrays, precision):
    assert_agrees(
        f"mx.set_printoptions({precision}); text = [(repr(x), str(x)) for x in ({arrays})]; "
        "mx.set_printoptions(); text"
    )


@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_each_dtype_prints_as_the_wheel(name):
    assert_agrees(f"repr(array([0, 1 / 3, 100], mx.{name})), str(mx.{name}), repr(mx.{name})")


def test_a_block_restores_the_options_after_an_error():
    with pytest.raises(KeyError), mx.printoptions(precision=2):
        assert mx.get_printoptions().precision == 2
        assert repr(mx.array(1 / 3)) == "array(0.33, dtype=float32)"
        raise KeyError
    assert mx.get_printoptions().precision == mx.PrintOptions().precision == -1


def test_the_longest_number_is_printed_whole():
    lowest = mx.finfo(mx.float64).min
    with mx.printoptions(1074):
        assert repr(mx.array(lowest, mx.float64)) == f"array({lowest:.1074f}, dtype=float64)"
    with pytest.raises(ValueError, match="at most 1074"):
        mx.set_printoptions(1075)

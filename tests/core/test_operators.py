"""Python's operators on arrays, and how weak scalars take their dtype."""

import numpy as np
import pytest

import brazen.core as mx
from core.snippets import DTYPE_NAMES, agreement_test, assert_agrees

ARITHMETIC = ["+", "-", "*", "/", "//", "%", "**"]
BITWISE = ["&", "|", "^", "<<", ">>"]
COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]

VALID = """
    -v, +v, abs(-h), ~v, ~array([True]), t @ t.mT, v.__div__(2), v.__rdiv__(2)
    array([1], mx.uint32) + 2**31, array([1], mx.uint64) + -1, array([1], mx.int64) + 2**40
    array([1], mx.uint8) + 255, array([1], mx.int8) + -128, array([1.0]) + 2**40, h + 1e10
    (array([1], mx.float64) + 0.1).tolist(), (array([256], mx.bfloat16) - 257).tolist()
    (array([0.1], mx.float16) == 0.1), (array([0.1], mx.bfloat16) == 0.1)
    h * np.float32(2), h + np.float64(1), h + np.ones(2), v + np.int64(1), v + np.float64(0.5)
    v + b"abc", np.ones(3) + v
    mx.add(1, 2), mx.add(1, 2.0), mx.add(True, True), mx.add(1, 2**40), mx.add(np.ones(1, "i1"), 1)
    v == "a", v != "a", v == [1, 2, 3], v != (1, 2, 3), v == object()
    x = array([1, 2]); x += 1.5; x
    x = array([1, 2]); x += array([[1], [2]]); x
    x = array([[1.0, 2.0]]); alias = x; x @= x.T; x is alias, alias
    x = array([1, 2]); before = x[:]; x *= x; before, x
"""

INVALID = """
    array([1], mx.uint8) + 256
    array([1], mx.uint8) + -1
    array([1], mx.int8) * 128
    array([1], mx.uint32) + 2**32
    array([1], mx.uint8) == -1
    2**31 + v
    v + 2**64
    v + [1, 2, 3]
    [1, 2, 3] - v
    v + "a"
    v < [1]
    v + None
    v < None
    v + h
    v @ np.ones(3)
    v @ 2
    pow(v, 2, 3)
    divmod(v, 2)
    -array([True])
    ~h
    x = array([1, 2]); x /= 2; x
    x = array([1, 2]); x += None; x
"""


test_calls_match_the_wheel = agreement_test(VALID, INVALID)


@pytest.mark.parametrize("symbol", ARITHMETIC + COMPARISONS)
def test_both_sides_match_the_wheel(symbol):
    assert_agrees(f"v {symbol} 2, 2 {symbol} v, v {symbol} 0.5, m {symbol} v, abs(h) {symbol} 2")


@pytest.mark.parametrize("symbol", BITWISE)
def test_bitwise_operators_match_the_wheel(symbol):
    assert_agrees(f"v {symbol} 2, m {symbol} v")
    assert_agrees(f"h {symbol} 1", raises=True)
    assert_agrees(f"x = array([1]); x {symbol}= 1.5; x", raises=True)


@pytest.mark.parametrize("symbol", ARITHMETIC + BITWISE)
def test_in_place_forms_repoint_the_object(symbol):
    start = "array([5.0, 6.0])" if symbol == "/" else "array([5, 6])"
    assert_agrees(f"x = {start}; alias = x; x {symbol}= 2; x is alias, alias")


@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_scalars_are_weak_as_in_the_wheel(name):
    assert_agrees(f"x = array([1], mx.{name}); [(x + s, s * x) for s in (True, 3, 0.1, 2j)]")


def test_a_failed_assignment_leaves_the_array_alone():
    x = mx.array([1, 2])
    with pytest.raises(ValueError, match="broadcast"):
        x += mx.zeros(3)
    assert x.tolist() == [1, 2]


def test_numpy_operands_of_a_higher_kind_are_not_truncated():
    assert (mx.array([2]) * np.array([1.5])).tolist() == [3.0]
    assert (mx.array([True]) + np.int16(2)).tolist() == [3]
    assert (mx.array([True]) + 2**40).tolist() == [2**40 + 1]


def test_forms_that_mlx_lacks():
    v = mx.array([1, 2])
    assert [x.tolist() for x in (3 & v, 4 | v, 3 ^ v, 1 << v, 8 >> v)] == [
        [1, 2],
        [5, 6],
        [2, 1],
        [2, 4],
        [4, 2],
    ]
    assert None not in [v]

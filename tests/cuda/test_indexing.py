import numpy as np
import pytest

import brazen.core as mx

RANDOM = np.random.default_rng(0)
COMBINE = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}


@pytest.mark.parametrize("width", [1, 7, 8, 64])
@pytest.mark.parametrize("index_dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_rows_are_gathered_whole(width, index_dtype):
    table = RANDOM.normal(size=(50, width)).astype(np.float16)
    ids = RANDOM.integers(-50 if index_dtype != np.uint16 else 0, 50, (3, 11)).astype(index_dtype)
    np.testing.assert_array_equal(mx.array(table)[mx.array(ids)], table[ids])


@pytest.mark.sanitize
def test_an_index_out_of_range_touches_nothing():
    ids = mx.array([1, 2**40, -(2**40), 4, -5], mx.int64)
    assert mx.arange(1, 5)[ids].tolist() == [2, 0, 0, 0, 0]
    assert mx.zeros(4).at[ids].add(1).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("name", COMBINE)
@pytest.mark.parametrize("columns", [(), (3,), (40,)])
def test_runs_of_any_length_are_combined(name, columns):
    ids = RANDOM.permutation(np.repeat(np.arange(8), [1, 2, 127, 128, 129, 130, 0, 700]))
    table = RANDOM.integers(-9, 9, (8, *columns)).astype(np.float32)
    updates = RANDOM.integers(-99, 99, (len(ids), *columns)).astype(np.float32)
    result = getattr(mx.array(table).at[mx.array(ids)], name)(mx.array(updates))
    COMBINE[name].at(table, ids, updates)
    np.testing.assert_array_equal(result, table)


@pytest.mark.sanitize
def test_the_last_assignment_wins():
    ids, expected, x = RANDOM.integers(0, 20, 3000), np.zeros(20), mx.zeros(20)
    x[mx.array(ids)] = mx.arange(3000)
    expected[ids] = np.arange(3000)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.sanitize
def test_half_sums_are_rounded_once():
    total = mx.zeros(1, mx.bfloat16).at[mx.zeros(1024, mx.int32)].add(1)
    assert total.item() == 1024


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
@pytest.mark.parametrize("count", [1, 2, 3, 1001])
def test_random_numbers_are_the_cpus(dtype, count):
    def draw():
        keys = mx.random.split(mx.random.key(7), 3)
        return mx.vmap(lambda key: mx.random.uniform(shape=(count,), dtype=dtype, key=key))(keys)

    with mx.stream(mx.cpu):
        expected = draw()
    assert mx.array_equal(draw(), expected)

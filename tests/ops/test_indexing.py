import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import brazen.core as mx
from brazen import nn
from harness.case import HALVES, INTEGERS
from support.mlx_wheel import assert_matches_wheel
from support.statements import run_statements

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)
UFUNCS = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def same(actual, expected):
    np.testing.assert_array_equal(np.array(actual), expected, strict=True)


def numbered(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)


@st.composite
def subscripts(draw):
    """A shape, and a valid subscript for it with every kind of entry."""
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, max_side=4))
    bound = st.none() | st.integers(-6, 6)
    step = st.sampled_from([None, 1, 2, -1, -3])
    # These all broadcast against each other, and against a mask with two true entries.
    index_shape = st.sampled_from([(), (1,), (2,), (3, 1), (3, 2)])

    def entry(length):
        position = st.integers(-length, length - 1)
        mask = st.permutations([True, True, *[False] * length][:length]).map(np.array)
        indices = hnp.arrays(np.int32, index_shape, elements=position)
        return draw(position | st.builds(slice, bound, bound, step) | indices | mask)

    first = draw(st.integers(0, len(shape)))
    key = [entry(length) for length in shape[:first]]
    if draw(st.booleans()):
        resume = draw(st.integers(first, len(shape)))
        # Unlike NumPy's, an ellipsis for no axes does not part index arrays.
        key += [...] * (resume > first or first == 0) + [entry(length) for length in shape[resume:]]
    for extra in draw(st.lists(st.sampled_from([None, None, None, True]), max_size=2)):
        key.insert(draw(st.integers(bool(key) and key[0] is ..., len(key))), extra)
    return shape, tuple(key)


@quick
@given(subscripts())
def test_reading_follows_numpy(case):
    shape, key = case
    a = numbered(*shape)
    same(mx.array(a)[key], a[key])
    same(mx.array(a.T.copy()).T[key], a[key])


@quick
@given(subscripts(), st.sampled_from([None, *UFUNCS]), st.integers(0, 2))
def test_writing_follows_numpy(case, method, dropped_axes):
    shape, key = case
    expected = numbered(*shape)
    a = mx.array(expected)
    values = numbered(*expected[key].shape[dropped_axes:]) % 7 - 2
    if method is None:
        a[key] = mx.array(values)
        expected[key] = values
    else:
        a = getattr(a.at[key], method)(mx.array(values))
        UFUNCS[method].at(expected, key, np.broadcast_to(values, expected[key].shape).copy())
    same(a, expected)


@settings(quick, max_examples=60)
@given(subscripts())
def test_writing_back_what_was_read_changes_nothing(case):
    shape, key = case
    a = mx.array(numbered(*shape))
    a[key] += 0
    same(a, numbered(*shape))


def test_an_integer_apart_from_an_index_array_does_not_transpose_a_write():
    a = mx.array(numbered(2, 2, 2))
    a[0, :, mx.array([0, 1])] += 0
    same(a, numbered(2, 2, 2))


def test_dividing_by_a_small_float16_does_not_overflow():
    a = mx.array([0, 2**-12, 1], mx.float16)
    assert a.at[[0, 1]].divide(2**-20).tolist() == [0, 256, 1]


@pytest.mark.parametrize(
    "key",
    [
        [2, 0],
        [],
        [[0], [-1]],
        ((0, 1), (1, 2)),
        [True, False, True],
        np.int64(1),
        np.s_[np.int8(1) :],
        np.s_[: 2**70, -(2**70) :: 2**63 - 1],
        np.s_[:: -(2**70)],
        np.array([1], np.uint8),
        numbered(3, 4) % 5 == 0,
        False,
        np.True_,
    ],
    ids=str,
)
def test_kinds_of_index(key):
    expected = numbered(3, 4)
    a = mx.array(expected)
    same(a[key], expected[key])
    a[key] = expected[key] = -1
    same(a, expected)


@pytest.mark.parametrize(
    "source",
    [
        "a[0] = 1.7; a",
        "a[0] = np.ones(4); a",
        "a[0] = mx.ones((1, 1, 4)); a",
        "a[A([0, 1])] = mx.ones((1, 2, 4)); a",
        "a[[A(0), A(2)]]",
        "x = A(1); x[None] = 2; x",
        "a[a > 8] = A([1, 2, 3, 4]); a",
        "a[A([True, False, True])] = A([1, 2, 3, 4]); a",
        "a[A([True, False, True])] = A([[1], [2]]); a",
        "b = a[1]; a[1] = 0; b[0] = 7; a, b",
        "a[0] += 2; a[A([1, 1])] *= 2; a",
        "a.at[0].subtract(A(1.5)), a.astype(mx.uint8).at[0].subtract(1)",
        "(a > 3).at[A([0, 0])].add(True), a.at[0][1].add(1)",
        "f.at[A([0, 0])].divide(3), f.at[A([0, 0])].maximum(A([9, np.nan]))",
        "mx.grad(lambda x, u: x.at[A([0, 0, 1])].maximum(u).sum(), (0, 1))(f, A([5.0, 5, 1]))",
        "mx.take(a, 5), mx.take(A(3), A([0])), mx.take(mx.zeros((0, 3)), A([1]), 1)",
        "mx.take_along_axis(a, A([1, 5]), None), mx.put_along_axis(a, A([1, 5]), A(0.5))",
        "mx.put_along_axis(a[:1], A([[1], [2]]), A(9), 1)",
        "mx.put_along_axis(a, A([[1]]), A([[9, 8]]), 1)",
        "mx.slice(a, A(1), [-1], [2, 2]), mx.slice(a, A([2, 1]), [1, 0], [2, 1])",
        "[mx.slice_update(a, A(u), A([1]), [1]) for u in ([[0, 0]], [0, 0], 0.0)]",
    ],
)
def test_edges_match_the_wheel(source):
    assert_matches_wheel(run_statements, source, raises=False)


@pytest.mark.parametrize(
    "source",
    [
        "a[0, 0, 0]",
        "a[..., ...]",
        "a[1.0]",
        "a['x']",
        "a[1.0:]",
        "a[f]",
        "A(1)[:]",
        "a[A([0, 1]), A([0, 1, 2])]",
        "a[0] = mx.ones(3); a",
        "a[:, 0] = mx.ones((3, 1)); a",
        "a[A([0, 1])] = mx.ones((3, 4)); a",
        "a[0] = 2**40; a",
        "a[a > 8] = A([1, 2]); a",
        "a[A([True, False])] = 1; a",
        "a.at.add(1)",
        "mx.take(a, A([True]))",
        "mx.take(a, A([1]), 3)",
        "mx.zeros((0, 3))[A([1])]",
        "mx.take_along_axis(a, A([1]), 0)",
        "mx.take_along_axis(a, A([[1], [1]]), 1)",
        "mx.slice(a, A([1]), [1], [2])",
        "mx.slice(a, A([1]), [1], [4, 2])",
        "mx.slice(a, A([1, 1]), [1], [2, 2])",
        "mx.slice(a, A([1, 1]), [1, 1], [2, 2])",
        "mx.slice_update(a, mx.zeros((4, 1)), A([1]), [1])",
    ],
)
def test_errors_match_the_wheel(source):
    assert_matches_wheel(run_statements, source, raises=True)


@pytest.mark.parametrize("key", [3, -4, (0, 4), ([0], 4), 2**40, 2**70], ids=str)
def test_a_constant_out_of_range_is_an_error(key):
    a = mx.zeros((3, 4))
    with pytest.raises(IndexError):
        a[key]
    with pytest.raises(IndexError):
        a[key] = 1


def test_other_refusals():
    a = mx.arange(4)
    with pytest.raises(ValueError, match="zero"):
        a[::0]
    with pytest.raises(ValueError, match="does not match"):
        a[[True, False]]
    with pytest.raises(ValueError, match="quotients"):
        a.at[0].divide(2)
    with pytest.raises(ValueError, match="at least one axis"):
        mx.nonzero(a[0])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_index_out_of_range_reads_zero_and_writes_nothing(dtype):
    limits = np.iinfo(dtype)
    indices = mx.array(np.array([3, limits.max, limits.min or 100, 1], dtype))
    a = mx.arange(1, 7).reshape(3, 2)
    assert a[indices].tolist() == [[0, 0], [0, 0], [0, 0], [3, 4]]
    assert a[indices, 1].tolist() == [0, 0, 0, 4]
    assert a.at[indices].add(10).tolist() == [[1, 2], [13, 14], [5, 6]]
    for i in range(3):
        assert mx.slice(a, indices[i], [0], [2, 2]).tolist() == [[0, 0], [0, 0]]
    a[indices, 0] = 9
    assert a.tolist() == [[1, 2], [9, 4], [5, 6]]


def test_a_block_that_overhangs_does_not_wrap():
    a = mx.arange(1, 5)
    blocks = [mx.slice(a, mx.array(start), [0], [3]).tolist() for start in (2, -1, -5)]
    assert blocks == [[3, 4, 0], [4, 0, 0], [0, 1, 2]]
    assert mx.slice_update(a, mx.array([8, 9]), mx.array(3), [0]).tolist() == [1, 2, 3, 8]


def layer(ids, w):
    embedding = nn.Embedding(*w.shape)
    embedding.weight = w
    return embedding(ids)


LOOKUPS = {
    "plain": mx.embedding,
    "layer": layer,
    "gradient": lambda ids, w: mx.grad(lambda w: mx.embedding(ids, w).sum())(w),
    "vmap": mx.vmap(mx.embedding, (0, None)),
    "compile": mx.compile(mx.embedding, shapeless=True),
}


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("use", LOOKUPS)
def test_an_embeddings_id_out_of_range_is_an_error(use, index):
    w = numbered(3, 2).astype(np.float32)
    expected = np.float32([[1, 1], [0, 0], [1, 1]]) if use == "gradient" else w[[2, -3]]
    same(LOOKUPS[use](mx.array([2, -3]), mx.array(w)), expected)
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(LOOKUPS[use](mx.array([1, index]), mx.array(w)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_limits_of_an_ids_dtype_do_not_wrap(dtype):
    for index in np.iinfo(dtype).max, np.iinfo(dtype).min or 100:
        with pytest.raises(IndexError, match="out of range"):
            mx.eval(mx.embedding(mx.array(np.array([0, index], dtype)), mx.ones(3)))


def test_an_exported_embedding_still_checks_its_ids(tmp_path):
    mx.export_function(tmp_path / "f", mx.embedding, mx.array([0]), mx.ones(3))
    with pytest.raises(IndexError, match="out of range"):
        mx.eval(mx.import_function(tmp_path / "f")(mx.array([3]), mx.ones(3)))


def test_take_from_a_transposed_view():
    a = numbered(2, 3, 2)
    same(mx.take(mx.array(a).T, mx.array([1]), 2), np.take(a.T, [1], 2))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("shape", [(3,), (3, 5), (400_000,), (300, 1100)], ids=str)
def test_repeated_half_additions_accumulate_in_float32(dtype, shape):
    indices = mx.array([0, 2, 2, 10**6] * 1024 + [1])
    result = (
        mx.ones(shape, getattr(mx, dtype))
        .at[indices]
        .add(mx.full((4097, *shape[1:]), 1 - 2**-8, getattr(mx, dtype)))
    )
    expected = np.ones(shape, np.float32)
    expected[:3].T[...] += np.array([1024, 1, 2048]) * (1 - 2**-8)
    assert mx.array_equal(result, mx.array(expected).astype(result.dtype))


@pytest.mark.parametrize(("shape", "axis"), [((9, 2100), 0), ((700, 9), 1), ((3, 9, 700), 1)])
def test_large_scatters_apply_repeats_in_order(shape, axis):
    rng = np.random.default_rng(0)
    key = (*[slice(None)] * axis, rng.integers(-9, 9, 100))
    expected = np.zeros(shape, np.float32)
    values = rng.normal(size=expected[key].shape).astype(np.float32)
    np.add.at(expected, key, values)
    a = mx.zeros(shape).at[key].add(mx.array(values))
    same(a, expected)
    a[key] = expected[key] = values
    same(a, expected)


def test_a_table_that_is_also_an_operand_is_not_overwritten():
    def scatter_into_itself():
        a = mx.array([1, 2, 0]) + 0
        return a.at[a].add(a)

    assert scatter_into_itself().tolist() == [1, 3, 2]


@pytest.mark.parametrize("position", [slice(5, 6), 5, np.array([5])], ids=str)
def test_assignment_reuses_the_memory(position):
    cache = mx.contiguous(mx.zeros((1, 4, 4096, 64)))
    mx.eval(cache)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    for step in range(3):
        cache[..., position, :] = mx.full((64,), step)
        assert cache[..., :6, :].sum().item() == 256 * step
    assert mx.get_peak_memory() - before < cache.nbytes // 4


def test_only_the_last_of_repeated_assignments_has_a_gradient():
    def total(values):
        return mx.put_along_axis(mx.zeros(3), mx.array([0, 0, 1, 7]), values, 0).sum()

    assert mx.grad(total)(mx.ones(4)).tolist() == [0, 1, 1, 0]


def test_derivatives_of_a_product_with_zero_factors():
    def total(values):
        return mx.full((2,), 2.0).at[mx.array([0, 0, 0, 1, 1])].multiply(values).sum()

    values = mx.array([0.0, 3, 5, 0, 0])
    assert mx.grad(total)(values).tolist() == [30, 0, 0, 0, 0]
    second = mx.grad(lambda v: mx.grad(total)(v).sum())(values)
    assert second.tolist() == [16, 10, 6, 2, 2]


@pytest.mark.parametrize("transform", ["compile", "vmap"])
@pytest.mark.parametrize(
    ("name", "function"),
    [("boolean index", lambda a: a[a > 0]), ("nonzero", mx.nonzero), ("unique", mx.unique)],
)
def test_shapes_that_depend_on_values_cannot_be_traced(transform, name, function):
    with pytest.raises(ValueError, match=rf"\[{name}\].*compile or vmap"):
        getattr(mx, transform)(function)(mx.ones((2, 3)))


def test_shapeless_take_follows_the_indices():
    total = mx.compile(lambda i: mx.take(mx.array([10, 20, 30]), i).sum(), shapeless=True)
    assert [total(mx.array(i)).item() for i in ([0], [0, 1, 2])] == [10, 60]


def test_shapeless_subscripts_follow_the_array():
    def pick(a):
        return a[:, None], a[::-1], a[-1], a[..., 1:], a[:, [0]]

    compiled = mx.compile(pick, shapeless=True)
    for shape in (1, 2), (3, 4):
        a = numbered(*shape)
        for actual, expected in zip(compiled(mx.array(a)), pick(a), strict=True):
            same(actual, expected)


@pytest.mark.parametrize("method", ["maximum", "minimum"])
def test_extremes_keep_a_nan_wherever_it_comes(method):
    at = mx.array([np.nan, 1, 1]).at[mx.array([0, 1, 1, 2, 2])]
    assert mx.isnan(getattr(at, method)(mx.array([5, np.nan, 5, 5, np.nan]))).all()


def test_a_block_with_no_start_indices():
    a, none = mx.arange(6).reshape(2, 3).T, mx.zeros(0, mx.int32)
    assert mx.slice(a, none, [], [3, 2]).tolist() == a.tolist()
    assert mx.slice_update(a, mx.array([[9]]), none, []).tolist() == [[9, 3], [1, 4], [2, 5]]

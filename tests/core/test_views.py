"""Arrays that share memory: how much of it they hold, and what a write reaches."""

import copy
import gc
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from core.test_engine import MIB, extra_peak


def computed(*shape):
    x = mx.arange(float(np.prod(shape))).reshape(shape) + 0
    mx.eval(x)
    return x


def active():
    gc.collect()
    mx.synchronize()
    return mx.get_active_memory()


SMALL_VIEWS = {
    "row": lambda x: x[-1],
    "column": lambda x: x[:, 3],
    "turned": lambda x: x.T[5].reshape(-1, 2).T,
    "new axis": lambda x: x[0][None],
    "last part": lambda x: mx.split(x, 512)[-1],
    "diagonal": mx.diagonal,
    "as_strided": lambda x: mx.as_strided(x, (512,), (2,), 7),
    "bits": lambda x: x[1].view(mx.uint8),
    "checkpointed": mx.checkpoint(lambda x: x[-1]),
    "compiled": mx.compile(lambda x: x[-1]),
}


@pytest.mark.parametrize("evaluate", [mx.eval, mx.async_eval])
@pytest.mark.parametrize("name", SMALL_VIEWS)
def test_a_small_view_does_not_hold_its_parent(name, evaluate):
    before, kept = active(), []
    for _ in range(3):
        x = computed(512, 512)
        kept.append(SMALL_VIEWS[name](x))
        evaluate(kept[-1])
    expected = (SMALL_VIEWS[name](x) + 0).tolist()
    del x
    assert active() - before < 4 * kept[0].nbytes
    assert kept[0].tolist() == expected


def test_a_small_view_that_is_evaluated_on_the_way_lets_go_too():
    before, x = active(), computed(512, 512)
    rest, last = x[:-1], x[-1]
    wide = mx.broadcast_to(x[0], (4096, 512))
    mx.eval(rest.sum() + last.sum(), wide)
    del x, rest
    assert active() - before == 2 * last.nbytes


@pytest.mark.parametrize(
    "parts",
    [
        lambda w: [w[:256]],
        lambda w: mx.split(w, [384, 448]),
        lambda w: [part.T for part in mx.split(w, 64, axis=1)],
        list,
    ],
)
def test_large_views_and_the_parts_of_a_split_are_not_copied(parts):
    w = computed(512, 512)
    assert extra_peak(lambda: parts(w)) <= 0


def test_a_small_view_that_is_only_read_is_not_copied():
    cache = computed(8, 4096, 64)
    assert extra_peak(lambda: cache[:, :512].max()) < 1 / 16


def shift(a, i):
    a[i] = a[i - 1]


def shift_by_array(a, i):
    a[[i]] = a[i - 1]


def shift_column(a, i):
    a[:, i] = a[:, i - 1]


def swap(a, i):
    a[i], a[i - 1] = a[i - 1], a[i]


def shift_and_keep(a, i):
    previous = a[i - 1]
    a[i] = previous + 1
    return previous


def clear_and_sum(a, i):
    total = a[i].max() + 1
    a[i] = 0
    return total


@pytest.mark.parametrize("each_time", [True, False])
@pytest.mark.parametrize(
    "step", [shift, shift_by_array, shift_column, swap, shift_and_keep, clear_and_sum]
)
def test_writing_one_part_from_another_copies_only_that_part(step, each_time):
    a = computed(512, 512)
    expected, results = np.arange(512.0**2).reshape(512, 512), []

    def loop():
        for i in range(1, 5):
            results.append(step(a, i))
            if each_time:
                mx.eval(a, results)
        return a, results

    assert extra_peak(loop) < a.nbytes / MIB / 8
    for i, result in enumerate(results, 1):
        if step is swap:  # NumPy's slices would change under it.
            expected[[i, i - 1]] = expected[[i - 1, i]]
        else:
            np.testing.assert_array_equal(result, step(expected, i))
    np.testing.assert_array_equal(a, expected)


RELATIVES = {
    "array": mx.array,
    "asarray": mx.asarray,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "whole": lambda a: a[:],
    "astype": lambda a: a.astype(a.dtype),
    "row": lambda a: a[1],
    "turned": lambda a: a.T,
    "flat": lambda a: a.reshape(-1),
    "contiguous": mx.contiguous,
    "stop_gradient": mx.stop_gradient,
}
EXPORTS = [np.asarray, np.from_dlpack, lambda a: np.asarray(memoryview(a))]


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("name", RELATIVES)
def test_a_write_through_an_export_changes_one_array(name, export):
    a = computed(2, 3)
    before = a.tolist()
    b, c = RELATIVES[name](a), RELATIVES[name](a)
    expected = np.array(b.tolist())
    export(b)[...] *= 10
    assert (a.tolist(), b.tolist()) == (before, (expected * 10).tolist())
    mx.eval(c)
    lazy = a + 1
    export(a)[...] = -1
    assert (c.tolist(), (lazy - 1).tolist()) == (expected.tolist(), before)
    assert (a + 0).tolist() == [[-1] * 3] * 2


@pytest.mark.parametrize(
    "copier", [mx.array, copy.copy, copy.deepcopy, lambda a: mx.asarray(a, copy=True)]
)
def test_a_copy_of_memory_that_may_change_is_made_at_once(copier):
    source = np.ones(3, np.float32)
    borrowed, exported = mx.asarray(source, copy=False), mx.ones(3)
    view = np.asarray(exported)
    copies = copier(borrowed), copier(exported)
    source[:] = view[:] = 7
    assert [each.tolist() for each in copies] == [[1] * 3] * 2


def test_exports_of_one_array_share_its_memory():
    a = computed(4)
    first = np.asarray(a)
    tail = a[1:]
    np.from_dlpack(a)[0] = 9
    assert first.tolist() == a.tolist() == [9, *tail.tolist()]


def test_an_export_inside_a_transform_keeps_the_derivative():
    def loss(x):
        assert np.asarray(x).tolist() == [1, 2]
        return (x * x).sum()

    assert mx.grad(loss)(mx.array([1.0, 2.0])).tolist() == [2, 4]


@pytest.mark.cpu
@pytest.mark.parametrize("read", [np.asarray, np.from_dlpack, lambda a: len(pickle.dumps(a))])
def test_reading_an_array_that_is_not_shared_copies_nothing(read):
    a = computed(512, 512)
    assert extra_peak(lambda: [read(a), read(a)]) <= 0


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 5)] * 3), max_size=25))
def test_arrays_behave_as_values(program):
    """The reference copies at every step."""
    expected = [np.arange(24 * 64, dtype=np.float32).reshape(24, 64)]
    arrays = [mx.array(expected[0]) + 0]
    for action, first, second in program:
        i, j = first % len(arrays), second % len(arrays)
        if action == 0:
            part = np.s_[second % len(expected[i]) :: 1 + 5 * first]
            arrays.append(arrays[i][part])
            expected.append(expected[i][part].copy())
        elif action == 1:
            arrays.append(mx.array(arrays[i]))
            expected.append(expected[i].copy())
        elif action == 2:
            arrays[i][0] = arrays[j][-1]
            expected[i][0] = expected[j][-1]
        elif action == 3:
            np.asarray(arrays[i])[-1] += 1
            expected[i][-1] += 1
        elif action == 4:
            mx.eval(arrays[i], arrays[j])
        elif len(arrays) > 1:
            del arrays[i], expected[i]
    for actual, wanted in zip(arrays, expected, strict=True):
        assert actual.tolist() == wanted.tolist()

"""Writes through other libraries, to memory that several arrays share."""

import ctypes

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import brazen.core as mx
from core.test_interchange import COPIED, dlpack_facts

from .test_placement import on_gpu


def read(x):
    """The values, which the host and the GPU must agree on."""
    values = x.tolist()
    assert (x + 0).tolist() == x.tolist() == values
    return values


def foreign_writer(x):
    """A function that sets `x`'s first float as another library would: behind Brazen's back."""
    capsule = x.__dlpack__(stream=1)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    address = ctypes.c_uint64.from_address(tensor).value
    kernel = mx.fast.cuda_kernel("poke", ["at", "value"], ["done"], "*(float*)*at = *value;")

    def write(value, _alive=capsule):
        inputs = [mx.array(address, mx.uint64), float(value)]
        one = {"grid": (1, 1, 1), "threadgroup": (1, 1, 1)}
        mx.eval(kernel(inputs=inputs, output_shapes=[()], output_dtypes=[mx.bool_], **one))

    return write


def test_a_copy_to_numpy_does_not_undo_a_foreign_write():
    x = on_gpu([1.0, 2.0])
    write = foreign_writer(x)
    for value in (5, 6):
        np.array(x)
        write(value)
        assert read(x) == [value, 2]


def test_numpy_and_another_library_write_one_after_the_other():
    x = on_gpu([1.0, 2.0])
    write, view = foreign_writer(x), np.asarray(x)
    view[1] = 3
    assert read(x) == [1, 3]
    write(7)
    assert read(x) == view.tolist() == [7, 3]


@pytest.mark.parametrize("first_read", [mx.array.tolist, lambda x: (x + 0).tolist()])
@pytest.mark.parametrize("view_ends", [False, True])
def test_writes_to_both_sides_are_merged(view_ends, first_read):
    x = on_gpu([1.0, 2.0, 3.0])
    write, view = foreign_writer(x), np.asarray(x)
    view[1] = 5
    write(7)
    if view_ends:
        del view
    assert first_read(x) == read(x) == [7, 5, 3]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([mx.array, on_gpu]),
    st.lists(st.tuples(st.sampled_from("+-wwcgh"), st.integers(0, 2)), max_size=12),
)
def test_any_order_of_exports_writes_and_reads(make, steps):
    expected, views = [0.0] * 3, []
    x = make(expected)
    for step, number in steps:
        if step == "+":
            views.append(np.asarray(x))
        elif step == "-":
            views = views[1:]
        elif step == "w" and views:
            # So few values that a write often undoes an earlier one.
            views[-1][number] = expected[number] = 1 - expected[number]
        elif step == "c":
            assert np.array(x).tolist() == expected
        else:
            assert (x + 0 if step == "g" else x).tolist() == expected
    views.clear()
    assert (x + 0).tolist() == read(x) == expected


def test_a_foreign_write_reaches_its_own_array_only():
    x = on_gpu([1.0, 2.0, 3.0])
    tail, before = x[1:], mx.array(x)
    foreign_writer(tail)(9)
    write = foreign_writer(x)
    after = mx.array(x)
    write(5)
    assert (read(x), read(tail)) == ([5, 2, 3], [9, 3])
    assert read(before) == read(after) == [1, 2, 3]


def test_dlpack_gives_the_gpus_memory_when_copies_are_forbidden():
    x, host, gpu = on_gpu([1.0, 2.0]), 1, 2
    assert dlpack_facts(x, copy=False) == dlpack_facts(x, stream=1) == (0, gpu)
    assert dlpack_facts(x, stream=1, copy=True) == (COPIED, gpu)
    assert dlpack_facts(mx.array([1, 2]), dl_device=(gpu, 0)) == (COPIED, gpu)
    assert dlpack_facts(x, dl_device=(host, 0)) == (COPIED, host)
    with pytest.raises(BufferError, match="copy=False"):
        x.__dlpack__(dl_device=(host, 0), copy=False)
    before = mx.get_active_memory()
    shared = mx.from_dlpack(x.__dlpack__(copy=False), copy=False)
    assert mx.get_active_memory() == before
    foreign_writer(x)(7)
    assert read(shared) == [7, 2]


def test_a_foreign_write_leaves_an_array_on_the_host_alone():
    x = mx.array([1.0, 2.0, 3.0])
    tail = x[1:]
    foreign_writer(tail)(9)
    assert (read(x), read(tail)) == ([1, 2, 3], [9, 3])


@pytest.mark.parametrize("make", [mx.array, on_gpu])
def test_a_numpy_write_reaches_its_own_array_only(make):
    x = make([1.0, 2.0, 3.0])
    tail = x[1:]
    whole, part = np.asarray(x), np.asarray(tail)
    part[0] = 9
    del part
    assert (read(tail), read(x), read(tail)) == ([9, 3], [1, 2, 3], [9, 3])
    whole[2] = 8
    assert (read(x), read(tail), read(x[1:])) == ([1, 2, 8], [9, 3], [2, 8])
    foreign_writer(tail)(4)
    assert (read(tail), read(x)) == ([4, 3], [1, 2, 8])


def test_reading_through_numpy_takes_no_more_of_the_gpus_memory():
    base = on_gpu(np.ones(2048, np.float32))
    x = base[1:]
    np.array(x)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    assert x[0].item() == 1
    assert mx.get_peak_memory() <= before + x.itemsize


@pytest.mark.parametrize("make", [lambda: on_gpu([1, 2])[::-1], lambda: mx.array([1, 2])])
def test_an_export_that_needs_a_copy_obeys_copy_false(make):
    with pytest.raises(BufferError, match="copy=False"):
        make().__dlpack__(dl_device=(2, 0), copy=False)

"""Memory that crosses to and from other libraries: NumPy, DLPack and the buffer protocol."""

import array as python_array
import ctypes
import gc
import hashlib
import io
import sys
import time
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import brazen.core as mx
from core.snippets import DTYPE_NAMES, agreement_test, assert_agrees

NUMPY_NAMES = [name for name in DTYPE_NAMES if name != "bfloat16"]

VALID = """
    [array(np.ones(2, code)) for code in "?bhilBHILefdFD"]
    [array(np.dtype(code).type(1)) for code in "?bhilBHILefdFD"]
    array(np.array([0.1]), mx.float64).tolist(), array(np.array([1.7, -1.7]), mx.int8)
    array(np.array([1 + 2j]), mx.float32), array(np.zeros((0, 3))), array(np.array(5))
    array(b"ab"), array(bytearray(b"ab")), array(memoryview(b"abcd").cast("H"))
    mx.from_dlpack(np.ones(2)), mx.from_dlpack(v), mx.asarray(np.ones(2), copy=True)
    n = np.ones(3); made = array(n), mx.asarray(n), mx.from_dlpack(n); n[0] = 5; made
    np.asarray(t.T), np.from_dlpack(m[:, ::-1]), np.array(array(3)), np.array(mx.zeros((0, 2)))
    np.asarray(mx.broadcast_to(v, (2, 3))).strides, np.asarray(t.T).strides
    x = mx.zeros(3); np.asarray(x)[0] = 1; x
    x = array(2); np.asarray(x)[()] = 1; x
    view = memoryview(m.T); view.shape, view.strides, view.nbytes, view.readonly, view.tolist()
    v.__dlpack_device__(), v.__array__(), np.array(v, np.float32), np.array([v, v])
"""

INVALID = """
    array(np.ones(2, object))
    array(np.array(["a"]))
    array(np.ones(2, np.longdouble))
    np.array(array([1], mx.bfloat16))
    array([1], mx.bfloat16).__array__()
    mx.from_dlpack([1])
    mx.asarray([1], copy=False)
    mx.asarray(v, mx.float32, copy=False)
    mx.asarray(np.ones(2), copy=False)
    v.__dlpack__(dl_device=(2, 99))
"""


test_calls_match_the_wheel = agreement_test(VALID, INVALID)


@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_buffer_formats_match_the_wheel(name):
    assert_agrees(f"view = memoryview(array([1, 0], mx.{name})); view.format, view.tobytes()")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([*NUMPY_NAMES, "complex128"]), st.booleans(), st.integers(0, 1))
def test_any_layout_round_trips(data, name, swapped, misalignment):
    dtype = np.dtype(name)
    dtype = dtype.newbyteorder() if swapped else dtype
    shape = data.draw(numpy_strategies.array_shapes(min_dims=1, max_dims=4, min_side=0))
    count = int(np.prod(shape))
    whole = np.ndarray(shape, dtype, bytearray(count * dtype.itemsize + 1), misalignment)
    whole[...] = np.arange(count).reshape(shape) % 7 * (1 - 2j if dtype.kind == "c" else 1)
    steps = [data.draw(st.slices(length)) for length in shape]
    source = whole[tuple(steps)].transpose(data.draw(st.permutations(range(len(shape)))))

    a = mx.array(source)
    assert a.shape == source.shape
    assert a.tolist() == source.tolist()
    strided = mx.flip(a).T
    for exported in (np.asarray(strided), np.from_dlpack(strided), strided.__array__()):
        np.testing.assert_array_equal(exported, np.flip(source).T)


def test_other_buffers_import():
    records = np.array([(1, 2.5), (3, 4.5)], [("tag", "u1"), ("value", "f4")])
    assert mx.array(records["value"]).tolist() == [2.5, 4.5]
    assert mx.array(np.broadcast_to(np.int8(3), (2,))).tolist() == [3, 3]
    assert mx.array(python_array.array("d", [1, 2])).tolist() == [1.0, 2.0]
    assert mx.array((ctypes.c_int16 * 2)(1, 2)).tolist() == [1, 2]
    assert mx.array(np.ones(2, np.int8).__dlpack__()).tolist() == [1, 1]


def test_any_nonzero_byte_imports_as_true():
    flags = mx.array(np.array([0, 1, 2, 255], np.uint8).view(bool))
    assert flags.sum().item() == 3


class OnlyDlpack:
    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)


def test_bfloat16_crosses_dlpack():
    back = mx.from_dlpack(OnlyDlpack(mx.array([[1.5, 2], [3, 4]], mx.bfloat16).T))
    assert (back.dtype, back.tolist()) == (mx.bfloat16, [[1.5, 3], [2, 4]])


def test_numpy_bfloat16_imports():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    source = np.array([1.5, 2, -3], ml_dtypes.bfloat16)
    for value in (source[::-2], source[0]):
        a = mx.array(value)
        assert (a.dtype, a.tolist()) == (mx.bfloat16, value.astype(float).tolist())


def test_lazy_conjugation_is_applied():
    class Flagged(OnlyDlpack):
        def resolve_conj(self):
            return Flagged(self.source.conj())

        def resolve_neg(self):
            return self

    assert mx.array(Flagged(np.array([1 + 2j]))).tolist() == [1 - 2j]


def test_a_refusing_producer_gives_its_own_reason():
    class Refusing:
        def __dlpack__(self, **options):
            raise BufferError("it tracks gradients")

    with pytest.raises(BufferError, match="tracks gradients"):
        mx.array(Refusing())


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_exports_share_memory_and_keep_their_values(export):
    x = mx.arange(4096.0) * 1
    view = export(x)
    assert np.shares_memory(view, export(x))
    x += 1
    mx.eval(x)
    assert x[5].item() == 6
    del x
    mx.eval(mx.ones(4096) * 7)
    np.testing.assert_array_equal(view, np.arange(4096.0))


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, memoryview, mx.array.__dlpack__])
def test_exports_release_their_memory(export):
    gc.collect()
    before = mx.get_active_memory()
    view = export(mx.ones(2**16))
    assert mx.get_active_memory() >= before + 2**18
    del view
    assert mx.get_active_memory() == before


def test_copies_are_separate():
    x = mx.array([1, 2])
    copies = (mx.asarray(x, copy=True), x.__array__(copy=True), np.from_dlpack(x, copy=True))
    mx.eval(copies[0])
    np.asarray(x)[0] = 9
    assert [copied.tolist() for copied in copies] == [[1, 2]] * 3
    with pytest.raises(ValueError, match="copy=False"):
        x.__array__(np.float32, copy=False)


def test_readers_of_plain_bytes_get_row_major_order():
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    turned = mx.array(values).T
    assert hashlib.sha256(turned).digest() == hashlib.sha256(values.T.tobytes()).digest()
    with pytest.raises(TypeError):
        io.BytesIO(bytes(24)).readinto(turned)


def test_borrowed_memory_is_shared_never_written_and_released():
    source = np.arange(4096, dtype=np.float32)
    alive = weakref.ref(source)
    x = mx.asarray(source, copy=False)
    assert np.shares_memory(np.asarray(x), source)
    assert not np.asarray(x).flags.writeable
    assert not np.shares_memory(np.from_dlpack(x), source)

    x += 1
    mx.async_eval(x)  # So that the last use is on the background thread.
    mx.synchronize()
    assert (source[1], x[1].item()) == (1, 2)
    del source
    for _ in range(100):
        if alive() is not None:
            time.sleep(0.01)
    assert alive() is None


READ_ONLY, COPIED = 1, 2


def dlpack_facts(x, **options):
    """The flags, and the device type, of a versioned export."""
    capsule = x.__dlpack__(max_version=(1, 0), **options)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return tuple(ctypes.c_uint32.from_address(tensor + offset).value for offset in (24, 40))


def test_dlpack_says_whether_it_copied():
    own, borrowed = mx.array([1, 2]), mx.asarray(np.ones(2, np.int32), copy=False)
    for x, flags in (own, [0, 0, COPIED]), (borrowed, [COPIED, READ_ONLY, COPIED]):
        assert [dlpack_facts(x, copy=copy)[0] for copy in (None, False, True)] == flags


def test_a_read_only_mapping_cannot_be_written_through_an_export(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(4, np.float32))
    x = mx.asarray(np.load(tmp_path / "x.npy", mmap_mode="r"), copy=False)
    with mx.stream(mx.cpu):
        tail = x[1:]
    for view in np.from_dlpack(x, copy=False), np.from_dlpack(tail, copy=False), np.asarray(x):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 2
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_importing_keeps_no_reference():
    source = np.ones(3)
    before = sys.getrefcount(source)
    a = mx.array(source)
    assert (sys.getrefcount(source), a.size) == (before, 3)

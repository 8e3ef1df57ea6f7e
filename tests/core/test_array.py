"""Making arrays, and turning them back into Python's own types."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as numpy_strategies

import brazen.core as mx
from core.snippets import DTYPE_NAMES, agreement_test, assert_agrees
from support.mlx_wheel import on_wheel

VALID = """
    [array(x) for x in (True, 1, 1.5, 1j, 2**31, -(2**31), 2**63 - 1, 1e300)]
    [array(x) for x in ([], [[]], [True], [True, 1], [1, 2.0], [1j, 1], [2**31], (1, 2))]
    array(((1, 2), (3, 4))), array([2**31, 1.0]), array([np.float64(1)])
    array(300, mx.uint8), array([300, -1], mx.uint8), array(-1, mx.uint32), array(2**40, mx.int32)
    array(1.5, mx.int32), array([16777217.0], mx.int32), array([2.5, 0], mx.bool_)
    array(1 + 2j, mx.float32), array([2**53 - 1], mx.float64).tolist(), array(0.1, mx.float64)
    array([v, v]), array([v, [4, 5, 6]]), array([array(1), 2.0]), array([[h], [h]])
    array([array(1, mx.int8), 2]), array([array(1), array(2.0)], mx.int8)
    array(v), array(h, mx.int32), array(val=1, dtype=None), mx.asarray([1, 2], mx.float16)
    t.shape, t.ndim, t.size, t.itemsize, t.nbytes, t.dtype, len(t), array(1).shape
    t.T, t.mT, array(1).T, v.real, v.imag, array([1 + 2j]).real, array([1 + 2j]).imag
    v.astype(mx.float32), h.astype(mx.int8, mx.cpu), v.astype(dtype=mx.bool_, stream=mx.cpu)
    t.T.tolist(), mx.flip(m).tolist(), mx.zeros((2, 0)).tolist(), array(3).tolist()
    int(array([1.5])), float(array([[1]])), complex(array(1)), int(array(True)), bool(array([0]))
    operator.index(array(2, mx.uint8)), [4, 5, 6][array(1)], list(range(array(3)))
    f"{array(1.5):.2f}", f"{array(1.5)}", f"{v}", f"{array(7):03d}"
    bytes(v), bytes(m.T), bytes(array(3)), bytes(mx.zeros(0))
    list(m), list(v), list(mx.zeros((0, 2))), list(reversed(v)), 2 in v, 7 in v
    x = array([1, 2]); rows = iter(x); x += 1; list(rows)
    copy.copy(v), copy.deepcopy({"a": [h]}), v.__array_namespace__() is mx
    x = array([1]); y = copy.deepcopy(x); x += 1; x, y
"""

INVALID = """
    array([1, [2]])
    array([[1], 2])
    array([[1], [2, 3]])
    array([[], [1]])
    array([v, h])
    array([v, 1])
    array([None])
    array(["a"])
    array([np.float32(1)])
    array([np.ones(2)])
    array(None)
    array("a")
    array(range(3))
    array({1})
    array()
    array(1, "float32")
    array(2**63)
    array([2**64])
    array([2**40], mx.int32)
    array([-1], mx.uint32)
    array([-1], mx.uint64)
    len(array(1))
    iter(array(1))
    bool(v)
    bool(array([]))
    v.item()
    int(v)
    int(array(1j))
    float(array(1j))
    int(array(float("nan")))
    operator.index(array([1]))
    operator.index(array(True))
    operator.index(array(1.0))
    f"{v:d}"
    v.mT
    v.astype(None)
    setattr(v, "name", 1)
    setattr(v, "shape", (3,))
    v.__array_namespace__(api_version="2021.12")
"""


test_calls_match_the_wheel = agreement_test(VALID, INVALID)


@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_each_dtype_converts_as_the_wheel(name):
    assert_agrees(
        f"x = array([[0, 1.5], [3, 100]], mx.{name}); x, x.tolist(), x[1, 0].item(), bytes(x)"
    )
    x = mx.array([[0, 0.1], [3, 100]], getattr(mx, name)).T
    loaded = pickle.loads(pickle.dumps(x))
    assert (loaded.dtype, loaded.tolist()) == (x.dtype, x.tolist())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    numpy_strategies.arrays(
        numpy_strategies.scalar_dtypes().filter(lambda d: d.kind in "biuf"),
        numpy_strategies.array_shapes(min_dims=0, max_dims=4, max_side=3),
    )
)
def test_lists_round_trip_exactly(values):
    dtype = getattr(mx, "bool_" if values.dtype == bool else values.dtype.name)
    a = mx.array(values.tolist(), dtype)
    assert a.shape == values.shape
    np.testing.assert_array_equal(np.array(a.tolist(), values.dtype), values)


def test_integers_past_int64_convert_where_the_dtype_holds_them():
    assert mx.array([2**64 - 1], mx.uint64).tolist() == [2**64 - 1]
    assert mx.array(2**70, mx.float32).item() == 2.0**70
    with pytest.raises(OverflowError):
        mx.array(10**400, mx.float64)


def test_lists_that_contain_themselves_are_errors():
    first = []
    first.append(first)
    with pytest.raises(ValueError, match="contains itself"):
        mx.array(first)
    later = [[1, 2]]
    later.append(later)
    with pytest.raises(ValueError, match="ragged"):
        mx.array(later)


def test_lists_that_stand_for_too_many_elements_fail_at_once():
    doubled = [1]
    for _ in range(50):
        doubled = [doubled, doubled]
    with pytest.raises(RuntimeError, match="over 2"):
        mx.array(doubled)


def test_lists_of_arrays_stay_lazy_and_differentiable():
    assert mx.array([mx.zeros(2**40)] * 2).shape == (2, 2**40)
    gradient = mx.grad(lambda x: mx.array([[x, 1.0], [2 * x, x * x]]).sum())
    assert gradient(mx.array(3.0)).item() == 9.0


def test_copies_do_not_evaluate():
    vast = mx.zeros(2**45) + 1
    assert copy.deepcopy(vast).shape == copy.copy(vast).shape == (2**45,)


def test_arrays_hash_by_identity_and_allow_weak_references():
    a, b = mx.array(1), mx.array(1)
    assert {a: "a", b: "b"}[b] == "b"
    reference = weakref.ref(a)
    assert reference() is a
    del a
    gc.collect()
    assert reference() is None
    assert weakref.getweakrefcount(mx.array(2) + 1) == 0


class Named(mx.array):
    def __init__(self, values, name):
        super().__init__(values)
        self.name = name


def test_subclasses_serve_as_arrays():
    x = Named([1, 2], "x")
    assert type(x + 1) is mx.array
    x += 1
    assert (type(x), x.name, mx.sum(x).item()) == (Named, "x", 5)
    assert type(pickle.loads(pickle.dumps(x))) is Named


@pytest.mark.parametrize(
    "use", [len, repr, memoryview, lambda x: x.shape, lambda x: -x, lambda x: x + 1, mx.exp]
)
@pytest.mark.filterwarnings("ignore:nanobind")
def test_an_uninitialised_object_is_an_error(use):
    with pytest.raises(TypeError):
        use(mx.array.__new__(mx.array))


def test_objects_can_stand_for_arrays():
    class Wrapper:
        def __init__(self, value):
            self.value = value

        def __mlx_array__(self):
            return self.value

    wrapped = Wrapper(mx.array([1, 2], mx.int8))
    assert mx.array(wrapped).tolist() == [1, 2]
    assert mx.add(wrapped, 1).dtype == mx.add(1, wrapped).dtype == mx.int8
    assert (mx.array(1) + mx.ArrayLike([1, 2])).tolist() == [2, 3]
    with pytest.raises(ValueError, match="must return an array"):
        mx.array(Wrapper(1))


def test_the_wheels_pickles_load():
    def dump(m):
        import pickle

        return pickle.dumps([m.mx.array([1.5], d) for d in (m.mx.bfloat16, m.mx.float64)], 2)

    loaded = pickle.loads(on_wheel(dump).replace(b"mlx.core\n", b"brazen.core\n"))
    assert [(a.dtype, a.tolist()) for a in loaded] == [(mx.bfloat16, [1.5]), (mx.float64, [1.5])]


@pytest.mark.parametrize("state", [(), (np.ones(1), 99), (np.ones(1), -1), ([1], 7), (1, 2, 3)])
def test_a_damaged_pickle_is_an_error(state):
    with pytest.raises(ValueError, match="pickled state"):
        mx.array.__new__(mx.array).__setstate__(state)

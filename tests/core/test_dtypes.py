"""Dtype objects, their limits and the promotion queries."""

import copy
import pickle

import pytest

import brazen.core as mx
from core.snippets import DTYPE_NAMES, agreement_test

CATEGORIES = "complexfloating floating inexact signedinteger unsignedinteger integer number generic"
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating"]
KINDS += ["complex floating", "numeric", ("bool", "real floating")]

SETUP = (
    f"dtypes = [getattr(mx, name) for name in {DTYPE_NAMES}]; "
    f"both = dtypes + [getattr(mx, name) for name in {CATEGORIES.split()}]; "
    f"kinds = {KINDS} + dtypes; "
    "floats = [mx.finfo(d) for d in dtypes if mx.issubdtype(d, mx.inexact)]; "
    "integers = [mx.iinfo(d) for d in dtypes if mx.issubdtype(d, mx.integer)]; "
)

VALID = """
    [(d.size, hash(d), d == "float32", d == np.float32) for d in dtypes], [str(x) for x in both]
    [[(a == b, mx.result_type(a, b), mx.can_cast(a, b)) for a in dtypes] for b in dtypes]
    [[mx.issubdtype(a, b) for a in both] for b in both]
    [[mx.isdtype(d, kind) for d in dtypes] for kind in kinds]
    [repr((i, i.bits, i.min, i.max, i.eps, i.smallest_normal, i.dtype)) for i in floats]
    [repr((i, i.bits, i.min, i.max, i.dtype)) for i in integers]
    mx.result_type(v, mx.int8, h), mx.can_cast(v, mx.int8), mx.finfo(h).max, mx.iinfo(v).min
    mx.pi, mx.e, mx.euler_gamma, mx.inf, mx.nan, mx.newaxis, mx.__version__.split(".")[:2]
    info = mx.__array_namespace_info__(); info.dtypes(), info.dtypes(kind="integral")
    info = mx.__array_namespace_info__(); info.default_dtypes(), repr(info.devices()[0])
"""

INVALID = """
    mx.finfo(mx.int8)
    mx.iinfo(mx.bool_)
    mx.iinfo(mx.float32)
    mx.finfo(np.float32)
    mx.issubdtype(1, 2)
    mx.issubdtype(mx.int8, "integer")
    mx.isdtype(mx.int8, "x")
    mx.isdtype(mx.int8, mx.integer)
    mx.result_type()
    mx.result_type(v, 1.0)
    mx.can_cast(1, mx.int8)
    mx.Dtype()
    mx.zeros(2, 10)
"""


test_calls_match_the_wheel = agreement_test(VALID, INVALID, SETUP)


@pytest.mark.parametrize("name", DTYPE_NAMES)
def test_there_is_one_object_for_each_dtype(name):
    dtype = getattr(mx, name)
    assert mx.zeros(1, dtype).dtype is dtype
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert copy.deepcopy(dtype) is dtype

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


def test_viewing_as_booleans_keeps_the_bits():
    numbers = mx.array([258, -1, 0, 7])
    flags = numbers.view(mx.bool_)
    mx.eval(flags)
    assert flags.reshape(2, 8)[::-1].view(mx.int32).tolist() == [[0, 7], [258, -1]]


def attend(mask):
    q = mx.sin(mx.arange(mask.size * 64.0)).reshape(1, 1, -1, 64)[:, :, : len(mask)]
    return mx.fast.scaled_dot_product_attention(q, q, q, scale=0.1, mask=mask)


USES_OF_FLAGS = {
    "text": lambda b: [repr(b), b.tolist(), b[0, 1].item()],
    "elementwise": lambda b: [~b, b == b.T, b ^ b.T, b & b.T, b + 1, mx.where(b, 1, 2)],
    "reduce": lambda b: [b.sum(0), b.prod(1), b.all(0), b.max(1), b.argmax(1), b.cummax(1) + 0],
    "sort": lambda b: [mx.argsort(b), mx.searchsorted(mx.sort(b[0]), b), mx.unique(b) + 0],
    "masks": lambda b: [mx.arange(64).reshape(8, 8)[b], *mx.nonzero(b)],
    "scatter": lambda b: [getattr(b.at[[0, 0]], f)(b[1:3]) + 0 for f in ("add", "multiply")],
    "attention": lambda b: [attend(b)],
    "blocks": lambda b: [mx.block_masked_mm(mx.ones((256, 8)), mx.ones((8, 256)), 32, b)],
}


@pytest.mark.parametrize("use", USES_OF_FLAGS)
def test_any_byte_but_zero_is_true(use):
    raw = mx.array(
        [[0, 2, 1, 255, 0, 128, 4, 0][(3 * i + i // 8) % 8] for i in range(64)], mx.uint8
    )
    raw = raw.reshape(8, 8)
    results = [
        [
            str(each.tolist() if isinstance(each, mx.array) else each)
            for each in USES_OF_FLAGS[use](b)
        ]
        for b in (raw.view(mx.bool_), raw != 0)
    ]
    assert results[0] == results[1]

"""Seeded inputs for a case, and the memory layouts that they are given in."""

import zlib

import numpy as np

import brazen.core as mx
from harness.case import INEXACT, UNSIGNED, Index, Mask
from support.guard_pages import after_guard, before_guard

# The distance from 1 to the next number.
EPSILON = {
    "float16": 2.0**-10,
    "bfloat16": 2.0**-7,
    "float32": 2.0**-23,
    "complex64": 2.0**-23,
    "float64": 2.0**-52,
}


def dtype_named(name):
    return getattr(mx, "bool_" if name == "bool" else name)


def name_of(dtype):
    return str(dtype).rsplit(".", 1)[-1]


def widened(a):
    """An array as NumPy's float64, complex128, or its own integer type."""
    name = name_of(a.dtype)
    if name == "complex64":
        return np.array(a).astype(np.complex128)
    return np.array(a.astype(mx.float64) if name in INEXACT else a)


def generator(*labels):
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def draw(rng, spec, dtype, domain):
    if isinstance(spec, Index):
        return mx.array(rng.integers(0, spec.stop, spec.shape, dtype=np.int32))
    if isinstance(spec, Mask) or dtype == "bool":
        return mx.array(np.asarray(rng.random(getattr(spec, "shape", spec)) < 0.6))
    values = np.asarray(rng.uniform(*domain, spec))
    if dtype == "complex64":
        values = (values + 1j * rng.uniform(*domain, spec)).astype(np.complex64)
    elif dtype not in INEXACT:
        values = np.round(np.abs(values) if dtype in UNSIGNED else values).astype(dtype)
    return mx.array(np.asarray(values), dtype=dtype_named(dtype))


def draw_all(case, trial, dtype, seed=0):
    rng = generator(case.name, trial, dtype, seed)
    return [draw(rng, spec, dtype, case.domain) for spec in trial]


def sliced(a):
    """Every second element of a larger array, starting past its first."""
    if a.ndim == 0:
        return mx.stack([a, a])[1]
    filler = mx.ones_like(a)
    return mx.stack([mx.stack([filler, filler], -1), mx.stack([filler, a], -1)])[1, ..., 1]


def padded(a):
    """Dense rows with gaps between them."""
    if a.ndim == 0:
        return a
    return mx.concatenate([mx.ones((*a.shape[:-1], 3), a.dtype), a], -1)[..., 3:]


def reversed_(a):
    return mx.flip(mx.contiguous(mx.flip(a)))


def transposed(a):
    return mx.contiguous(a.T).T


def broadcast(a):
    """The first entry, repeated with a stride of 0. Unlike the others, it changes the values."""
    return mx.broadcast_to(a[:1], a.shape) if a.ndim else a


LAYOUTS = [sliced, padded, reversed_, transposed, broadcast, before_guard, after_guard]

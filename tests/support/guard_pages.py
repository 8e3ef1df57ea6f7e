"""Copies of arrays that border on memory which cannot be read, so that a stray access is fatal."""

import ctypes
import mmap

import numpy as np

import brazen.core as mx

PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _guarded(a, at_end):
    if a.size == 0:
        return a
    usable = -(-a.nbytes // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, usable + 2 * PAGE), np.uint8)
    for offset in (0, PAGE + usable):
        assert _mprotect(pages.ctypes.data + offset, PAGE, 0) == 0
    start = PAGE + (usable - a.nbytes if at_end else 0)
    place = pages[start : start + a.nbytes]
    place[:] = np.asarray(a.flatten().view(mx.uint8))
    if a.dtype == mx.bool_:
        return mx.asarray(place.view(bool), copy=False).reshape(a.shape)
    return mx.asarray(place, copy=False).view(a.dtype).reshape(a.shape)


def before_guard(a):
    return _guarded(a, at_end=True)


def after_guard(a):
    return _guarded(a, at_end=False)

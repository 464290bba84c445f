"""The best few tokens of a row of logits."""

import ctypes
from array import array
from ctypes import c_int64, c_void_p

import numpy as np

from paceline.native.library import KERNELS
from paceline.native.passes import Candidates, Floats, Ids

_top = ctypes.CFUNCTYPE(c_int64, c_void_p, c_int64, c_int64, c_void_p)(("paceline_top", KERNELS))


def top(logits: Floats, count: int) -> Ids:
    """The `count` best tokens, best first. Ties go to the lower id, and banned tokens are left out."""
    ids, _ = _find(np.ascontiguousarray(logits, np.float32), min(count, len(logits)))
    return np.asarray(ids, np.int64)


def best_of(logits: Floats, count: int) -> Candidates:
    """The same as `top` for a contiguous row of float32, with the logits. Lists are quicker for a few."""
    ids, values = _find(logits, count)
    return Candidates(list(ids), list(values))


def _find(logits: Floats, count: int) -> tuple["memoryview[int]", "memoryview[float]"]:
    found, n_found = array("q", bytes(16 * count)), 0
    if count:
        first_byte = ctypes.byref(ctypes.c_char.from_buffer(logits.data))  # `logits.ctypes` is far slower
        n_found = _top(first_byte, len(logits), count, found.buffer_info()[0])
    view = memoryview(found)
    return view[:n_found], view[count:].cast("B").cast("f")[:n_found]

"""The best few tokens of a row of logits."""

import ctypes
from ctypes import c_int64, c_void_p
from importlib.resources import files

import numpy as np

from paceline.native.passes import Floats, Ids

LIBRARY = files(__package__) / "libpaceline_kernels.so"

_top = ctypes.CFUNCTYPE(c_int64, c_void_p, c_int64, c_int64, c_void_p)(
    ("paceline_top", ctypes.CDLL(str(LIBRARY)))
)


def top(logits: Floats, count: int) -> Ids:
    """The `count` best tokens, best first; ties go to the lower id. Banned tokens are left out."""
    logits, ids = np.ascontiguousarray(logits, np.float32), np.empty(min(count, len(logits)), np.int64)
    return ids[: _top(logits.ctypes.data, len(logits), len(ids), ids.ctypes.data)]

"""The best few tokens of a row of logits."""

import ctypes
from ctypes import c_int64, c_void_p
from importlib.resources import files
from typing import Any

import numpy as np

from paceline.native.passes import Floats, Ids

LIBRARY = files(__package__) / "libpaceline_kernels.so"

_top = ctypes.CFUNCTYPE(c_int64, c_void_p, c_int64, c_int64, c_void_p)(
    ("paceline_top", ctypes.CDLL(str(LIBRARY)))
)


def _first_byte(array: Any) -> Any:
    """`array.ctypes` takes several times as long."""
    return ctypes.byref(ctypes.c_char.from_buffer(array))


def top(logits: Floats, count: int) -> Ids:
    """The `count` best tokens, best first; ties go to the lower id. Banned tokens are left out."""
    logits, ids = np.ascontiguousarray(logits, np.float32), np.empty(min(count, len(logits)), np.int64)
    return ids[: _top(_first_byte(logits), len(logits), len(ids), _first_byte(ids))] if len(ids) else ids

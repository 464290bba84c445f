"""Token embeddings read from a model's file, for a head that does not hold them all."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import lru_cache

import numpy as np

from paceline.core.errors import ComputeError
from paceline.native.header import TensorInfo
from paceline.native.library import function
from paceline.native.passes import Floats

_F32 = 0


class _TypeTraits(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("block_size", c_int64),
        ("interleave", c_int64),
        ("block_bytes", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_int64)),
    )


class Embeddings:
    def __init__(self, tensor: TensorInfo) -> None:
        self._tensor, self._file = tensor, tensor.path.open("rb", buffering=0)
        self._row_bytes = tensor.size_bytes // tensor.shape[1]
        traits = function("ggml_get_type_traits", ctypes.POINTER(_TypeTraits), c_int)(tensor.ggml_type)
        self._to_float = traits.contents.to_float
        self.row = lru_cache(maxsize=256)(self._read)

    def close(self) -> None:
        self._file.close()

    def _read(self, token: int) -> Floats:
        data = os.pread(self._file.fileno(), self._row_bytes, self._tensor.start + token * self._row_bytes)
        if len(data) < self._row_bytes:
            raise ComputeError(f"{self._tensor.path} was cut short after it was loaded")
        if self._tensor.ggml_type == _F32:
            return np.frombuffer(bytearray(data), np.float32)
        values = np.empty(self._tensor.shape[0], np.float32)
        self._to_float(data, values.ctypes.data, len(values))
        return values

"""Copying a part of a slot's state out of libllama, through `kernels/host/outline.cpp`."""

import ctypes
import struct
from ctypes import c_char_p, c_int32, c_size_t, c_void_p

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.native.editors import kernel_function
from paceline.native.library import LIBLLAMA

_MAGIC = 0xAF143CD8  # With the slot's number, it opens each state that libllama saves.
_WRITE_STATE = "_ZN13llama_context20state_seq_write_dataER16llama_io_write_iij"


class Outline:
    """A slot's state as libllama would save it, with the values left where they are until they are read.

    It is valid until the slot changes, and must be closed.
    """

    def __init__(self, context_handle: int, slot: int) -> None:
        llama_cpp.llama_synchronize(context_handle)
        new = kernel_function(
            "outline_new", c_void_p, c_void_p, c_void_p, c_int32, c_char_p, c_size_t, c_void_p
        )
        header, self._size = struct.pack("Ii", _MAGIC, slot), c_size_t()
        write = LIBLLAMA[_WRITE_STATE]
        self._handle = new(write, context_handle, slot, header, len(header), ctypes.byref(self._size))
        if not self._handle:
            raise ComputeError(f"the state of slot {slot} could not be outlined")

    def __len__(self) -> int:
        return self._size.value

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        return self.read(np.array([start]), np.array([stop - start])).tobytes()

    def read(self, starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> NDArray[np.uint8]:
        """Returns the bytes of these ranges, one after another."""
        places, lengths = (np.ascontiguousarray(one, np.uintp) for one in (starts, sizes))
        into, get = np.empty(int(sizes.sum()), np.uint8), LIBLLAMA["ggml_backend_tensor_get_n"]
        read = kernel_function("outline_read", None, *[c_void_p] * 4, c_size_t, c_void_p)
        read(self._handle, get, places.ctypes.data, lengths.ctypes.data, places.size, into.ctypes.data)
        return into

    def close(self) -> None:
        kernel_function("outline_free", None, c_void_p)(self._handle)

"""Hidden rows that stay on the device between a target and its head."""

import ctypes
import weakref

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError

_FLOATS = ctypes.POINTER(ctypes.c_float)


class DeviceRow:
    """A hidden row on the device, which stays valid for as long as anything refers to this object.

    `DeviceRows.fetch` copies the row into `values` before a later pass overwrites it on the device.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self.values: NDArray[np.float32] | None = None


class DeviceRows:
    """A target's buffer of hidden rows: one for each token of its last pass, then a spare for each slot."""

    def __init__(self, handle: int, width: int) -> None:
        self._handle, self._width = handle, width
        self._first_spare: int = llama_cpp.llama_n_batch(handle)
        self._lent: weakref.WeakSet[DeviceRow] = weakref.WeakSet()

    def lend(self, first: int, count: int) -> list[DeviceRow]:
        rows = [DeviceRow(index) for index in range(first, first + count)]
        self._lent.update(rows)
        return rows

    def fetch(self) -> None:
        """Copies the lent rows that are still in use to the host. Call it before the target's next pass."""
        if not (held := list(self._lent)):
            return
        first, last = min(row.index for row in held), max(row.index for row in held)
        values = np.empty((last - first + 1, self._width), np.float32)
        pointer = values.ctypes.data_as(_FLOATS)
        if not llama_cpp.llama_get_embeddings_nextn_rows(self._handle, first, len(values), pointer):
            raise ComputeError("hidden rows could not be read from the device")
        for row in held:
            row.values = values[row.index - first].copy()
        self._lent.clear()

    def put(self, slot: int, values: NDArray[np.float32]) -> int:
        """Writes `values` to the slot's spare row on the device, and returns that row's index."""
        index = self._first_spare + slot
        if not llama_cpp.llama_set_embeddings_nextn_rows(
            self._handle, index, 1, values.ctypes.data_as(_FLOATS)
        ):
            raise ComputeError("a hidden row could not be written to the device")
        return index

"""Rows that stay on the device between a target and its drafter."""

import weakref

import numpy as np
from numpy.typing import NDArray

from paceline.core.errors import ComputeError
from paceline.native import binding
from paceline.native.tensors import Traffic, read


class DeviceRow:
    """A hidden row on the device, which stays valid for as long as anything refers to this object.

    `DeviceRows.fetch` copies the row into `values` before a later pass overwrites it on the device.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self.values: NDArray[np.float32] | None = None


class DeviceRows:
    """A context's buffer of hidden rows: one for each token of its last pass, then a spare for each slot."""

    n_spares = 1  # for each slot

    def __init__(self, handle: binding.Context, tensor: binding.Tensor | None, width: int) -> None:
        self._handle, self._tensor, self._width = handle, tensor, width
        self._first_spare = handle.batch_size
        self._lent: weakref.WeakSet[DeviceRow] = weakref.WeakSet()

    def lend(self, first: int, count: int) -> list[DeviceRow]:
        rows = [DeviceRow(index) for index in range(first, first + count)]
        self._lent.update(rows)
        return rows

    def fetch(self) -> None:
        """Copies the lent rows that are still in use to the host. Call it before the next pass."""
        if not (held := list(self._lent)):
            return
        first, last = min(row.index for row in held), max(row.index for row in held)
        values = np.empty((last - first + 1, self._width), np.float32)
        self._read(first, values)
        for row in held:
            row.values = values[row.index - first].copy()
        self._lent.clear()

    def put(self, slot: int, values: NDArray[np.float32]) -> int:
        """Writes `values` to the slot's spare row on the device, and returns that row's index."""
        index = self._first_spare + slot
        if not self._handle.write_device_row(index, values):
            raise ComputeError("a hidden row could not be written to the device")
        return index

    def take_from(self, other: "DeviceRows", row: DeviceRow, slot: int) -> DeviceRow:
        """Copies another buffer's row to the slot's spare row, where it lasts until that is next written."""
        assert self._tensor and other._tensor
        index = self._first_spare + slot
        other._tensor.copy_row(row.index, self._tensor, index, self._width)
        return DeviceRow(index)

    def _read(self, first: int, values: NDArray[np.float32]) -> None:
        if not self._handle.read_device_rows(first, values):
            raise ComputeError("hidden rows could not be read from the device")
        Traffic.n_bytes += values.nbytes


class DeviceLayerRows(DeviceRows):
    """A target's buffer of layers: for each token of its last pass, a row with all of them side by side."""

    n_spares = 0

    def _read(self, first: int, values: NDArray[np.float32]) -> None:
        assert self._tensor
        self._handle.wait()
        read(self._tensor, values, first * values[0].nbytes)

"""Entries, written into libllama's batch."""

import ctypes
from collections.abc import Sequence
from typing import Any

import llama_cpp

from paceline.native.embeddings import Embeddings
from paceline.native.hidden import DeviceRow, DeviceRows
from paceline.native.passes import Entry, Floats, Row


class Batch:
    """With `embeddings`, tokens go in as their rows and not as ids."""

    def __init__(self, context_handle: int, embeddings: Embeddings | None) -> None:
        self.handle = llama_cpp.llama_batch_ext_init(context_handle)
        self.device_rows: DeviceRows | None = None  # the target's, if this is its head's batch
        self._embeddings = embeddings
        self._position = (ctypes.c_int32 * 4)()

    def fill(self, entries: Sequence[Entry]) -> None:
        llama_cpp.llama_batch_ext_clear(self.handle)
        # libllama takes all of a batch's hidden rows from the device, or none.
        device = self.device_rows if self.device_rows and _can_stay_on_device(entries) else None
        for entry in entries:
            first_output = len(entry.tokens) - entry.n_outputs
            for offset, token in enumerate(entry.tokens):
                index = self._add(entry.slot, token, entry.position + offset)
                if offset >= first_output:
                    llama_cpp.llama_batch_ext_set_output_logits(self.handle, index, True)
                if device:
                    row = self._on_device(device, entry.slot, entry.hidden[offset])
                    llama_cpp.llama_batch_ext_set_embd_state_row(self.handle, index, row)
                elif entry.hidden:
                    values = _as_input(self.on_host(entry.hidden[offset]))
                    llama_cpp.llama_batch_ext_set_embd_state(self.handle, index, values)

    def close(self) -> None:
        llama_cpp.llama_batch_ext_free(self.handle)

    def _add(self, slot: int, token: int, position: int) -> int:
        if self._embeddings:
            index = llama_cpp.llama_batch_ext_add_embd(
                self.handle, slot, _as_input(self._embeddings.row(token))
            )
            self._position[:3] = [position] * 3  # text's place in a model with several axes
        else:
            index = llama_cpp.llama_batch_ext_add_token(self.handle, slot, token)
            self._position[0] = position
        llama_cpp.llama_batch_ext_set_pos(self.handle, index, self._position)
        return int(index)

    def _on_device(self, device: DeviceRows, slot: int, row: Row) -> int:
        if isinstance(row, DeviceRow) and row.values is None:
            return row.index
        return device.put(slot, self.on_host(row))

    def on_host(self, row: Row) -> Floats:
        if not isinstance(row, DeviceRow):
            return row
        if row.values is None and self.device_rows:
            self.device_rows.fetch()
        assert row.values is not None
        return row.values


def _can_stay_on_device(entries: Sequence[Entry]) -> bool:
    """An entry's first row may come from the host, through its slot's spare row."""
    rows = [row for entry in entries for row in entry.hidden[1:] or entry.hidden]
    return all(isinstance(row, DeviceRow) and row.values is None for row in rows)


def _as_input(values: Floats) -> Any:
    return llama_cpp.llama_embd(ctypes.pointer(ctypes.c_float.from_buffer(values.data)), 1, len(values))

"""Writes entries into libllama's batch, through `kernels/host/batch.cpp`."""

import ctypes
import struct
from array import array
from collections.abc import Sequence
from typing import Any, cast

import llama_cpp

from paceline.native.hidden import DeviceRow, DeviceRows
from paceline.native.library import KERNELS, LIBLLAMA
from paceline.native.passes import Entry, Floats, Row


def _functions(set_row: str) -> Any:
    names = ("clear", "add_token", "add", "add_embd_row", "set_pos", "set_output_logits", set_row)
    found = [LIBLLAMA[f"llama_batch_ext_{name}"] for name in (*names, "set_embd_state_row")]
    return (ctypes.c_void_p * len(found))(*(ctypes.cast(one, ctypes.c_void_p) for one in found))


# To libllama, an MTP head's row is a token's state, and any other drafter's is its embedding.
_FOR_HEADS, _FOR_OTHERS = _functions("set_embd_state"), _functions("set_embd_token")
_fill = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(("paceline_fill_batch", KERNELS))


class Batch:
    def __init__(self, context_handle: int, *, is_head: bool) -> None:
        self.handle = llama_cpp.llama_batch_ext_init(context_handle)
        self.device_rows: DeviceRows | None = None  # the target's, if this is its drafter's batch
        functions = _FOR_HEADS if is_head else _FOR_OTHERS
        self._addresses = struct.pack("PP", ctypes.addressof(functions), self.handle)

    def fill(self, entries: Sequence[Entry]) -> int:
        """Returns how many tokens there are."""
        places, tokens, on_device = list[int](), list[int](), list[int]()
        hidden: list[Any] = []
        for slot, position, own_tokens, n_outputs, rows, _ in entries:
            places += slot, position, len(own_tokens), n_outputs
            tokens += own_tokens
            hidden += rows
        if hidden and len(hidden) != len(tokens):
            raise ValueError("a head needs one hidden row for each token")
        # libllama takes all of a batch's hidden rows from the device, or none.
        device = self.device_rows
        if device and all(len(_rows_on_host(entry)) <= device.n_spares for entry in entries):
            hidden, on_device = [], [index for entry in entries for index in self._indices(device, entry)]
        elif device:
            hidden = list(map(self.on_host, hidden))
        width = len(hidden[0]) if hidden else 0
        numbers = array("i", [len(entries), len(tokens), width, len(on_device), *places, *tokens, *on_device])
        _fill(b"".join([self._addresses, numbers, *hidden]))
        cells = entries[0].cells
        for index, axes in enumerate(cells.axes if cells else ()):
            llama_cpp.llama_batch_ext_set_pos(self.handle, index, (ctypes.c_int32 * 4)(*axes))
        return len(tokens)

    def on_host(self, row: Row) -> Floats:
        if not isinstance(row, DeviceRow):
            return row
        if row.values is None and self.device_rows:
            self.device_rows.fetch()
        assert row.values is not None
        return row.values

    def close(self) -> None:
        llama_cpp.llama_batch_ext_free(self.handle)

    def _indices(self, device: DeviceRows, entry: Entry) -> list[int]:
        """One row may come from the host, through its slot's spare row."""
        sent = {key: device.put(entry.slot, self.on_host(row)) for key, row in _rows_on_host(entry).items()}
        return [sent[id(row)] if id(row) in sent else cast(DeviceRow, row).index for row in entry.hidden]


def _rows_on_host(entry: Entry) -> dict[int, Row]:
    """Returns them by identity, since padding repeats a row."""
    return {id(row): row for row in entry.hidden if not isinstance(row, DeviceRow) or row.values is not None}

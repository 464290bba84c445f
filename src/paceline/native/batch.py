"""Writes entries into libllama's batch, through `kernels/host/batch.cpp`."""

import ctypes
import struct
from array import array
from collections.abc import Sequence
from typing import Any

import llama_cpp

from paceline.native.embeddings import Embeddings
from paceline.native.hidden import DeviceRow, DeviceRows
from paceline.native.library import KERNELS, LIBLLAMA
from paceline.native.passes import Entry, Floats, Row

_NAMES = (
    "clear",
    "add_token",
    "add_embd",
    "set_pos",
    "set_output_logits",
    "set_embd_state",
    "set_embd_state_row",
)
_FUNCTIONS = (ctypes.c_void_p * len(_NAMES))(
    *(ctypes.cast(LIBLLAMA[f"llama_batch_ext_{name}"], ctypes.c_void_p) for name in _NAMES)
)
_fill = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(("paceline_fill_batch", KERNELS))


class Batch:
    """With `embeddings`, tokens go in as their rows and not as ids."""

    def __init__(self, context_handle: int, embeddings: Embeddings | None) -> None:
        self.handle = llama_cpp.llama_batch_ext_init(context_handle)
        self.device_rows: DeviceRows | None = None  # the target's, if this is its head's batch
        self._embeddings = embeddings
        self._addresses = struct.pack("PP", ctypes.addressof(_FUNCTIONS), self.handle)

    def fill(self, entries: Sequence[Entry]) -> None:
        places, tokens, on_device = list[int](), list[int](), list[int]()
        hidden: list[Any] = []
        for slot, position, own_tokens, n_outputs, rows in entries:
            places += slot, position, len(own_tokens), n_outputs
            tokens += own_tokens
            hidden += rows
        if hidden and len(hidden) != len(tokens):
            raise ValueError("a head needs one hidden row for each token")
        # libllama takes all of a batch's hidden rows from the device, or none.
        if (device := self.device_rows) and _can_stay_on_device(entries):
            hidden = []
            on_device = [
                self._on_device(device, entry.slot, row) for entry in entries for row in entry.hidden
            ]
        elif device:
            hidden = list(map(self.on_host, hidden))
        embeddings: list[Any] = list(map(self._embeddings.row, tokens)) if self._embeddings else []
        widths = len(embeddings[0]) if embeddings else 0, len(hidden[0]) if hidden else 0
        numbers = array(
            "i", [len(entries), len(tokens), *widths, len(on_device), 0, *places, *tokens, *on_device]
        )
        _fill(b"".join([self._addresses, numbers, *embeddings, *hidden]))

    def on_host(self, row: Row) -> Floats:
        if not isinstance(row, DeviceRow):
            return row
        if row.values is None and self.device_rows:
            self.device_rows.fetch()
        assert row.values is not None
        return row.values

    def close(self) -> None:
        llama_cpp.llama_batch_ext_free(self.handle)

    def _on_device(self, device: DeviceRows, slot: int, row: Row) -> int:
        if isinstance(row, DeviceRow) and row.values is None:
            return row.index
        return device.put(slot, self.on_host(row))


def _can_stay_on_device(entries: Sequence[Entry]) -> bool:
    """An entry's first row may come from the host, through its slot's spare row."""
    rows = [row for entry in entries for row in entry.hidden[1:] or entry.hidden]
    return all(isinstance(row, DeviceRow) and row.values is None for row in rows)

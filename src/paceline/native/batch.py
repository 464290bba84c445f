"""Writes entries into libllama's batch."""

from collections.abc import Sequence
from typing import cast

from paceline.native import binding
from paceline.native.hidden import DeviceRow, DeviceRows
from paceline.native.passes import Entry, Floats, Row


class Batch:
    def __init__(self, context: binding.Context, *, is_head: bool) -> None:
        self.handle = binding.Batch(context, is_head)
        self.device_rows: DeviceRows | None = None  # the target's, if this is its drafter's batch

    def fill(self, entries: Sequence[Entry]) -> int:
        """Returns how many tokens there are."""
        n_tokens = sum([len(entry.tokens) for entry in entries])
        if sum([len(entry.hidden) for entry in entries]) not in (0, n_tokens):
            raise ValueError("a head needs one hidden row for each token")
        # libllama takes all of a batch's hidden rows from the device, or none.
        device = self.device_rows
        if device and any(len(_rows_on_host(entry)) > device.n_spares for entry in entries):
            device = None
        self.handle.clear()
        for entry in entries:
            rows = () if device else list(map(self.on_host, entry.hidden))
            on_device = self._indices(device, entry) if device else ()
            self.handle.add(entry.slot, entry.position, entry.tokens, entry.n_outputs, rows, on_device)
        if entries[0].cells:
            self.handle.set_axes(entries[0].cells.axes)
        return n_tokens

    def on_host(self, row: Row) -> Floats:
        if not isinstance(row, DeviceRow):
            return row
        if row.values is None and self.device_rows:
            self.device_rows.fetch()
        assert row.values is not None
        return row.values

    def _indices(self, device: DeviceRows, entry: Entry) -> list[int]:
        """One row may come from the host, through its slot's spare row."""
        sent = {key: device.put(entry.slot, self.on_host(row)) for key, row in _rows_on_host(entry).items()}
        return [sent[id(row)] if id(row) in sent else cast(DeviceRow, row).index for row in entry.hidden]


def _rows_on_host(entry: Entry) -> dict[int, Row]:
    """Returns them by identity, since padding repeats a row."""
    return {id(row): row for row in entry.hidden if not isinstance(row, DeviceRow) or row.values is not None}

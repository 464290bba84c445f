"""Dividing a round's work into batches that libllama runs as exactly one forward pass each.

Given anything else it splits the batch itself, and on a recurrent model a later pass can displace
what an earlier one needs for its rollback.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceline.native.device_logits import DeviceLogits
from paceline.native.hidden import DeviceRow

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]
Row = Floats | DeviceRow  # a hidden row
Logits = Floats | DeviceLogits  # one row of them

NO_ROWS: Floats = np.empty((0, 0), np.float32)
NO_TOKEN = -1  # in an entry, it stands for a row that goes with no token


def on_host(logits: Logits) -> Floats:
    return logits.whole() if isinstance(logits, DeviceLogits) else logits


class Candidates(NamedTuple):
    """The best tokens of one row with their logits, best first."""

    tokens: list[int]
    logits: list[float]


class HiddenRows(Enum):
    """Which tokens of a pass give the hidden row that an MTP head reads."""

    NONE = auto()
    OUTPUTS = auto()  # those with logits
    EVERY_TOKEN = auto()


class Features(NamedTuple):
    """What a pass gives besides its logits."""

    hidden: HiddenRows = HiddenRows.NONE
    layers: tuple[int, ...] = ()  # the inputs of these layers, for every token

    def joined(self, other: "Features") -> "Features":
        hidden = max(self.hidden, other.hidden, key=lambda rows: rows.value)
        return Features(hidden, self.layers + other.layers)


class MediaCells(NamedTuple):
    """What an entry needs besides its rows, if they are a projector's."""

    axes: NDArray[np.int32]  # each row's position on M-RoPE's four axes
    is_causal: bool


class Entry(NamedTuple):
    """One slot's part of a batch: tokens at consecutive positions."""

    slot: int
    position: int
    tokens: Sequence[int]
    n_outputs: int  # logits are wanted for this many of the last tokens
    hidden: Sequence[Row] = ()  # for a drafter, the row that goes with each token
    cells: MediaCells | None = None  # Such an entry has a pass to itself.


class Output(NamedTuple):
    """An entry's results. These are views of libllama's memory, valid until the context's next pass."""

    logits: Floats | list[DeviceLogits]  # the second, if the context `has_device_top_k`
    hidden: Floats | list[DeviceRow]  # as `Outputs.expose` asked
    layers: Sequence[Floats | list[DeviceRow]] = ()  # likewise; on the device, all layers make one row

    def keep_hidden(self, part: slice) -> list[Row]:
        """Returns rows that outlive the next pass."""
        rows = self.hidden[part]
        return [*(rows if isinstance(rows, list) else rows.copy())]

    def keep_layers(self, count: int) -> list[Row]:
        """Returns the first tokens' rows, each with all layers side by side. They outlive the next pass."""
        if isinstance(on_device := self.layers[0], list):
            return [*on_device[:count]]
        return [*np.hstack([np.asarray(layer[:count]) for layer in self.layers])]


@dataclass(frozen=True)
class PassRules:
    """What the entries of one pass must have in common."""

    max_tokens: int
    max_tokens_alone: int  # of a prompt's chunk that has a batch to itself, and so may take several passes
    equal_widths: bool
    consecutive_slots: bool

    def allow(self, batch: Sequence[Entry], entry: Entry) -> bool:
        return (
            sum(len(member.tokens) for member in batch) + len(entry.tokens) <= self.max_tokens
            and not (entry.cells or batch[0].cells)
            and (not self.equal_widths or len(entry.tokens) == len(batch[-1].tokens))
            and (not self.consecutive_slots or entry.slot == batch[-1].slot + 1)
        )

    def count_runs(self, slots: Iterable[int]) -> int:
        """Count the passes that these slots take if their entries have one small width."""
        ids = set(slots)
        return sum(slot - 1 not in ids for slot in ids) if self.consecutive_slots else 1

    def divide(self, entries: list[Entry]) -> list[list[Entry]]:
        if len(entries) == 1:
            return [entries]
        batches: list[list[Entry]] = []
        for entry in sorted(entries, key=lambda entry: entry.slot):
            if batch := next((batch for batch in batches if self.allow(batch, entry)), None):
                batch.append(entry)
            else:
                batches.append([entry])
        return batches

"""Conversations that have lost their slot, kept in memory until they go on."""

import math

import psutil

from paceline.engine.prefix import Prefix, Snapshot, common_length
from paceline.engine.slot import Slot

_FREE_SHARE = 0.5  # of the memory that it holds or could take


class Shelf:
    def __init__(self, limit_mib: int) -> None:
        self.snapshots: list[Snapshot] = []  # least recently used first
        self._limit_bytes = math.inf if limit_mib < 0 else limit_mib * 2**20

    def keep(self, slot: Slot) -> None:
        """The slot's state, if there is room and it adds to what is here."""
        is_new = slot.prefix.outlives(0) and all(_adds_to(slot.prefix, old.prefix) for old in self.snapshots)
        if is_new and (room := self._capacity() - slot.n_bytes) >= 0:
            self.snapshots = [old for old in self.snapshots if _adds_to(old.prefix, slot.prefix)]
            while self._n_bytes() > room:
                del self.snapshots[0]
            self.snapshots.append(slot.snapshot())

    def note_use(self, snapshot: Snapshot, n_common: int) -> None:
        """One whose text is being continued will be out of date."""
        self.snapshots.remove(snapshot)
        if snapshot.prefix.outlives(n_common):
            self.snapshots.append(snapshot)

    def could_hold(self, n_bytes: int) -> bool:
        return n_bytes <= self._capacity()

    def _capacity(self) -> float:
        return min(self._limit_bytes, _FREE_SHARE * (self._n_bytes() + psutil.virtual_memory().available))

    def _n_bytes(self) -> int:
        return sum(snapshot.n_bytes for snapshot in self.snapshots)


def _adds_to(prefix: Prefix, other: Prefix) -> bool:
    comparable = prefix.adapter_scales == other.adapter_scales
    return prefix.outlives(other.resumable(common_length(prefix.tokens, other.tokens)) if comparable else 0)

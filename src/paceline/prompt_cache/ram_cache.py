"""Conversations that have lost their slot, kept in memory until they go on."""

import math
from collections.abc import Callable

from paceline.core.cgroups import available_memory
from paceline.prompt_cache.prefix import Prefix, Snapshot

_FREE_SHARE = 0.5  # the cache may take this share of the free memory plus what it already holds


class RamCache:
    """`parked_bytes` gives the size of the parked slots, which share its limit."""

    def __init__(self, limit_mib: int, parked_bytes: Callable[[], int]) -> None:
        self._parked_bytes = parked_bytes
        self.snapshots: list[Snapshot] = []  # least recently used first
        self._limit_bytes = math.inf if limit_mib < 0 else limit_mib * 2**20

    def would_gain(self, prefix: Prefix) -> bool:
        """Whether the prefix adds enough to what is here to be worth a copy."""
        return prefix.outlives(0) and all(_adds_to(prefix, old.prefix) for old in self.snapshots)

    def keep(self, prefix: Prefix, n_bytes: int, take_snapshot: Callable[[], Snapshot]) -> None:
        """Keeps a snapshot of `n_bytes` if it can fit. It is taken only after older ones have made room."""
        if n_bytes <= self._capacity():
            self.snapshots = [old for old in self.snapshots if _adds_to(old.prefix, prefix)]
        if self.make_room(n_bytes):
            self.snapshots.append(take_snapshot())

    def note_use(self, snapshot: Snapshot, n_common: int) -> None:
        """Marks a snapshot as recently used, or drops it if the text that continues it makes it obsolete."""
        self.drop(snapshot)
        if snapshot.prefix.outlives(n_common):
            self.snapshots.append(snapshot)

    def drop(self, snapshot: Snapshot) -> None:
        self.snapshots = [one for one in self.snapshots if one is not snapshot]

    def make_room(self, n_bytes: int) -> bool:
        """Drops the oldest snapshots until this much more fits. If it never could, it drops none."""
        room = self._capacity() - n_bytes
        while 0 <= room < self._n_bytes():
            del self.snapshots[0]
        return room >= 0

    def _capacity(self) -> float:
        """What the parked slots leave of the limit."""
        parked = self._parked_bytes()
        usable = parked + self._n_bytes() + available_memory()
        return min(self._limit_bytes, _FREE_SHARE * usable) - parked

    def _n_bytes(self) -> int:
        return sum(snapshot.n_bytes for snapshot in self.snapshots)


def _adds_to(prefix: Prefix, other: Prefix) -> bool:
    n_common = other.common_length(prefix.tokens, prefix.attachments, prefix.adapter_scales, prefix.owner)
    return prefix.outlives(other.resumable(n_common))

"""Taking a draft's rejected tokens out of a slot's cache.

Attention's cells are simply freed. Recurrent state has absorbed those tokens, and there are three ways back:
libllama's snapshots, a rerun from a copy, and the flat kernels' replay, which is in replay.py.
"""

from collections.abc import Sequence

from paceline.core.errors import ComputeError
from paceline.native import binding
from paceline.native.library import take_error
from paceline.native.passes import Entry

_FLEETING_ON_DEVICE = binding.STATE_FLEETING | binding.STATE_ON_DEVICE


class Rollback:
    """libllama's own, which takes recurrent state back as far as it has snapshots."""

    def __init__(self, context: binding.Context) -> None:
        self._context, self._cache = context, context.cache()
        self._reruns: dict[int, Entry] = {}  # by slot

    @property
    def n_bytes(self) -> int:
        """What it holds in main memory, apart from libllama."""
        return 0

    @property
    def has_reruns(self) -> bool:
        return bool(self._reruns)

    def prepare(self, batch: Sequence[Entry]) -> None:
        """Call it before each pass."""

    def truncate(self, slot: int, length: int) -> bool:
        """Returns whether it could."""
        if not length:
            self.forget(slot)
        return not self._cache or self._cache.remove(slot, length, -1)

    def take_reruns(self) -> list[Entry]:
        """Returns the accepted tokens that a `truncate` had to drop. They must be the next to run."""
        reruns, self._reruns = self._reruns, {}
        return list(reruns.values())

    def settle(self, slot: int) -> None:
        """Have libllama's cache hold all of the slot's state. It cannot then be rolled back."""

    def forget(self, slot: int) -> None:
        """Call it when the slot's state is replaced."""

    def close(self) -> None:
        pass


class Rerun(Rollback):
    """Keeps the state from before each draft that is too long for the snapshots, on its own device."""

    def __init__(self, context: binding.Context, n_snapshots: int) -> None:
        super().__init__(context)
        self._n_snapshots = n_snapshots
        self._before_drafts: dict[int, tuple[Entry, bytearray]] = {}  # by slot

    def prepare(self, batch: Sequence[Entry]) -> None:
        self._before_drafts = {
            entry.slot: (entry, self._save(entry.slot) if entry.position else bytearray())
            for entry in batch
            if entry.n_outputs > self._n_snapshots + 1
        }

    def truncate(self, slot: int, length: int) -> bool:
        if slot in self._reruns and length <= self._reruns[slot].position:
            del self._reruns[slot]
        if slot in self._before_drafts:
            entry, description = self._before_drafts.pop(slot)
            if 0 < (n_kept := length - entry.position) < len(entry.tokens):
                self._restore(slot, description)
                could = super().truncate(slot, entry.position)
                self._reruns[slot] = Entry(slot, entry.position, entry.tokens[:n_kept], n_outputs=0)
                return could
        return super().truncate(slot, length)

    def forget(self, slot: int) -> None:
        self._before_drafts.pop(slot, None)
        self._reruns.pop(slot, None)

    def _save(self, slot: int) -> bytearray:
        """libllama keeps the values, and gives only their description."""
        description = bytearray(self._context.state_bytes(slot, _FLEETING_ON_DEVICE))
        if not self._context.save_state(description, slot, _FLEETING_ON_DEVICE):
            raise ComputeError(f"the state of slot {slot} could not be copied: {take_error()}")
        return description

    def _restore(self, slot: int, description: bytearray) -> None:
        if description and not self._context.restore_state(description, slot, _FLEETING_ON_DEVICE):
            raise ComputeError(f"the state of slot {slot} could not be brought back: {take_error()}")

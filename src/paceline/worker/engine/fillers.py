"""With separate caches only neighbours share a pass, so an idle slot between them gets filler rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from paceline.worker.engine.slot import Phase, Slot

_WIDEST = 2  # in slots; rows for more could cost as much as the pass that they save
_COPIED_IN_A_PASS = 1000  # about how many tokens' state can go out and come back in the time of one


class Fillers:
    def __init__(self, slots: Sequence[Slot], vacate: Callable[[Slot], None]) -> None:
        self._slots, self._vacate = slots, vacate
        self._n_passes_lost: Counter[int] = Counter()

    def bridge(self, generating: Sequence[Slot]) -> list[Slot]:
        """Returns the slots to fill. One that holds a text is vacated, once it has cost enough passes."""
        fillers: list[Slot] = []
        for before, after in pairwise(sorted(slot.id for slot in generating)):
            between = self._slots[before + 1 : after]
            if len(between) <= _WIDEST and all(slot.phase is Phase.IDLE for slot in between):
                for slot in between:
                    self._clear_the_way(slot)
                fillers += [] if any(slot.depth for slot in between) else between
        return fillers

    def _clear_the_way(self, slot: Slot) -> None:
        self._n_passes_lost[slot.id] += bool(slot.depth)
        if 0 < slot.depth <= _COPIED_IN_A_PASS * self._n_passes_lost[slot.id]:
            del self._n_passes_lost[slot.id]
            self._vacate(slot)

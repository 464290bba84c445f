"""A head that reads the target's cache and has none of its own (Gemma 4's assistant)."""

from collections.abc import Sequence

from paceline.drafting.head import Chain, HeadDrafter
from paceline.native.context import Context
from paceline.native.passes import Entry, Floats
from paceline.planning.cutoff import Cutoff


class SharedCacheHead(HeadDrafter):
    """Every step is made at the position of the last real token."""

    mode = "shared"

    def __init__(self, context: Context, target: Context, cutoff: Cutoff) -> None:
        super().__init__(context, target, cutoff)
        self._last_rows: dict[int, Floats] = {}

    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        if step == 0:
            return [
                Entry(c.order.slot, c.start, c.order.tokens[-1:], 1, [self._last_rows[c.order.slot]])
                for c in chains
            ]
        return [Entry(c.order.slot, c.start, c.tokens[-1:], 1, c.hidden[-1:]) for c in chains]

    def observe(self, slot: int, tokens: Sequence[int], hidden: Floats) -> None:
        if len(hidden):
            self._last_rows[slot] = hidden[-1].copy()

    def reusable(self, slot: int, n_common: int) -> int:
        return n_common

    def rewind(self, slot: int, length: int) -> None:
        self._last_rows.pop(slot, None)

    def discard(self, chain: Chain) -> None:
        """It wrote nothing."""

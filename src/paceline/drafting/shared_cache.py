"""A head that reads the target's cache and has none of its own (Gemma 4's assistant)."""

from collections.abc import Sequence

from paceline.drafting.drafter import Chain, DrafterState
from paceline.drafting.head import Head
from paceline.native.context import Context, Output
from paceline.native.passes import Entry, Row


class SharedCacheHead(Head):
    """Every step is made at the position of the last real token."""

    mode = "shared"

    def __init__(self, context: Context, target: Context, max_steps: int) -> None:
        super().__init__(context, target, max_steps)
        self._last_rows: dict[int, list[Row]] = {}

    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        if step == 0:
            return [Entry(c.slot, c.start, c.tokens[-1:], 1, self._last_rows[c.slot]) for c in chains]
        return [Entry(c.slot, c.start, c.guesses[-1:], 1, c.hidden[-1:]) for c in chains]

    def discard(self, chain: Chain) -> None:
        """It wrote nothing."""

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        if n_rows := min(count, len(output.hidden)):
            self._last_rows[slot] = output.keep_hidden(slice(n_rows - 1, n_rows))

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        return True

    def reusable(self, slot: int, n_common: int) -> int:
        return n_common

    def rewind(self, slot: int, length: int) -> None:
        self._last_rows.pop(slot, None)

    def save(self, slot: int) -> DrafterState:
        """The next job's last prompt token gives it all that it needs."""
        return DrafterState()

    def restore(self, slot: int, state: DrafterState) -> None:
        pass

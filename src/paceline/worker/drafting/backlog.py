"""Drafters that read the target's rows into a cache of their own, which holds a window of each slot's text.

The target's row p - 1 goes to position p. Rows wait in a backlog until the drafter is to draft.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.native.context import Context
from paceline.native.passes import Entry, Output, Row
from paceline.worker.drafting.drafter import Block, Drafter, DrafterState

MAX_BACKLOG = 8  # rows that may ride along with a first step
MAX_WAITING = 8192  # rows that are kept for a drafter that is not drafting, however wide its window
MAX_WAITING_BYTES = 2**28  # likewise, for each slot


@dataclass
class Backlog:
    """The cache ends at `position` or is empty; `rows` are the target's, from `position - 1` on."""

    position: int
    rows: list[Row]


class BackloggedDrafter(Drafter, ABC):
    """A slot needs cells for the window, one batch and one draft."""

    def __init__(self, context: Context, max_length: int, window: int, row_width: int) -> None:
        self.context, self.max_length, self.max_backlog = context, max_length, MAX_BACKLOG
        self._window, self._row_width = window, row_width
        self._max_waiting = min(MAX_WAITING, MAX_WAITING_BYTES // (4 * row_width))
        self.backlogs = [self.empty_backlog() for _ in range(context.shape.n_slots)]

    @abstractmethod
    def rows_of(self, output: Output, count: int) -> list[Row]:
        """Returns what it reads of the first `count` tokens of a target's pass."""

    def empty_backlog(self) -> Backlog:
        return Backlog(1, [])

    def feed(self, entry: Entry) -> None:
        self.context.feed([entry])

    def discard(self, block: Block) -> None:
        self.context.truncate(block.slot, self.backlogs[block.slot].position)

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        """Rows that will have left the window by the end of `tokens` are never fed."""
        backlog = self.backlogs[slot]
        backlog.rows += self.rows_of(output, count)
        n_useless = min(len(backlog.rows), len(tokens) - self._window - backlog.position) - 1
        if (n_useless := max(n_useless, len(backlog.rows) - count - self._max_waiting)) > 0:
            del backlog.rows[:n_useless]
            backlog.position += n_useless
            self.context.truncate(slot, 0)

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        backlog, size = self.backlogs[slot], self.context.rules.max_tokens
        while len(backlog.rows) > min(self.max_backlog, size):
            self.feed(self.take(slot, tokens, min(size, len(backlog.rows) - 1)))
        return True

    def reusable(self, slot: int, n_common: int) -> int:
        # The first new token needs the row before it. Where the drafter has used that row up,
        # the target goes back one token to make it again.
        return n_common if n_common >= self.backlogs[slot].position else max(0, n_common - 1)

    def rewind(self, slot: int, length: int) -> None:
        backlog = self.backlogs[slot]
        if length == 0:
            self.backlogs[slot] = self.empty_backlog()
        elif not backlog.position <= length < backlog.position + len(backlog.rows):
            self.backlogs[slot] = Backlog(length + 1, [])
        else:
            del backlog.rows[length - backlog.position + 1 :]
        self.context.truncate(slot, self.backlogs[slot].position)

    def skip_to(self, slot: int, length: int) -> None:
        self.backlogs[slot] = Backlog(length + 1, [])
        self.context.truncate(slot, 0)

    def save(self, slot: int) -> DrafterState:
        backlog, cache = self.backlogs[slot], self.context.save(slot, fleeting=False)
        rows = np.array([self.context.on_host(row) for row in backlog.rows], np.float32)
        return DrafterState(backlog.position, cache, rows.reshape(-1, self._row_width))

    def restore(self, slot: int, state: DrafterState) -> None:
        self.context.restore(slot, state.cache, fleeting=False)
        self.backlogs[slot] = Backlog(state.position, list(state.rows))

    def take(self, slot: int, tokens: Sequence[int], count: int, n_outputs: int = 0) -> Entry:
        """Take the backlog's first rows as an entry. The slot's window moves up to where that begins."""
        backlog = self.backlogs[slot]
        start = backlog.position
        self.context.forget_before(slot, start - self._window)
        entry = Entry(slot, start, tokens[start : start + count], n_outputs, backlog.rows[:count])
        backlog.position += count
        del backlog.rows[:count]
        return entry

    def take_all(self, block: Block, n_outputs: int = 0) -> Entry:
        return self.take(block.slot, block.tokens, len(self.backlogs[block.slot].rows), n_outputs)

"""Heads with a cache of their own, which holds a window of each slot's latest tokens.

A head's entry at position p is token p with the target's hidden row p - 1, and it predicts token p + 1.
Further steps give it the last drafted token and its own hidden row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from paceline.drafting.drafter import Block, DrafterState
from paceline.drafting.steady import SteadySteps
from paceline.drafting.stepwise import Stepped, StepwiseDrafter
from paceline.native.context import Context
from paceline.native.passes import Entry, Features, HiddenRows, Output, Row

MAX_BACKLOG = 8  # rows that may ride along with a first step
MAX_WAITING = 8192  # rows that are kept for a head that is not drafting, however wide its window


@dataclass
class Backlog:
    """The head's cache ends at `position` or is empty; `rows` are the target's, from `position - 1` on."""

    position: int
    rows: list[Row]


def report_own_rows(head: Context) -> None:
    """Have each entry's last hidden row be that of its last token. It leaves the first slot empty.

    Asked for only the outputs' rows, many of libllama's heads, Qwen3.5's among them, give the batch's
    first rows instead. The others abort if asked for every row, so no one way of asking serves all.
    """
    head.outputs.expose(Features(HiddenRows.OUTPUTS))
    rows, results = list(np.eye(2, head.model.width, dtype=np.float32)), []
    for n_outputs in (2, 1):
        results.append(np.array(head.forward([Entry(0, 0, [0, 1], n_outputs, rows)])[0].hidden))
        head.truncate(0, 0)
    both, last = results
    if np.abs(both - last).sum(axis=1).argmin() != 1:
        head.outputs.expose(Features(HiddenRows.EVERY_TOKEN))


class OwnCacheHead(StepwiseDrafter):
    """A slot needs cells for the window, one batch and one draft."""

    reads = Features(HiddenRows.EVERY_TOKEN)

    def __init__(self, context: Context, max_length: int, window: int) -> None:
        super().__init__(context, max_length)
        self._window, self.max_backlog = window, MAX_BACKLOG
        self.backlogs = [self._empty_backlog() for _ in range(context.shape.n_slots)]
        report_own_rows(context)

    def discard(self, block: Block) -> None:
        self.context.truncate(block.slot, self.backlogs[block.slot].position)

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        """Rows that will have left the window by the end of `tokens` are never fed to the head."""
        backlog = self.backlogs[slot]
        backlog.rows += output.keep_hidden(slice(count))
        n_useless = min(len(backlog.rows), len(tokens) - self._window - backlog.position) - 1
        if (n_useless := max(n_useless, len(backlog.rows) - MAX_WAITING)) > 0:
            del backlog.rows[:n_useless]
            backlog.position += n_useless
            self.context.truncate(slot, 0)

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        backlog, size = self.backlogs[slot], self.context.rules.max_tokens
        while len(backlog.rows) > min(self.max_backlog, size):
            self.feed(self.take(slot, tokens, min(size, len(backlog.rows) - 1)))
        return True

    def reusable(self, slot: int, n_common: int) -> int:
        # The first new token needs the hidden row before it. Where the head has used that row up,
        # the target goes back one token to make it again.
        return n_common if n_common >= self.backlogs[slot].position else max(0, n_common - 1)

    def rewind(self, slot: int, length: int) -> None:
        backlog = self.backlogs[slot]
        if length == 0:
            self.backlogs[slot] = self._empty_backlog()
        elif length < backlog.position:
            self.backlogs[slot] = Backlog(length + 1, [])
        else:
            del backlog.rows[length - backlog.position + 1 :]
        self.context.truncate(slot, self.backlogs[slot].position)

    def save(self, slot: int) -> DrafterState:
        backlog, cache = self.backlogs[slot], self.context.save(slot, fleeting=False)
        return DrafterState(backlog.position, cache, self.context.rows_on_host(backlog.rows))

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

    def feed(self, entry: Entry) -> None:
        self.context.forward([entry])

    def _empty_backlog(self) -> Backlog:
        return Backlog(0, [np.zeros(self.context.model.width, np.float32)])


class SingleHead(OwnCacheHead):
    """It has one layer for every step, as in the Qwen3.5 family. Its first step ends its catch-up."""

    mode = "single"

    def __init__(self, context: Context, max_length: int, window: int) -> None:
        super().__init__(context, max_length, window)
        self._steady = SteadySteps() if context.model.ends_on_gpu else None
        if self._steady:
            self.max_backlog = context.shape.max_draft_length + 1

    def run(self, entries: list[Entry]) -> Iterator[Stepped]:
        return self._steady.run(self.context, entries) if self._steady else super().run(entries)

    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        if step == 0:
            return [self.take(b.slot, b.tokens, len(self.backlogs[b.slot].rows), 1) for b in blocks]
        return [Entry(b.slot, b.start + step, b.drafted[-1:], 1, b.hidden[-1:]) for b in blocks]


class ChainedHeads(OwnCacheHead):
    """It has a layer for each step, as in Step3.5. Each has its own part of the cache, so each reads all.

    The layers share their cells, and a freed cell keeps its contents. So to give a second layer the
    same positions, they are freed and filled again, which needs a separate cache for each slot.
    """

    mode = "chained"

    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        for block in blocks:
            if step == 0:
                entry = self.take(block.slot, block.tokens, len(self.backlogs[block.slot].rows) - 1)
                if entry.tokens:
                    self.feed(entry)
            self.context.truncate(block.slot, block.start)
        self.context.select_head(step)
        return [
            Entry(b.slot, b.start, [b.tokens[-1], *b.drafted], 1, self.backlogs[b.slot].rows + b.hidden)
            for b in blocks
        ]

    def feed(self, entry: Entry) -> None:
        for head in range(self.max_length):
            self.context.select_head(head)
            self.context.truncate(entry.slot, entry.position)
            self.context.forward([entry])

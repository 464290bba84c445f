"""Heads with a cache of their own, which holds a window of each slot's latest tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.drafting.drafter import Chain, DrafterState
from paceline.drafting.head import Head
from paceline.native.context import Context, Output
from paceline.native.passes import Entry, Row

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
    head.report_hidden(every_token=False)
    rows, results = list(np.eye(2, head.model.width, dtype=np.float32)), []
    for n_outputs in (2, 1):
        results.append(np.array(head.forward([Entry(0, 0, [0, 1], n_outputs, rows)])[0].hidden))
        head.truncate(0, 0)
    both, last = results
    if np.abs(both - last).sum(axis=1).argmin() != 1:
        head.report_hidden(every_token=True)


class OwnCacheHead(Head):
    """A slot needs cells for the window, one batch and one draft."""

    def __init__(self, context: Context, target: Context, max_steps: int, window: int) -> None:
        super().__init__(context, target, max_steps)
        self._window = window
        self.backlogs = [self._empty_backlog() for _ in range(context.shape.n_slots)]
        report_own_rows(context)

    def discard(self, chain: Chain) -> None:
        self.context.truncate(chain.slot, self.backlogs[chain.slot].position)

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
        while len(backlog.rows) > min(MAX_BACKLOG, size):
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
        backlog, context = self.backlogs[slot], self.context
        return DrafterState(
            backlog.position, context.save(slot, fleeting=False), context.rows_on_host(backlog.rows)
        )

    def restore(self, slot: int, state: DrafterState) -> None:
        self.context.restore(slot, state.cache, fleeting=False)
        self.backlogs[slot] = Backlog(state.position, list(state.rows))

    def take(self, slot: int, tokens: Sequence[int], count: int, n_outputs: int = 0) -> Entry:
        """The backlog's first rows as an entry. The slot's window moves up to where that begins."""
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
    """One block, used again at every step (the Qwen3.5 family). Its first step ends its catch-up."""

    mode = "single"

    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        if step == 0:
            return [self.take(c.slot, c.tokens, len(self.backlogs[c.slot].rows), 1) for c in chains]
        return [Entry(c.slot, c.start + step, c.guesses[-1:], 1, c.hidden[-1:]) for c in chains]


class ChainedHeads(OwnCacheHead):
    """One block for each step (Step3.5). Each has its own layer of the cache, so each reads everything.

    The layers share their cells, and a freed cell keeps its contents. So to give a second block the
    same positions, they are freed and filled again, which needs a separate cache for each slot.
    """

    mode = "chained"

    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        for chain in chains:
            if step == 0:
                entry = self.take(chain.slot, chain.tokens, len(self.backlogs[chain.slot].rows) - 1)
                if entry.tokens:
                    self.feed(entry)
            self.context.truncate(chain.slot, chain.start)
        self.context.select_head(step)
        return [
            Entry(c.slot, c.start, [c.tokens[-1], *c.guesses], 1, self.backlogs[c.slot].rows + c.hidden)
            for c in chains
        ]

    def feed(self, entry: Entry) -> None:
        for head in range(self.max_steps):
            self.context.select_head(head)
            self.context.truncate(entry.slot, entry.position)
            self.context.forward([entry])

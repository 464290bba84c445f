"""Heads with a cache of their own, which has to catch up with the target's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paceline.drafting.head import Chain, HeadDrafter
from paceline.native.context import Context
from paceline.native.passes import Entry, Floats
from paceline.planning.cutoff import Cutoff

MAX_BACKLOG = 32  # rows that may wait to ride along with a draft step


@dataclass
class Backlog:
    """The head has entries below `position`; `rows` are the target's, from `position - 1` on."""

    position: int
    rows: list[Floats]

    def take(self, slot: int, tokens: Sequence[int], n_outputs: int = 0) -> Entry:
        """The entry that brings the head to the end of `tokens`."""
        count = len(tokens) - self.position
        entry = Entry(slot, self.position, tokens[self.position :], n_outputs, self.rows[:count])
        self.position, self.rows = len(tokens), self.rows[count:]
        return entry


def _crops_hidden_rows(head: Context) -> bool:
    """Whether asking for only the outputs' hidden rows gives those rows.

    Many of libllama's heads, Qwen3.5's among them, give the batch's first rows instead. The others
    abort if asked for every row, so no one way of asking serves all.
    """
    rows, results = list(np.eye(2, head.model.width, dtype=np.float32)), []
    for n_outputs in (2, 1):
        results.append(head.forward([Entry(0, 0, [0, 1], n_outputs, rows)])[0].hidden.copy())
        head.truncate(0, 0)
    both, last = results
    return bool(np.abs(both - last).sum(axis=1).argmin() == 1)


class OwnCacheHead(HeadDrafter):
    def __init__(self, context: Context, target: Context, cutoff: Cutoff) -> None:
        super().__init__(context, target, cutoff)
        self.backlogs = [self._empty_backlog() for _ in range(context.shape.n_slots)]
        if not _crops_hidden_rows(context):
            context.report_hidden(every_token=True)

    def observe(self, slot: int, tokens: Sequence[int], hidden: Floats) -> None:
        backlog = self.backlogs[slot]
        backlog.rows.extend(hidden.copy())
        if len(backlog.rows) > min(MAX_BACKLOG, self.context.rules.max_tokens):
            self.catch_up([backlog.take(slot, tokens)])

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

    def discard(self, chain: Chain) -> None:
        self.context.truncate(chain.order.slot, self.backlogs[chain.order.slot].position)

    def catch_up(self, entries: Sequence[Entry]) -> None:
        size = self.context.rules.max_tokens
        for at in range(0, max((len(entry.tokens) for entry in entries), default=0), size):
            pieces = [
                Entry(
                    entry.slot,
                    entry.position + at,
                    entry.tokens[at : at + size],
                    0,
                    entry.hidden[at : at + size],
                )
                for entry in entries
                if at < len(entry.tokens)
            ]
            for batch in self.context.rules.divide(pieces):
                self.context.forward(batch)

    def _empty_backlog(self) -> Backlog:
        return Backlog(0, [np.zeros(self.context.model.width, np.float32)])


class SingleHead(OwnCacheHead):
    """One block, used again at every step (the Qwen3.5 family). Its first step is also its catch-up."""

    mode = "single"

    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        if step == 0:
            return [self.backlogs[c.order.slot].take(c.order.slot, c.order.tokens, 1) for c in chains]
        return [Entry(c.order.slot, c.start + step, c.tokens[-1:], 1, c.hidden[-1:]) for c in chains]


class ChainedHeads(OwnCacheHead):
    """One block for each step (Step3.5). Each has its own layer of the cache, so each reads everything.

    The layers share their cells, and a freed cell keeps its contents. So to give a second block the
    same positions, they are freed and filled again, which needs a separate cache for each slot.
    """

    mode = "chained"

    def prepare(self, step: int, chains: Sequence[Chain]) -> list[Entry]:
        if step == 0:
            self.catch_up(
                [self.backlogs[c.order.slot].take(c.order.slot, c.order.tokens[:-1]) for c in chains]
            )
        self.context.select_head(step)
        entries = []
        for chain in chains:
            slot = chain.order.slot
            self.context.truncate(slot, chain.start)
            tokens, hidden = (
                [chain.order.tokens[-1], *chain.tokens],
                [*self.backlogs[slot].rows, *chain.hidden],
            )
            entries.append(Entry(slot, chain.start, tokens, 1, hidden))
        return entries

    def catch_up(self, entries: Sequence[Entry]) -> None:
        for head in range(self.max_length):
            self.context.select_head(head)
            for entry in entries:
                self.context.truncate(entry.slot, entry.position)
            super().catch_up(entries)

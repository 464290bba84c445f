"""MTP heads with a cache of their own.

A head's entry at position p is token p with the target's hidden row p - 1, and it predicts token p + 1.
Further steps give it the last drafted token and its own hidden row.
"""

from collections.abc import Sequence

import numpy as np

from paceline.native.context import Context
from paceline.native.passes import Entry, Features, HiddenRows, Output, Row
from paceline.worker.drafting.backlog import Backlog, BackloggedDrafter
from paceline.worker.drafting.drafter import Block
from paceline.worker.drafting.stepwise import StepwiseDrafter, later_step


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


class OwnCacheHead(BackloggedDrafter, StepwiseDrafter):
    reads = Features(HiddenRows.EVERY_TOKEN)

    def __init__(self, context: Context, max_length: int, window: int) -> None:
        super().__init__(context, max_length, window, context.model.width)
        report_own_rows(context)

    def rows_of(self, output: Output, count: int) -> list[Row]:
        return output.keep_hidden(slice(count))

    def empty_backlog(self) -> Backlog:
        """The first token is read with a row of zeros."""
        return Backlog(0, [np.zeros(self.context.model.width, np.float32)])


class SingleHead(OwnCacheHead):
    """It has one layer for every step, as in the Qwen3.5 family. Its first step ends its catch-up."""

    mode = "single"

    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        if step == 0:
            return [self.take_all(block, n_outputs=1) for block in blocks]
        return later_step(step, blocks)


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
            super().feed(entry)

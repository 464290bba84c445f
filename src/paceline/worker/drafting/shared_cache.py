"""A head that reads the target's cache and has none of its own (Gemma 4's assistant)."""

from collections.abc import Sequence

from paceline.native.context import Context
from paceline.native.passes import Entry, Features, HiddenRows, Output, Row
from paceline.worker.drafting.drafter import Block
from paceline.worker.drafting.stepwise import StepwiseDrafter


class SharedCacheHead(StepwiseDrafter):
    """Every step is made at the last real token's position. It has nothing to save or to discard."""

    mode, reads = "shared", Features(HiddenRows.OUTPUTS)

    def __init__(self, context: Context, max_length: int) -> None:
        super().__init__(context, max_length)
        context.outputs.expose(Features(HiddenRows.OUTPUTS))
        self._last_rows: dict[int, list[Row]] = {}

    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        if step == 0:
            return [Entry(b.slot, b.start, b.tokens[-1:], 1, self._last_rows[b.slot]) for b in blocks]
        return [Entry(b.slot, b.start, b.drafted[-1:], 1, b.hidden[-1:]) for b in blocks]

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        if n_rows := min(count, len(output.hidden)):
            self._last_rows[slot] = output.keep_hidden(slice(n_rows - 1, n_rows))

    def rewind(self, slot: int, length: int) -> None:
        self._last_rows.pop(slot, None)

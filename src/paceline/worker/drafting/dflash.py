"""Drafters that fill in a whole block in one pass: DFlash, DSpark and DFlash2.

The cache holds the target's layers, with no tokens. A block is the last token and then mask tokens, which
attend to the cache and to each other. All positions are one higher than the target's, which RoPE cannot tell.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from paceline.models.layer_drafters import BlockLayout
from paceline.native.context import Context
from paceline.native.passes import NO_TOKEN, Candidates, Entry, Features, HiddenRows, Output, Row
from paceline.worker.drafting.backlog import BackloggedDrafter
from paceline.worker.drafting.drafter import Block, Steps, candidates_in


class DFlash(BackloggedDrafter):
    """DSpark differs inside libllama's graph, and in that the last token's own row may give a guess."""

    def __init__(self, context: Context, layout: BlockLayout, max_length: int, window: int) -> None:
        max_length = min(max_length, layout.size - layout.first_row)
        super().__init__(context, max_length, window, len(layout.layers) * context.model.layer_width)
        self.mode, self.reads, self.layout = layout.kind, Features(layers=layout.layers), layout
        self.max_backlog = context.shape.max_draft_length + 1
        self._masks = [layout.mask_token] * (layout.first_row + max_length - 1)
        self.n_outputs = 1 + len(self._masks)
        context.set_causal(layout.is_causal)

    def rows_of(self, output: Output, count: int) -> list[Row]:
        return output.keep_layers(count)

    def take(self, slot: int, tokens: Sequence[int], count: int, n_outputs: int = 0) -> Entry:
        return super().take(slot, tokens, count)._replace(tokens=[NO_TOKEN] * count)

    def propose(self, blocks: Sequence[Block]) -> Steps:
        """The context's batch has room for a block from every slot."""
        blocks = sorted(blocks, key=lambda block: block.slot)
        try:
            for batch in self.context.rules.divide([self.take_all(block) for block in blocks]):
                self.context.feed(batch)
            masked = [
                Entry(b.slot, b.start + 1, [b.tokens[-1], *self._masks], self.n_outputs) for b in blocks
            ]
            guesses = list(map(self.guesses, blocks, self.context.forward(masked)))
            while True:
                yield {b.slot: next(own) for b, own in zip(blocks, guesses, strict=True) if b.is_open}
        finally:
            for block in blocks:
                self.discard(block)

    def guesses(self, block: Block, output: Output) -> Iterator[Candidates]:
        """Yields each position's candidates, after the block has taken a token for the position before."""
        return map(candidates_in, output.logits[self.layout.first_row :])


class DFlash2(DFlash):
    """It gives no logits. A row has a few tokens, and their scores after each of the last row's tokens."""

    def __init__(self, context: Context, layout: BlockLayout, max_length: int, window: int) -> None:
        super().__init__(context, layout, max_length, window)
        self.n_outputs = 0
        context.outputs.expose(Features(HiddenRows.EVERY_TOKEN))

    def guesses(self, block: Block, output: Output) -> Iterator[Candidates]:
        """After a token that was not offered, such as a copied one, it goes on from its own best."""
        count, before = self.layout.n_offered, 0
        for row in np.asarray(output.hidden)[1:]:
            tokens, scores = row[:count].astype(int), row[count:][before * count :][:count]
            order = np.argsort(-scores, kind="stable")
            yield Candidates(tokens[order].tolist(), scores[order].tolist())
            before = int(next(iter(np.flatnonzero(tokens == block.drafted[-1])), order[0]))

"""A single head that scores only common tokens for as long as the text keeps to them."""

import logging
from collections.abc import Sequence

from paceline.drafting.drafter import Block, Proposal
from paceline.drafting.own_cache import SingleHead, report_own_rows
from paceline.native.context import Context
from paceline.native.passes import Candidates, Ids, Logits, Output
from paceline.planning.acceptance import Tally

log = logging.getLogger(__name__)

# Shares of recent tokens that the trimmed head lacks, at which to leave it and to come back.
_LEAVE, _RETURN = 0.25, 0.15
_MEMORY = 128


class TrimmedHead(SingleHead):
    """`trimmed` is the same layer as `full`, with logits for `tokens` alone, so a cache suits either."""

    def __init__(self, full: Context, trimmed: Context, tokens: Ids, max_length: int, window: int) -> None:
        report_own_rows(full)
        super().__init__(trimmed, max_length, window)
        self._full, self._trimmed, self._tokens = full, trimmed, tokens.tolist()
        self._is_lacking = bytearray(b"\1" * full.model.vocabulary.size)
        for token in self._tokens:
            self._is_lacking[token] = False
        self._lacking = Tally(prior=0, weight=_MEMORY / 8, memory=_MEMORY)

    def propose(self, blocks: Sequence[Block]) -> Proposal:
        self._suit_the_text()
        return super().propose(blocks)

    def candidates(self, logits: Logits) -> Candidates:
        candidates = super().candidates(logits)
        if self.context is self._trimmed:
            candidates.tokens[:] = map(self._tokens.__getitem__, candidates.tokens)
        return candidates

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        super().observe(slot, tokens, length, output, count)
        n_lacking = sum(map(self._is_lacking.__getitem__, tokens[length - count : length]))
        self._lacking.add(n_lacking, count, age=count)

    def _suit_the_text(self) -> None:
        limit = _LEAVE if self.context is self._trimmed else _RETURN
        wanted = self._trimmed if self._lacking.chance < limit else self._full
        if wanted is self.context:
            return
        log.debug("Drafting from the %s vocabulary", "full" if wanted is self._full else "trimmed")
        old, self.context = self.context, wanted
        for slot in range(old.shape.n_slots):
            if old.positions(slot):
                wanted.restore(slot, old.save(slot, fleeting=False), fleeting=False)
                old.truncate(slot, 0)

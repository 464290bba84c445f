"""Drafting with a whole, smaller model that has the target's vocabulary."""

from collections.abc import Sequence

from paceline.native.context import Context
from paceline.native.passes import Candidates, Entry, Logits, Output
from paceline.worker.drafting.backlog import MAX_BACKLOG
from paceline.worker.drafting.drafter import Block, DrafterState
from paceline.worker.drafting.stepwise import StepwiseDrafter


class DraftModel(StepwiseDrafter):
    """It keeps the whole context: unlike a head, it has nothing else to go by."""

    mode = "model"

    def __init__(self, context: Context, target: Context, max_length: int) -> None:
        super().__init__(context, max_length)
        self._n_vocab = min(one.model.vocabulary.size for one in (context, target))  # either may be padded
        self._n_fed = [0] * context.shape.n_slots
        self._n_observed = [0] * context.shape.n_slots
        self._before_drafts: dict[int, bytearray] = {}  # recurrent state cannot go back over several passes

    def prepare(self, step: int, blocks: Sequence[Block]) -> list[Entry]:
        return [self._entry(step, block) for block in blocks]

    def candidates(self, logits: Logits) -> Candidates:
        known = [pair for pair in zip(*super().candidates(logits), strict=True) if pair[0] < self._n_vocab]
        return Candidates([token for token, _ in known], [logit for _, logit in known])

    def discard(self, block: Block) -> None:
        state = self._before_drafts.pop(block.slot, None)
        if state:
            self.context.restore(block.slot, state, fleeting=True)
        self.context.truncate(block.slot, self._n_fed[block.slot])

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        self._n_observed[slot] = length

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        """It takes one batch at a time, since a whole context would hold up every stream."""
        size, n_behind = self.context.rules.max_tokens, self._n_observed[slot] - self._n_fed[slot]
        if n_behind >= min(MAX_BACKLOG, size):
            self.context.forward([self._take(slot, tokens, min(size, n_behind), n_outputs=0)])
        return self._n_observed[slot] - self._n_fed[slot] < min(MAX_BACKLOG, size)

    def rewind(self, slot: int, length: int) -> None:
        self._before_drafts.pop(slot, None)
        self._n_observed[slot] = length
        if length == 0 or length < self._n_fed[slot]:
            self._n_fed[slot] = length if self.context.can_resume(slot, length) else 0
            self.context.truncate(slot, self._n_fed[slot])

    def save(self, slot: int) -> DrafterState:
        return DrafterState(self._n_fed[slot], self.context.save(slot, fleeting=False))

    def n_fed(self, slot: int) -> int:
        """How many tokens its cache holds."""
        return self._n_fed[slot]

    def save_fleeting(self, slot: int) -> DrafterState:
        """Like `save`, but without the cells that are kept for every token."""
        state = self.context.save(slot, fleeting=True) if self.context.forgets else bytearray()
        return DrafterState(self._n_fed[slot], state)

    def restore(self, slot: int, state: DrafterState) -> None:
        self.context.restore(slot, state.cache, fleeting=False)
        self._n_fed[slot] = state.position

    def _entry(self, step: int, block: Block) -> Entry:
        slot = block.slot
        if step == 0:
            return self._take(slot, block.tokens, len(block.tokens) - self._n_fed[slot], n_outputs=1)
        if step == 1 and self.context.is_recurrent:
            self._before_drafts[slot] = self.context.save(slot, fleeting=True)
        return Entry(slot, block.start + step, self._known(block.drafted[-1:]), n_outputs=1)

    def _take(self, slot: int, tokens: Sequence[int], count: int, n_outputs: int) -> Entry:
        start = self._n_fed[slot]
        self._n_fed[slot] += count
        return Entry(slot, start, self._known(tokens[start : start + count]), n_outputs)

    def _known(self, tokens: Sequence[int]) -> list[int]:
        return [token if token < self._n_vocab else 0 for token in tokens]

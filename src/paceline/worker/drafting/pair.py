"""Two drafters as one. Both follow the text, and the active one proposes."""

from collections.abc import Sequence

from paceline.native.passes import Output
from paceline.worker.drafting.drafter import Block, Drafter, DrafterState, Steps


class Pair(Drafter):
    def __init__(self, first: Drafter, second: Drafter) -> None:
        self.first, self.second = self.active, self.standby = first, second
        self.mode, self.max_length = first.mode, first.max_length

    @property
    def members(self) -> Sequence[Drafter]:
        return self.first, self.second

    def exchange(self) -> None:
        self.active, self.standby = self.standby, self.active
        self.mode, self.max_length = self.active.mode, self.active.max_length

    def propose(self, blocks: Sequence[Block]) -> Steps:
        return self.active.propose(blocks)

    def work_ahead(self) -> None:
        self.active.work_ahead()

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        for one in self.members:
            one.observe(slot, tokens, length, output, count)

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        return self.active.catch_up(slot, tokens)

    def reusable(self, slot: int, n_common: int) -> int:
        return min(one.reusable(slot, n_common) for one in self.members)

    def rewind(self, slot: int, length: int) -> None:
        for one in self.members:
            one.rewind(slot, length)

    def skip_to(self, slot: int, length: int) -> None:
        for one in self.members:
            one.skip_to(slot, length)

    def save(self, slot: int) -> DrafterState:
        return self.first.save(slot)._replace(second=self.second.save(slot))

    def restore(self, slot: int, state: DrafterState) -> None:
        assert state.second, "a state is restored only under the circumstances that made it"
        self.first.restore(slot, state)
        self.second.restore(slot, state.second)

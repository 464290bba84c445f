"""A drafter's state, member by member.

A head's cache is a window, and is written whole at each turn's end. A draft model's has the whole text, so
its cells are written in blocks, as the target's are.
"""

from collections.abc import Sequence

from paceline.worker.drafting.draft_model import DraftModel
from paceline.worker.drafting.drafter import Drafter, DrafterState


class DrafterParts:
    """Make it while the first slot is empty."""

    def __init__(self, drafter: Drafter) -> None:
        self._members = drafter.members or [drafter]
        self.empty = [member.save(0) for member in self._members]
        self.draft_models = {
            index: member for index, member in enumerate(self._members) if isinstance(member, DraftModel)
        }

    def of_slot(self, slot: int) -> list[DrafterState]:
        """A draft model's has no cells."""
        return [
            member.save_fleeting(slot) if isinstance(member, DraftModel) else member.save(slot)
            for member in self._members
        ]

    def of_stored(self, state: DrafterState) -> list[DrafterState]:
        """A draft model's is left out, and it catches up by itself."""
        states = [state, state.second] if state.second else [state]
        return [self.empty[index] if index in self.draft_models else one for index, one in enumerate(states)]

    @staticmethod
    def joined(states: Sequence[DrafterState]) -> DrafterState:
        first, *others = states
        return first._replace(second=others[0] if others else None)

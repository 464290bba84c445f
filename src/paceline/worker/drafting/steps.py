"""Taking a drafter's steps for as long as they pay."""

from collections.abc import Callable, Sequence
from contextlib import closing

from paceline.core.clock import Clock
from paceline.worker.drafting.draft import Draft
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.planning.objective import Forecast, RoundPlan

Revise = Callable[[Sequence[Forecast], int], RoundPlan]  # The number is of the steps that have been taken.


def take_steps(
    drafter: Drafter, drafts: Sequence[Draft], revise: Revise, clock: Clock
) -> tuple[RoundPlan, list[float]]:
    """Takes at least one if the drafter is ready, and returns the last plan and each step's milliseconds.

    The plan is made again after each step, since the drafter's confidence changes the chances.
    """
    for block in (draft.block for draft in drafts):
        block.is_open = block.is_open and drafter.catch_up(block.slot, block.tokens)
    stepping, steps_ms = [draft for draft in drafts if draft.block.is_open], list[float]()
    if not stepping:
        return revise([draft.forecast() for draft in drafts], 0), steps_ms
    with closing(drafter.propose([draft.block for draft in stepping])) as proposal:
        while True:
            started, candidates = clock(), next(proposal)
            for draft in stepping:
                draft.extend(candidates[draft.slot])
            plan = revise([draft.forecast() for draft in drafts], len(steps_ms) + 1)
            stepping = [draft for draft in stepping if draft.block.is_open]
            steps_ms.append(1000 * (clock() - started))
            if not stepping or plan.n_steps <= len(steps_ms):
                return plan, steps_ms

"""Taking a drafter's steps for as long as they pay."""

from collections.abc import Callable, Sequence
from contextlib import closing

from paceline.core.clock import Clock
from paceline.worker.drafting.builder import DraftBuilder
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.planning.objective import Forecast, RoundPlan

Revise = Callable[[Sequence[Forecast], int], RoundPlan]  # The number is of the steps that have been taken.


def take_steps(
    drafter: Drafter, builders: Sequence[DraftBuilder], revise: Revise, clock: Clock
) -> tuple[RoundPlan, list[float]]:
    """Takes at least one if the drafter is ready, and returns the last plan and each step's milliseconds.

    The plan is made again after each step, since the drafter's confidence changes the chances.
    """
    for block in (builder.block for builder in builders):
        block.is_open = block.is_open and drafter.catch_up(block.slot, block.tokens)
    stepping, steps_ms = [builder for builder in builders if builder.block.is_open], list[float]()
    if not stepping:
        return revise([builder.forecast() for builder in builders], 0), steps_ms
    with closing(drafter.propose([builder.block for builder in stepping])) as steps:
        while True:
            started, candidates = clock(), next(steps)
            for builder in stepping:
                builder.extend(candidates[builder.slot])
            plan = revise([builder.forecast() for builder in builders], len(steps_ms) + 1)
            stepping = [builder for builder in stepping if builder.block.is_open]
            steps_ms.append(1000 * (clock() - started))
            if not stepping or plan.n_steps <= len(steps_ms):
                return plan, steps_ms

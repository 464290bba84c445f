"""Taking a drafter's steps for as long as they pay."""

from collections.abc import Callable, Sequence
from contextlib import closing

from paceline.core.clock import Clock
from paceline.worker.drafting.builder import DraftBuilder
from paceline.worker.drafting.drafter import Drafter, Steps
from paceline.worker.planning.objective import Forecast, RoundPlan

Revise = Callable[[Sequence[Forecast], int], RoundPlan]  # The number is of the steps that have been taken.


def take_steps(
    drafter: Drafter, builders: Sequence[DraftBuilder], n_planned: int, revise: Revise, clock: Clock
) -> tuple[RoundPlan, list[float]]:
    """Takes at least one if the drafter is ready, and returns the last plan and each step's milliseconds.

    The plan is made again after each step, since the drafter's confidence changes the chances. Steps that
    were taken at once share their time, and are the round's last.
    """
    for builder in builders:
        builder.begin_steps(n_planned, drafter)
    stepping, steps_ms = [builder for builder in builders if builder.block.is_open], list[float]()
    if not stepping:
        return revise([builder.forecast() for builder in builders], 0), steps_ms
    with closing(drafter.propose([builder.block for builder in stepping])) as steps:
        while True:
            started = clock()
            n_taken = _take_one_pass(steps, stepping)
            plan = revise([builder.forecast() for builder in builders], len(steps_ms) + n_taken)
            stepping = [builder for builder in stepping if builder.block.is_open]
            steps_ms += [1000 * (clock() - started) / n_taken] * n_taken
            if not stepping or plan.n_steps <= len(steps_ms):
                return plan, steps_ms


def _take_one_pass(steps: Steps, builders: Sequence[DraftBuilder]) -> int:
    """Returns how many steps it held."""
    candidates = next(steps)
    n_taken = 1 + builders[0].block.n_taken_ahead
    for step in range(n_taken):
        candidates = next(steps) if step else candidates
        for builder in builders:
            if builder.block.is_open and builder.slot in candidates:
                builder.extend(candidates[builder.slot])
    if n_taken > 1:
        for builder in builders:
            builder.block.is_open = False
    return n_taken

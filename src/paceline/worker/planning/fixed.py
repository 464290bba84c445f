"""The planner of `--spec-draft-fixed`, and of a server that does not draft."""

from collections.abc import Sequence

from paceline.core.events import Reason
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.costs import RoundLoad
from paceline.worker.planning.objective import Forecast, RoundPlan
from paceline.worker.planning.planner import Outcome


class FixedPlanner:
    """Every draft is as long as its limits allow, whatever it costs."""

    uses_drafter, is_collapsed = True, False
    plain_ms = 0.0  # It never times a plain round.

    def __init__(self) -> None:
        self.acceptance = Acceptance()

    def begin(self, load: RoundLoad, *, beside_prefill: bool) -> bool:
        return True

    def plan(self, forecasts: Sequence[Forecast]) -> RoundPlan:
        return self.revise(forecasts, 0)

    def revise(self, forecasts: Sequence[Forecast], n_taken: int) -> RoundPlan:
        n_steps = n_taken + max(len(one.hoped) for one in forecasts)
        return RoundPlan(n_steps, max(len(one.drafted) + len(one.copied) for one in forecasts))

    def learn(self, outcome: Outcome) -> None:
        pass

    def reason(self, length: int, n_stepped: int) -> Reason:
        return Reason.FIXED

    def describe(self) -> None:
        return None

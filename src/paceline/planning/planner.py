"""The one owner of how much is drafted."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from paceline.core.events import CostCurve, Reason
from paceline.planning.acceptance import Acceptance
from paceline.planning.collapse import CollapseMonitor
from paceline.planning.costs import N_TO_CHECK, CostTable, Load
from paceline.planning.objective import Forecast, Prices, RoundPlan, best_plan, fastest_plan
from paceline.planning.trials import TrialBudget, choose_trial

PLAIN = RoundPlan(0, 0)

REVIEW_EVERY = 8  # rounds
IDLE_AFTER = 16  # rounds without a step, after which the drafter need not keep up with prompts
PLANNING_SHARE = 0.002  # of the time of plain rounds, that planning them may take
SCATTER = 1.03


class State(Enum):
    PLANNING = auto()  # each round gets the plan that promises most
    TRIAL = auto()  # a few rounds get another length, to check its price and its chances
    RESTING = auto()  # a few rounds are plain and are not planned, since planning too takes time


class Outcome(NamedTuple):
    """What came of a round."""

    length: int
    n_tokens: int  # over all slots
    verify_ms: float | None  # None if the pass was not of the load and length alone
    steps_ms: Sequence[float] = ()
    drafting_ms: float = 0  # all that came before the pass, planning included
    guesses: Sequence[tuple[float, bool]] = ()  # the drafter's confidence in each, and whether it was right


class Planner:
    """A round is `begin`, `plan`, `revise` after each step of the drafter, and `learn`."""

    def __init__(self, costs: CostTable, acceptance: Acceptance) -> None:
        self.costs, self.acceptance, self._monitor = costs, acceptance, CollapseMonitor()
        self._budget = TrialBudget()
        self._state, self._n_left = State.PLANNING, 0  # rounds until it is planning again
        self._load, self._load_costs = next(iter(costs.loads.items()))
        self._n_to_review = self._n_since_step = 0
        self._usual, self._usual_rate = PLAIN, 1.0  # of a round with nothing to copy
        self._plan, self._rate, self._prices = PLAIN, 1.0, self._load_costs.prices()  # of this round
        self._last: tuple[Load, int] | None = None  # the shape of the last pass
        self._switched_ms: float | None = None  # that pass's time, if it was the first of its shape
        self._is_timed = True

    @property
    def is_collapsed(self) -> bool:
        return self._monitor.collapsed

    @property
    def uses_drafter(self) -> bool:
        return self._n_since_step < IDLE_AFTER and not self.is_collapsed

    def begin(self, load: Load, *, beside_prefill: bool) -> bool:
        """Returns whether the round is to be planned. Otherwise it is plain."""
        if load != self._load:
            self._load, self._load_costs = load, self.costs.at(load)
            self._state, self._n_to_review = State.PLANNING, 0
        self._is_timed = not beside_prefill
        if beside_prefill and self._state is State.TRIAL:
            self._state = State.PLANNING
        if self._is_timed and not self._load_costs.has_timed_plain_rounds:
            self._state, self._n_left = State.RESTING, 1  # every other price is measured against these
        return self._state is not State.RESTING

    def plan(self, forecasts: Sequence[Forecast]) -> RoundPlan:
        if self._state is State.TRIAL:
            return self._plan
        believed = self._believed(forecasts)
        if is_review := self._n_to_review <= 0:
            self._review(believed)
        self._prices = self._charged_prices()
        self._plan, self._rate = fastest_plan(believed, self._prices, self._usual_rate)
        if is_review and self._is_timed:
            self._consider_trial(forecasts)
        return self._plan

    def revise(self, forecasts: Sequence[Forecast], n_taken: int) -> RoundPlan:
        if self._state is State.TRIAL:
            return self._plan
        return best_plan(forecasts, self._prices, self._rate, n_taken)

    def learn(self, outcome: Outcome) -> None:
        self._record_times(outcome)
        for confidence, is_hit in outcome.guesses:
            if self._monitor.record(confidence, is_hit) and not self.is_collapsed:
                self.acceptance = Acceptance()
        self.acceptance.n_rounds += 1
        self._n_to_review -= 1
        self._n_since_step = 0 if outcome.steps_ms else self._n_since_step + 1
        self._budget.earn(outcome.n_tokens)
        self._advance(outcome)

    def reason(self, length: int, n_stepped: int) -> Reason:
        if length:
            return Reason.REPEATING if length > n_stepped else Reason.PAYS
        return Reason.COLLAPSED if self.is_collapsed else Reason.DOES_NOT_PAY

    def describe(self) -> CostCurve | None:
        if not (plain_ms := self._load_costs.plain_ms):
            return None
        verify, propose = self._load_costs.prices()
        return CostCurve(self._load.n_slots, [plain_ms * price for price in verify], plain_ms * propose[1])

    def _believed(self, forecasts: Sequence[Forecast]) -> Sequence[Forecast]:
        return [one._replace(hoped=()) for one in forecasts] if self.is_collapsed else forecasts

    def _review(self, forecasts: Sequence[Forecast]) -> None:
        self._n_to_review = REVIEW_EVERY
        self._load_costs.prices(afresh=True)
        self._usual, self._usual_rate = fastest_plan(
            [one._replace(copied=()) for one in forecasts], self._steady_prices(), len(forecasts)
        )

    def _steady_prices(self) -> Prices:
        """Drafts make streams end apart, which leaves thin passes and gaps. So they must gain a margin."""
        verify, propose = prices = self._load_costs.prices()
        if self._load.n_slots == 1:
            return prices
        return Prices([1.0, *[SCATTER * price for price in verify[1:]]], propose)

    def _charged_prices(self) -> Prices:
        """A length pays for leaving the last one, and again for the way back to the usual one."""
        verify, propose = self._steady_prices()
        switch = self.costs.switch_price
        charged = [price + 2 * switch for price in verify]
        charged[self._usual.length] -= switch
        charged[self._last[1] if self._last else self._usual.length] -= switch
        return Prices(charged, propose)

    def _consider_trial(self, forecasts: Sequence[Forecast]) -> None:
        max_steps = 1 if self.is_collapsed else None
        trial, loss = choose_trial(forecasts, self._plan, self._rate, self._load_costs, max_steps)
        if self._budget.affords(N_TO_CHECK * loss + 2 * self.costs.switch_price * self._rate, len(forecasts)):
            self._state, self._n_left, self._plan = State.TRIAL, N_TO_CHECK, trial

    def _record_times(self, outcome: Outcome) -> None:
        shape, ms, costs = (self._load, outcome.length), outcome.verify_ms, self._load_costs
        is_switch, switched_ms = shape != self._last, self._switched_ms
        self._last, self._switched_ms = shape if ms else None, ms if is_switch else None
        if not ms:
            return
        if is_switch:
            ms = max(ms / 2, ms - self.costs.switch_price * costs.plain_ms)
        elif switched_ms and costs.plain_ms:
            self.costs.switch.add((switched_ms - ms) / costs.plain_ms)
        costs.record(outcome.length, ms, outcome.steps_ms)

    def _advance(self, outcome: Outcome) -> None:
        plain_ms = self._load_costs.plain_ms
        if self._state is State.TRIAL and outcome.verify_ms:
            ms = outcome.verify_ms + outcome.drafting_ms
            self._budget.spend(self._rate * ms / plain_ms - self._plan.n_tokens, self._load.n_slots)
        if self._state is not State.PLANNING:
            self._n_left -= 1
            if not self._n_left or (self._state is State.TRIAL and self._budget.is_spent):
                self._state = State.PLANNING
        elif plain_ms and not (outcome.length or outcome.steps_ms or self._usual.length):
            self._n_left = min(int(outcome.drafting_ms / plain_ms / PLANNING_SHARE), REVIEW_EVERY - 1)
            self._state = State.RESTING if self._n_left else State.PLANNING

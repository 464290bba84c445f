"""The one owner of how much is drafted."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from paceline.core.events import CostCurve, Reason
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.collapse import CollapseMonitor
from paceline.worker.planning.costs import N_TO_CHECK, CostTable, RoundLoad, StepPrices
from paceline.worker.planning.objective import Forecast, Prices, RoundPlan, best_plan, fastest_plan
from paceline.worker.planning.switching import ON_A_CPU, Device, Switches
from paceline.worker.planning.trials import TrialBudget, choose_trial

REVIEW_EVERY = 8  # rounds; a review takes up changed prices, and may begin a trial
IDLE_AFTER = 16  # rounds without a step, after which the drafter need not keep up with prompts
PLANNING_SHARE = 0.002  # of the time of plain rounds, that planning them may take
# Drafts make streams end apart, which leaves thin passes. So over two streams they must gain this much.
_MARGIN = 1.03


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


class Terms(NamedTuple):
    """What a plan is made from, besides the drafts."""

    prices: Prices
    rate: float  # the going tokens for a plain round's time
    plain_ms: float


class Planner:
    """A round is `begin`, `plan`, `revise` after each step of the drafter, and `learn`."""

    def __init__(self, costs: CostTable, acceptance: Acceptance, device: Device = ON_A_CPU) -> None:
        self.costs, self.acceptance, self._monitor = costs, acceptance, CollapseMonitor()
        self._state, self._n_left = State.PLANNING, 0  # rounds until it is planning again
        self._budgets: dict[RoundLoad, TrialBudget] = {}
        self._take_up(next(iter(costs.loads)))
        self._n_to_review = self._n_since_step = 0
        # `_usual` is the last review's plan for a round with nothing to copy, and `_plan` is this round's.
        self._usual, self._usual_rate = self._plan, self._rate = RoundPlan(0, 0), 1.0
        self._usual_prices = self._prices = self._load_costs.prices()
        self._switches = Switches(costs.switch, device)
        self._is_timed = True

    @property
    def is_collapsed(self) -> bool:
        return self._monitor.collapsed

    @property
    def uses_drafter(self) -> bool:
        return self._n_since_step < IDLE_AFTER and not self.is_collapsed

    @property
    def plain_ms(self) -> float:
        """The time of a plain round at the present load, or 0 before there has been one."""
        return self._load_costs.plain_ms

    @property
    def terms(self) -> Terms | None:
        """This round's, if it is an ordinary one, with which another drafter's could be compared."""
        is_ordinary = self._state is State.PLANNING and self._is_timed and self.plain_ms
        return Terms(self._prices, self._usual_rate, self.plain_ms) if is_ordinary else None

    def change_drafter(self, acceptance: Acceptance, steps: StepPrices) -> tuple[Acceptance, StepPrices]:
        """Takes up another drafter's record, and returns the last one's."""
        propose = self._load_costs.prices().propose
        for costs in self.costs.loads.values():
            costs.guess_steps(steps.totals(len(propose) - 1))
        last, self.acceptance, self._monitor = self.acceptance, acceptance, CollapseMonitor()
        self._state, self._n_to_review = State.PLANNING, 0
        return last, StepPrices(propose)

    def begin(self, load: RoundLoad, *, beside_prefill: bool) -> bool:
        """Returns whether the round is to be planned. Otherwise it is plain."""
        if load != self._load:
            self._take_up(load)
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
        believed = [one._replace(hoped=()) for one in forecasts] if self.is_collapsed else forecasts
        if is_review := self._n_to_review <= 0:
            self._review(believed)
        self._prices = self._with_switches(self._usual_prices)
        self._plan, self._rate = fastest_plan(believed, self._prices, self._usual_rate)
        if is_review and self._is_timed:
            self._consider_trial(forecasts)
        return self._plan

    def revise(self, forecasts: Sequence[Forecast], n_taken: int) -> RoundPlan:
        if self._state is State.TRIAL:
            return self._plan
        return best_plan(forecasts, self._prices, self._rate, n_taken)

    def learn(self, outcome: Outcome) -> None:
        is_checked = self._load_costs.verify[outcome.length].is_checked or not outcome.length
        self._n_to_review = self._n_to_review - 1 if is_checked else 0
        self._record_times(outcome)
        for confidence, is_hit in outcome.guesses:
            if self._monitor.record(confidence, is_hit) and not self.is_collapsed:
                self.acceptance = Acceptance()
        self.acceptance.n_rounds += 1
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

    def _take_up(self, load: RoundLoad) -> None:
        self._load, self._load_costs = load, self.costs.at(load)
        self._budget = self._budgets.setdefault(load, TrialBudget(load.n_slots))

    def _review(self, forecasts: Sequence[Forecast]) -> None:
        prices, margin = self._load_costs.prices(), _MARGIN if self._load.n_slots > 2 else 1
        self._usual_prices = prices._replace(verify=[1.0, *[margin * price for price in prices.verify[1:]]])
        uncopied = [one._replace(copied=()) for one in forecasts]
        self._usual, self._usual_rate = fastest_plan(uncopied, self._usual_prices, len(forecasts))
        self._n_to_review = REVIEW_EVERY

    def _with_switches(self, prices: Prices) -> Prices:
        """A length pays for leaving the last one, and again for the way back to the usual one."""
        switch, last = self._switches.price, self._switches.last
        verify = [price + 2 * switch for price in prices.verify]
        verify[self._usual.length] -= switch
        verify[last[1] if last else self._usual.length] -= switch
        return prices._replace(verify=verify)

    def _consider_trial(self, forecasts: Sequence[Forecast]) -> None:
        """The expected loss may rest on a wrong price, so a budget of a token for each slot is enough."""
        max_steps, switch = 1 if self.is_collapsed else None, self._switches.price * self._rate
        trial, loss = choose_trial(
            forecasts, self._plan, self._rate, self._load_costs, self._load_costs.prices(), max_steps
        )
        n_rounds = self._switches.n_uncounted + N_TO_CHECK
        is_affordable = self._budget.n_tokens >= min(n_rounds * loss + 2 * switch, len(forecasts))
        if trial.length != self._plan.length and is_affordable:
            self._state, self._n_left, self._plan = State.TRIAL, n_rounds, trial
            self._budget.spend(switch)  # This pays for the way back.

    def _record_times(self, outcome: Outcome) -> None:
        costs = self._load_costs
        ms = self._switches.steady_ms((self._load, outcome.length), outcome.verify_ms, costs.plain_ms)
        if ms:
            costs.record(outcome.length, ms, outcome.steps_ms)

    def _advance(self, outcome: Outcome) -> None:
        """A trial is charged what it lost."""
        plain_ms = self._load_costs.plain_ms
        if self._state is State.TRIAL and self._plan.n_steps and not outcome.steps_ms:
            return  # The trial waits for a drafter that is still catching up.
        if self._state is State.TRIAL and outcome.verify_ms:
            n_given = outcome.n_tokens if self.is_collapsed else self._plan.n_tokens  # Luck is left out.
            n_lost = self._rate * (outcome.verify_ms + outcome.drafting_ms) / plain_ms - n_given
            self._budget.spend(n_lost)
        if self._state is not State.PLANNING:
            self._n_left -= 1
            has_a_sample = self._state is State.TRIAL and self._n_left < N_TO_CHECK
            if not self._n_left or (has_a_sample and self._budget.n_tokens < 0):
                self._state = State.PLANNING
        elif plain_ms and not (outcome.length or outcome.steps_ms or self._usual.length):
            self._n_left = min(int(outcome.drafting_ms / plain_ms / PLANNING_SHARE), REVIEW_EVERY - 1)
            self._state = State.RESTING if self._n_left else State.PLANNING

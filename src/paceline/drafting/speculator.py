"""Makes each round's drafts as the planner directs, and tells it how they fared."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from paceline.core.events import CostCurve, Origin, Plan, Reason
from paceline.drafting.draft import Draft, Order
from paceline.drafting.drafter import Drafter
from paceline.planning.acceptance import Acceptance
from paceline.planning.collapse import CollapseMonitor
from paceline.planning.costs import Load
from paceline.planning.limits import Limits
from paceline.planning.planner import Planner, Spent

log = logging.getLogger(__name__)

PROBE_SHARE = 0.01  # of the time, on steps whose only use is to tell whether the drafter works
RESTING_AFTER = 16  # rounds without a step
_NEWS_SECONDS = 1


class Drafts(NamedTuple):
    length: int  # to pad each to
    tokens: Mapping[int, Sequence[int]]  # by slot
    origins: Mapping[int, Sequence[Origin]]
    plans: Mapping[int, Plan]


NO_DRAFTS = Drafts(0, {}, {}, {})


class Speculator:
    """A round is `draft`, then `learn`. Without a planner, every draft is as long as its limits allow."""

    def __init__(self, drafter: Drafter, planner: Planner | None, *, copies: bool) -> None:
        self.drafter, self.planner, self.copies = drafter, planner, copies
        self.monitor = CollapseMonitor()
        self._acceptance = Acceptance()
        self._drafts: list[Draft] = []
        self._length = self._n_steps = 0
        self._steps_ms = self._catch_up_ms = self._drafting_ms = self._news_due = 0.0

    @property
    def is_resting(self) -> bool:
        """The drafter is not in use, so it need not keep up with the target."""
        return self.monitor.collapsed or bool(self.planner and self.planner.n_idle_rounds > RESTING_AFTER)

    def sits_out(self, load: Load) -> bool:
        """Whether to leave `draft` out of this round."""
        if sits_out := bool(self.planner and self.planner.sits_out(load)):
            self._acceptance.age()
        return sits_out

    def draft(self, orders: Sequence[Order], load: Load) -> Drafts:
        if not any(order.limits.longest for order in orders):
            return Drafts(0, {}, {}, {order.slot: Plan(0, Reason.LIMITED) for order in orders})
        started = time.perf_counter()
        max_steps = 0 if self.monitor.collapsed else self.drafter.max_steps
        drafts = [Draft(order, self._acceptance, max_steps, copies=self.copies) for order in orders]
        self._n_steps, self._steps_ms, self._catch_up_ms = 0, 0.0, 0.0
        self._length = self._plan(drafts, self.planner, load) if self.planner else self._fill(drafts)
        self._drafts = drafts + self._probe(orders)
        for draft in self._drafts if self._n_steps else ():
            self.drafter.discard(draft.chain)
        tokens = {draft.slot: draft.tokens(self._length) for draft in drafts}
        plans = {
            slot: Plan(len(tokens[slot]), self._reason(len(tokens[slot]), draft.n_drawn, limits))
            for draft, (slot, _, limits) in zip(drafts, orders, strict=True)
        }
        self._drafting_ms = 1000 * (time.perf_counter() - started)
        origins = {draft.slot: draft.origins(len(tokens[draft.slot])) for draft in drafts}
        return Drafts(self._length, tokens, origins, plans)

    def learn(self, verify_ms: float | None) -> bool | None:
        """Call it once the requests have their new tokens. Returns `monitor.collapsed` if that changed."""
        drafts, self._drafts = self._drafts, []
        if not (self.planner and drafts):
            return None
        planning_ms = self._drafting_ms - self._steps_ms - self._catch_up_ms
        spent = Spent(verify_ms, self._steps_ms, self._catch_up_ms, planning_ms)
        n_tokens = sum(draft.n_came for draft in drafts) / len(drafts)
        self.planner.close(self._length, self._n_steps, spent, n_tokens)
        self._acceptance.age()
        was_collapsed = self.monitor.collapsed
        for confidence, hit in [verdict for draft in drafts for verdict in draft.score()]:
            if self.monitor.record(confidence, hit):
                self._announce()
        return None if self.monitor.collapsed == was_collapsed else self.monitor.collapsed

    def news_of_costs(self) -> CostCurve | None:
        if not self.planner or (now := time.monotonic()) < self._news_due:
            return None
        self._news_due = now + _NEWS_SECONDS
        return self.planner.describe()

    def _plan(self, drafts: Sequence[Draft], planner: Planner, load: Load) -> int:
        choice = planner.open(load, [draft.prospect() for draft in drafts])
        while choice.n_steps:
            self._step(drafts)
            choice = planner.revise([draft.prospect() for draft in drafts])
        return choice.length

    def _fill(self, drafts: Sequence[Draft]) -> int:
        while any(draft.can_step for draft in drafts):
            self._step(drafts)
        return max(len(draft.tokens()) for draft in drafts)

    def _step(self, drafts: Sequence[Draft]) -> None:
        asked = time.perf_counter()
        for draft in () if self._n_steps else drafts:
            if draft.can_step and not self.drafter.catch_up(draft.slot, draft.chain.tokens):
                draft.stop_stepping()
        started = time.perf_counter()
        self._catch_up_ms += 1000 * (started - asked)
        if not (drafts := [draft for draft in drafts if draft.can_step]):
            return
        candidates = self.drafter.step([draft.chain for draft in drafts])
        for draft in drafts:
            draft.extend(candidates[draft.slot])
        self._n_steps += 1
        self._steps_ms += 1000 * (time.perf_counter() - started)

    def _probe(self, orders: Sequence[Order]) -> list[Draft]:
        """One guess for each slot, to be held against the target's token without being verified."""
        if self._n_steps or not (self.planner and self.monitor.wants_evidence):
            return []
        if self.planner.n_idle_rounds * PROBE_SHARE < self.planner.step_share:
            return []
        probes = [Draft(order, self._acceptance, 1, copies=False) for order in orders if order.limits.longest]
        if probes:
            self._step(probes)
        return probes

    def _reason(self, length: int, n_drawn: int, limits: Limits) -> Reason:
        if not limits.longest:
            return Reason.LIMITED
        if not self.planner:
            return Reason.FIXED
        if length:
            return Reason.REPEATING if length > n_drawn else Reason.PAYS
        return Reason.COLLAPSED if self.monitor.collapsed else Reason.DOES_NOT_PAY

    def _announce(self) -> None:
        monitor = self.monitor
        figures = monitor.n_hits, monitor.n_guesses, monitor.n_expected
        if monitor.collapsed:
            log.warning(
                "Draft acceptance has collapsed: %d of the last %d guesses were right, where the "
                "drafter's own confidence predicts %.0f. It is paused until a probe shows that it works. "
                "Answers are not affected. Next, check that the drafter was made for this very model, "
                "and try f16 caches.",
                *figures,
            )
        else:
            self._acceptance = Acceptance()
            log.info(
                "Draft acceptance is back: %d of the last %d guesses were right, for %.0f predicted.",
                *figures,
            )

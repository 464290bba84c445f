"""Makes each round's drafts as the planner directs, and tells it how they fared. It decides nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from paceline.core.clock import Clock
from paceline.core.events import Origin, Plan, Reason
from paceline.worker.drafting.auditions import Auditions
from paceline.worker.drafting.builder import DraftBuilder, DraftRequest
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.drafting.pair import Pair
from paceline.worker.drafting.steps import take_steps
from paceline.worker.planning.costs import RoundLoad
from paceline.worker.planning.fixed import FixedPlanner
from paceline.worker.planning.objective import RoundPlan
from paceline.worker.planning.planner import Outcome, Planner


class Draft(NamedTuple):
    """One slot's draft as it is verified."""

    tokens: Sequence[int] = ()
    origins: Sequence[Origin] = ()
    plan: Plan = Plan(0, Reason.DOES_NOT_PAY)
    builder: DraftBuilder | None = None
    predicted: Sequence[bool] = ()  # whether each token is from the request's prediction


class RoundDrafts(NamedTuple):
    """A round's drafts, and the times that they took. A round that was not planned has none."""

    length: int = 0  # to pad each to
    by_slot: Mapping[int, Draft] = {}
    steps_ms: Sequence[float] = ()
    total_ms: float = 0


EMPTY_DRAFT, NO_DRAFTS = Draft(), RoundDrafts()


class Speculator:
    def __init__(
        self, drafter: Drafter, planner: Planner | FixedPlanner, clock: Clock, *, copies: bool
    ) -> None:
        self.drafter, self.planner, self.clock, self.copies = drafter, planner, clock, copies
        self._auditions = Auditions(drafter, clock, copies=copies) if isinstance(drafter, Pair) else None

    @property
    def may_be_behind(self) -> bool:
        """Whether a drafter may have many rows to read before its next step."""
        return not self.planner.uses_drafter or self._auditions is not None

    def draft(
        self, requests: Iterable[DraftRequest], load: RoundLoad, *, beside_prefill: bool
    ) -> RoundDrafts:
        planner, started = self.planner, self.clock()
        if not planner.begin(load, beside_prefill=beside_prefill):
            return NO_DRAFTS
        requests = list(requests)
        builders = [
            DraftBuilder(request, planner.acceptance, self.drafter, copies=self.copies)
            for request in requests
        ]
        plan, steps_ms = RoundPlan(0, 0), list[float]()
        if any(builder.limits.max_length for builder in builders):
            plan = planner.plan([builder.forecast() for builder in builders])
        if plan.n_steps:
            plan, steps_ms = take_steps(self.drafter, builders, plan.n_steps, planner.revise, self.clock)
        by_slot = {builder.slot: self._finished(builder, plan.length) for builder in builders}
        total_ms = 1000 * (self.clock() - started)
        if self._auditions and isinstance(planner, Planner) and (terms := planner.terms):
            self._auditions.hold(requests, builders, plan._replace(n_steps=len(steps_ms)), terms)
        return RoundDrafts(plan.length, by_slot, steps_ms, total_ms)

    def learn(self, drafts: RoundDrafts, picks: Mapping[int, Sequence[int]], verify_ms: float | None) -> None:
        """`picks` are the tokens that the round gave, by slot. A round that allowed no draft is ignored."""
        length, by_slot, steps_ms, total_ms = drafts
        if by_slot and all(one.plan.reason is Reason.LIMITED for one in by_slot.values()):
            return
        judged = [
            (one.builder, picks[slot]) for slot, one in by_slot.items() if one.builder and slot in picks
        ]
        guesses = [guess for builder, tokens in judged for guess in builder.score(tokens)]
        n_tokens = sum(map(len, picks.values()))
        self.planner.learn(Outcome(length, n_tokens, verify_ms, steps_ms, total_ms, guesses))
        if self._auditions and isinstance(self.planner, Planner) and verify_ms and picks:
            self._auditions.judge(self.planner, n_tokens / len(picks), total_ms + verify_ms)

    def follow_prompt(self, slot: int, tokens: Sequence[int]) -> None:
        """A drafter that is in use reads a prompt chunk by chunk, so that its first draft does not wait."""
        if self.planner.uses_drafter:
            self.drafter.catch_up(slot, tokens)
            if self._auditions:
                self._auditions.follow_prompt(slot, tokens)

    def _finished(self, builder: DraftBuilder, length: int) -> Draft:
        tokens, origins = builder.tokens(length)
        reason = self.planner.reason(len(tokens), len(builder.block.drafted))
        drafter = self.drafter.mode if builder.block.drafted else None
        plan = Plan(len(tokens), reason if builder.limits.max_length else Reason.LIMITED, drafter)
        return Draft(tokens, origins, plan, builder, builder.predicted(len(tokens)))

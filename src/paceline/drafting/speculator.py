"""Makes each round's drafts as the planner directs, and tells it how they fared. It decides nothing."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from paceline.core.clock import Clock
from paceline.core.events import Origin, Plan, Reason
from paceline.drafting.draft import Draft, DraftRequest
from paceline.drafting.drafter import Drafter
from paceline.planning.costs import Load
from paceline.planning.fixed import FixedPlanner
from paceline.planning.objective import RoundPlan
from paceline.planning.planner import Outcome, Planner


class Proposed(NamedTuple):
    """One slot's draft as it is verified."""

    tokens: Sequence[int] = ()
    origins: Sequence[Origin] = ()
    plan: Plan = Plan(0, Reason.DOES_NOT_PAY)
    draft: Draft | None = None


class Drafts(NamedTuple):
    """A round's drafts, and the times that they took. A round that was not planned has none."""

    length: int = 0  # to pad each to
    by_slot: Mapping[int, Proposed] = {}
    steps_ms: Sequence[float] = ()
    total_ms: float = 0


NOTHING_PROPOSED, NO_DRAFTS = Proposed(), Drafts()


class Speculator:
    def __init__(
        self, drafter: Drafter, planner: Planner | FixedPlanner, clock: Clock, *, copies: bool
    ) -> None:
        self.drafter, self.planner, self.clock, self.copies = drafter, planner, clock, copies

    def draft(self, requests: Iterable[DraftRequest], load: Load, *, beside_prefill: bool) -> Drafts:
        planner, started = self.planner, self.clock()
        if not planner.begin(load, beside_prefill=beside_prefill):
            return NO_DRAFTS
        max_steps, acceptance = self.drafter.max_length, planner.acceptance
        drafts = [Draft(request, acceptance, max_steps, copies=self.copies) for request in requests]
        plan, steps_ms = RoundPlan(0, 0), list[float]()
        if any(draft.limits.max_length for draft in drafts):
            plan = planner.plan([draft.forecast() for draft in drafts])
        if plan.n_steps:
            plan, steps_ms = self._take_steps(drafts, plan)
        by_slot = {draft.slot: self._proposed(draft, plan.length) for draft in drafts}
        return Drafts(plan.length, by_slot, steps_ms, 1000 * (self.clock() - started))

    def learn(self, drafts: Drafts, picks: Mapping[int, Sequence[int]], verify_ms: float | None) -> None:
        """`picks` are the tokens that the round gave, by slot. A round that allowed no draft is ignored."""
        length, by_slot, steps_ms, total_ms = drafts
        if by_slot and all(one.plan.reason is Reason.LIMITED for one in by_slot.values()):
            return
        judged = [(one.draft, picks[slot]) for slot, one in by_slot.items() if one.draft and slot in picks]
        guesses = [guess for draft, tokens in judged for guess in draft.score(tokens)]
        n_tokens = sum(map(len, picks.values()))
        self.planner.learn(Outcome(length, n_tokens, verify_ms, steps_ms, total_ms, guesses))

    def follow_prompt(self, slot: int, tokens: Sequence[int]) -> None:
        """A drafter that is in use reads a prompt chunk by chunk, so that its first draft does not wait."""
        if self.planner.uses_drafter:
            self.drafter.catch_up(slot, tokens)

    def _take_steps(self, drafts: Sequence[Draft], plan: RoundPlan) -> tuple[RoundPlan, list[float]]:
        """The plan is made again after each step, since the drafter's confidence changes the chances."""
        for block in (draft.block for draft in drafts):
            block.is_open = block.is_open and self.drafter.catch_up(block.slot, block.tokens)
        stepping, steps_ms = [draft for draft in drafts if draft.block.is_open], list[float]()
        if not stepping:
            return self.planner.revise([draft.forecast() for draft in drafts], 0), steps_ms
        with closing(self.drafter.propose([draft.block for draft in stepping])) as proposal:
            while stepping and plan.n_steps > len(steps_ms):
                started, candidates = self.clock(), next(proposal)
                for draft in stepping:
                    draft.extend(candidates[draft.slot])
                plan = self.planner.revise([draft.forecast() for draft in drafts], len(steps_ms) + 1)
                stepping = [draft for draft in stepping if draft.block.is_open]
                steps_ms.append(1000 * (self.clock() - started))
        return plan, steps_ms

    def _proposed(self, draft: Draft, length: int) -> Proposed:
        tokens, origins = draft.tokens(length)
        reason = self.planner.reason(len(tokens), len(draft.block.drafted))
        plan = Plan(len(tokens), reason if draft.limits.max_length else Reason.LIMITED)
        return Proposed(tokens, origins, plan, draft)

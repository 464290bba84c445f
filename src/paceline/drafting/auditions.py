"""Running the standby's auditions, and letting it take over when it has won the contest."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

from paceline.core.clock import Clock
from paceline.drafting.draft import Draft, DraftRequest
from paceline.drafting.pair import Pair
from paceline.drafting.steps import take_steps
from paceline.planning.acceptance import Acceptance
from paceline.planning.contest import Contest
from paceline.planning.costs import StepPrices
from paceline.planning.objective import Forecast, RoundPlan, best_plan
from paceline.planning.planner import Planner, Terms

log = logging.getLogger(__name__)


@dataclass
class Audition:
    """One slot's two drafts, which wait for the text that will judge them."""

    draft: Draft  # the standby's
    start: int  # the length of the text when they were made
    standby: Sequence[int]  # the tokens that would have been verified
    active: Sequence[int]  # those that were
    extra_cost: float  # of the standby's round over the active one's, in tokens
    usual_tokens: float  # for a slot in a round
    n_rounds_left: int  # Each round gives a token, so after these its request must have ended.


class Auditions:
    def __init__(self, pair: Pair, clock: Clock, *, copies: bool) -> None:
        self._pair, self._clock, self._copies = pair, clock, copies
        self._contest, self._waiting = Contest(), list[Audition]()
        # The standby's record. Its steps are taken to be free until they have been timed.
        self._acceptance, self._steps = Acceptance(), StepPrices([])

    def hold(
        self, requests: Sequence[DraftRequest], drafts: Sequence[Draft], plan: RoundPlan, terms: Terms
    ) -> None:
        """Holds an audition if one is due. `drafts` and `plan` are the active drafter's."""
        if not self._contest.is_audition_due:
            return
        standby, n_slots = self._pair.standby, len(drafts)
        prices = terms.prices._replace(propose=self._steps.totals(len(terms.prices.verify) - 1))

        def revise(forecasts: Sequence[Forecast], n_taken: int) -> RoundPlan:
            return best_plan(forecasts, prices, terms.rate, n_taken)

        rivals = [Draft(one, self._acceptance, standby.max_length, copies=self._copies) for one in requests]
        own_plan, steps_ms = take_steps(standby, rivals, revise, self._clock)
        if not steps_ms:
            return
        self._steps.record([ms / terms.plain_ms for ms in steps_ms])
        self._contest.spend(sum(steps_ms) / terms.plain_ms)
        self._acceptance.n_rounds += 1
        extra_cost = terms.rate * (own_plan.time(prices) - plan.time(terms.prices)) / n_slots
        usual_tokens = terms.rate * plan.time(terms.prices) / n_slots
        for rival, draft in zip(rivals, drafts, strict=True):
            tokens = rival.tokens(own_plan.length)[0], draft.tokens(plan.length)[0]
            start = len(rival.block.tokens)
            self._waiting.append(
                Audition(rival, start, *tokens, extra_cost, usual_tokens, len(prices.verify))
            )

    def judge(self, planner: Planner, round_ms: float) -> None:
        """Call it after each round, once the texts have grown."""
        if planner.plain_ms:
            self._contest.earn(round_ms / planner.plain_ms)
        waiting, self._waiting = self._waiting, []
        for audition in waiting:
            audition.n_rounds_left -= 1
            if (lead := _lead(audition)) is None:
                self._waiting += [audition] * (audition.n_rounds_left > 0)
            elif self._contest.record(lead):
                self._exchange(planner)
                return

    def _exchange(self, planner: Planner) -> None:
        self._pair.exchange()
        self._acceptance, self._steps = planner.change_drafter(self._acceptance, self._steps)
        self._waiting.clear()
        log.debug("The drafter is now %s", self._pair.mode)


def _lead(audition: Audition) -> float | None:
    """Returns what the standby would have gained, or None if the text cannot tell yet."""
    text = list(audition.draft.block.tokens[audition.start :])
    whole = audition.draft.tokens(audition.draft.limits.max_length)[0]
    n_whole, n_standby, n_active = (
        len(commonprefix([text, list(tokens)])) for tokens in (whole, audition.standby, audition.active)
    )
    if n_whole == len(text) < len(whole) or not text:
        return None
    audition.draft.score(text[: n_whole + 1])
    return (n_standby - n_active - audition.extra_cost) / audition.usual_tokens

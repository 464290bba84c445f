"""Running the standby's auditions, and letting it take over when it has won the contest."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from paceline.core.clock import Clock
from paceline.core.errors import ComputeError
from paceline.core.tokens import common_length
from paceline.worker.drafting.builder import DraftBuilder, DraftRequest
from paceline.worker.drafting.pair import Pair
from paceline.worker.drafting.steps import take_steps
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.contest import Contest
from paceline.worker.planning.costs import StepPrices
from paceline.worker.planning.objective import Forecast, RoundPlan, best_plan
from paceline.worker.planning.planner import Planner, Terms

log = logging.getLogger(__name__)


@dataclass
class Audition:
    """One slot's two drafts, which wait for the text that will judge them."""

    builder: DraftBuilder  # the standby's
    start: int  # the length of the text when they were made
    standby: Sequence[int]  # the tokens that would have been verified
    active: Sequence[int]  # those that were
    extra_time: float  # of the standby's round, as a share of the active one's
    n_rounds_left: int  # Each round gives a token, so after these its request must have ended.


class Auditions:
    def __init__(self, pair: Pair, clock: Clock, *, copies: bool) -> None:
        self._pair, self._clock, self._copies = pair, clock, copies
        self._contest, self._waiting = Contest(), list[Audition]()
        self._has_failed = False
        # The standby's record. Its steps are taken to be free until they have been timed.
        self._acceptance, self._steps = Acceptance(), StepPrices([])

    def hold(
        self,
        requests: Sequence[DraftRequest],
        builders: Sequence[DraftBuilder],
        plan: RoundPlan,
        terms: Terms,
    ) -> None:
        """Holds an audition if one is due. `builders` and `plan` are the active drafter's."""
        if self._contest.is_audition_due and not self._has_failed:
            with self._giving_up_on_failure():
                self._hold(requests, builders, plan, terms)

    def follow_prompt(self, slot: int, tokens: Sequence[int]) -> None:
        if not self._has_failed:
            with self._giving_up_on_failure():
                self._pair.standby.catch_up(slot, tokens)

    def judge(self, planner: Planner, n_tokens: float, round_ms: float) -> None:
        """Call it after each round, once each slot's text has grown by `n_tokens` on average."""
        if planner.plain_ms:
            self._contest.follow(n_tokens, round_ms / planner.plain_ms)
        waiting, self._waiting = self._waiting, []
        for audition in waiting:
            audition.n_rounds_left -= 1
            if (lead := _lead(audition)) is None:
                self._waiting += [audition] * (audition.n_rounds_left > 0)
            elif self._contest.record(lead, audition.extra_time):
                self._exchange(planner)
                return

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        """No answer depends on the standby, so its failure ends only the auditions."""
        try:
            yield
        except ComputeError as error:
            log.warning("The %s drafter is no longer tried: %s", self._pair.standby.mode, error)
            self._has_failed = True
            self._waiting.clear()

    def _hold(
        self,
        requests: Sequence[DraftRequest],
        builders: Sequence[DraftBuilder],
        plan: RoundPlan,
        terms: Terms,
    ) -> None:
        standby = self._pair.standby
        prices = terms.prices._replace(propose=self._steps.totals(len(terms.prices.verify) - 1))

        def revise(forecasts: Sequence[Forecast], n_taken: int) -> RoundPlan:
            return best_plan(forecasts, prices, terms.rate, n_taken)

        rivals = [DraftBuilder(one, self._acceptance, standby, copies=self._copies) for one in requests]
        own_plan, steps_ms = take_steps(standby, rivals, 1, revise, self._clock)
        if not steps_ms:
            return
        self._steps.record([ms / terms.plain_ms for ms in steps_ms])
        self._contest.spend(sum(steps_ms) / terms.plain_ms)
        self._acceptance.n_rounds += 1
        extra_time = own_plan.time(prices) / plan.time(terms.prices) - 1
        for rival, builder in zip(rivals, builders, strict=True):
            tokens = rival.tokens(own_plan.length)[0], builder.tokens(plan.length)[0]
            start = len(rival.block.tokens)
            self._waiting.append(Audition(rival, start, *tokens, extra_time, len(prices.verify)))

    def _exchange(self, planner: Planner) -> None:
        self._pair.exchange()
        self._acceptance, self._steps = planner.change_drafter(self._acceptance, self._steps)
        self._waiting.clear()
        log.debug("The drafter is now %s", self._pair.mode)


def _lead(audition: Audition) -> int | None:
    """Returns how many more tokens the standby would have given, or None if the text cannot tell yet."""
    text = audition.builder.block.tokens[audition.start :]
    whole, _ = audition.builder.tokens(audition.builder.limits.max_length)
    n_right = common_length(whole, text)
    if not text or n_right == len(text) < len(whole):
        return None
    audition.builder.score(text[: n_right + 1])
    return common_length(audition.standby, text) - common_length(audition.active, text)

"""Carries prices from round to round, and keeps the batch's shape steady where changing it costs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceline.core.events import CostCurve
from paceline.planning.choice import Choice, Prospect, choose, expected_tokens, round_ms
from paceline.planning.costs import CostTable, Load, Prices

_HABIT = 0.125  # the weight of one round in a length's running merit
_OVERHEAD = 0.004  # the share of plain rounds' time that planning may take
_TRIAL_SHARE = 0.02  # of the time, that may be lost on finding out whether drafts pay
_MOST_SAVED, _MOST_OWED = 12, 1  # plain rounds
_REST, _MOST_SAT_OUT, _LONGEST_DEBT, _PAYBACK = 3, 7, 64, 16  # rounds
_HOPED_STEP = 0.25  # of a plain round
_RETRIALS = (16, 64, 256, 1024)  # rounds of rest, after which the drafter's price is doubted


class Spent(NamedTuple):
    """A round's times."""

    verify_ms: float | None  # None if the round had other work in it
    steps_ms: float
    catch_up_ms: float = 0
    planning_ms: float = 0


class Planner:
    """A round is `open`, then `revise` after each step of the drafter, then `close`.

    It keeps an account of what drafting has gained over plain rounds. In credit it hopes for the best of
    what it does not know, and so tries it. In debt it fears the worst, which bounds what trials can lose.
    """

    def __init__(self, costs: CostTable) -> None:
        self.costs = costs
        self._load = next(iter(costs.curves))
        self._curve = costs.curve(self._load)
        self._curve.resume()
        self._merit = np.zeros(costs.max_length + 1)
        self._last = self._usual = 0  # lengths
        self.n_idle_rounds = 0  # since the drafter's last step
        self._n_plain_rounds = self._n_to_sit_out = self._n_retrials = 0
        self._tokens_per_ms = self._owed_ms_per_round = self._credit = 0.0
        self._prices = self._price()

    @property
    def step_share(self) -> float:
        """A step of the drafter, as a share of a plain round."""
        return float(self._curve.step_ms / self._prices.verify_ms[0])

    def describe(self) -> CostCurve:
        return CostCurve(self._load.n_slots, np.exp(self._curve.log_ms).tolist(), self._curve.step_ms)

    def open(self, load: Load, prospects: Sequence[Prospect]) -> Choice:
        if load != self._load:
            self._load, self._curve = load, self.costs.curve(load)
            self._curve.resume()
            self._merit[:] = 0
        self._prices = self._price()
        tokens = expected_tokens(prospects, self.costs.max_length)
        ms = round_ms(self._prices, tokens)
        self._tokens_per_ms = float((tokens / ms).max())
        self._merit += _HABIT * ((tokens - self._tokens_per_ms * ms).max(axis=0) - self._merit)
        self._charge_switches()
        return choose(tokens, round_ms(self._prices, tokens), self._tokens_per_ms)

    def revise(self, prospects: Sequence[Prospect]) -> Choice:
        tokens = expected_tokens(prospects, self.costs.max_length)
        return choose(tokens, round_ms(self._prices, tokens), self._tokens_per_ms)

    def close(self, length: int, n_steps: int, spent: Spent, n_tokens: float) -> None:
        """`n_tokens` is what the round gave a slot, on average."""
        self._book(n_tokens - self._in_plain_rounds(length, spent))
        if spent.verify_ms:
            self._curve.record_verify(length, spent.verify_ms, switched=length != self._last)
        if n_steps:
            self._time_the_drafter(spent.steps_ms / n_steps, spent.catch_up_ms)
        self.n_idle_rounds = 0 if n_steps else self.n_idle_rounds + 1
        self._n_plain_rounds = 0 if n_steps or length else self._n_plain_rounds + 1
        overhead = spent.planning_ms / self._prices.verify_ms[0]
        self._n_to_sit_out = min(self._n_plain_rounds // _REST, int(overhead / _OVERHEAD), _MOST_SAT_OUT)
        self._last = length

    def sits_out(self, load: Load) -> bool:
        """Whether this round is plain without more ado, since planning too has a cost. It then ends here."""
        if load != self._load or not self._n_to_sit_out:
            return False
        self._book(0)
        self._n_to_sit_out -= 1
        self._n_plain_rounds += 1
        self.n_idle_rounds += 1
        return True

    @property
    def _retrial_is_due(self) -> bool:
        """Only a step can time the drafter, so a price from a busy spell would keep it idle for ever."""
        return self.n_idle_rounds >= _RETRIALS[min(self._n_retrials, len(_RETRIALS) - 1)]

    def _time_the_drafter(self, step_ms: float, catch_up_ms: float) -> None:
        self._curve.record_step(step_ms, afresh=self._retrial_is_due)
        if self._retrial_is_due:
            self._n_retrials += 1
        elif not self.n_idle_rounds:  # it is in steady use again
            self._n_retrials = 0
        if self.n_idle_rounds >= _REST:
            self._owed_ms_per_round = catch_up_ms / self.n_idle_rounds

    def _in_plain_rounds(self, length: int, spent: Spent) -> float:
        plain_ms = math.exp(self._curve.log_ms[0])
        verify_ms = spent.verify_ms if length and spent.verify_ms else math.exp(self._curve.log_ms[length])
        return (verify_ms + spent.steps_ms + spent.catch_up_ms) / plain_ms

    def _book(self, gain: float) -> None:
        self._credit = min(max(self._credit + gain + _TRIAL_SHARE, -_MOST_OWED), _MOST_SAVED)

    def _price(self) -> Prices:
        """A drafter that has rested must catch up first, and the rounds that follow share that cost."""
        owed_ms = self._owed_ms_per_round * min(self.n_idle_rounds, _LONGEST_DEBT)
        step_ms = self._curve.step_ms + owed_ms / _PAYBACK
        if self._credit < 0:
            return Prices(self._curve.feared_ms(), step_ms)
        verify_ms = self._curve.hoped_ms(self._last)
        if self._retrial_is_due:
            step_ms = min(step_ms, _HOPED_STEP * verify_ms[0])
        return Prices(verify_ms, step_ms)

    def _charge_switches(self) -> None:
        """A length pays for leaving the last one, and again for the way back to the usual one.

        The first charge alone would hold on to a poor length for ever.
        """
        switch_ms = (self._curve.switch_factor - 1) * self._prices.verify_ms[self._last]
        best = int(self._merit.argmax())
        if self._merit[best] - self._merit[self._usual] > _HABIT * switch_ms * self._tokens_per_ms:
            self._usual = best
        verify_ms = self._prices.verify_ms + 2 * switch_ms
        verify_ms[self._last] -= switch_ms
        verify_ms[self._usual] -= switch_ms
        self._prices = Prices(verify_ms, self._prices.step_ms)

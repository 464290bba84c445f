"""Carries prices from round to round, and keeps the batch's shape steady where changing it costs."""

from collections.abc import Sequence

import numpy as np

from paceline.planning.choice import Choice, Prospect, choose, expected_tokens, round_ms
from paceline.planning.costs import CostTable, Load, Prices

_HABIT = 0.125  # the weight of one round in a length's running merit


class Planner:
    """A round is `open`, then `revise` after each step of the drafter, then `close`."""

    def __init__(self, costs: CostTable) -> None:
        self.costs = costs
        self._load = next(iter(costs.curves))
        self._curve = costs.curve(self._load)
        self._curve.resume()
        self._merit = np.zeros(costs.max_length + 1)
        self._last = self._usual = 0  # lengths
        self._tokens_per_ms = 0.0
        self._prices = self._price()

    @property
    def step_share(self) -> float:
        """A step of the drafter, as a share of a plain round."""
        return float(self._prices.step_ms / self._prices.verify_ms[0])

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

    def close(self, length: int, n_steps: int, draft_ms: float, verify_ms: float | None) -> None:
        """`verify_ms` is None for a round that had other work in it."""
        self._curve.record_steps(n_steps, draft_ms)
        if verify_ms:
            switch_ms = min(self.costs.switch_ms, verify_ms / 2) * (length != self._last)
            self._curve.record_verify(length, verify_ms - switch_ms)
        self._last = length

    def _price(self) -> Prices:
        return Prices(self._curve.hoped_ms(self._last), self._curve.step_ms)

    def _charge_switches(self) -> None:
        """A length pays for leaving the last one, and again for the way back to the usual one.

        The first charge alone would hold on to a poor length for ever.
        """
        switch_ms, best = self.costs.switch_ms, int(self._merit.argmax())
        if self._merit[best] - self._merit[self._usual] > _HABIT * switch_ms * self._tokens_per_ms:
            self._usual = best
        verify_ms = self._prices.verify_ms + 2 * switch_ms
        verify_ms[self._last] -= switch_ms
        verify_ms[self._usual] -= switch_ms
        self._prices = Prices(verify_ms, self._prices.step_ms)

"""The planner's objective: the most tokens for a round's time."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import add, mul
from typing import NamedTuple

_CLOSE_ENOUGH = 1.05


class Forecast(NamedTuple):
    """One slot's draft, as the chance of each token given that those before it are accepted."""

    drafted: Sequence[float] = ()  # the tokens that the drafter's steps have given so far
    copied: Sequence[float] = ()  # the tokens that a copy would add to them, at no cost
    hoped: Sequence[float] = ()  # the tokens that further steps would add instead
    min_length: int = 0  # a shorter draft is not verified

    @property
    def prefers_steps(self) -> bool:
        return bool(self.hoped) and not (self.copied and self.copied[0] >= self.hoped[0])


class Prices(NamedTuple):
    """Times by draft length, from 0, as multiples of a plain round's."""

    verify: Sequence[float]
    propose: Sequence[float]


class RoundPlan(NamedTuple):
    n_steps: int  # the drafter's in all, with those that it has taken
    length: int  # every slot's draft is cut or padded to it
    n_tokens: float = 0  # expected of the round, over all slots

    def time(self, prices: Prices) -> float:
        return prices.propose[self.n_steps] + prices.verify[self.length]


def expected_tokens(chances: Iterable[float], min_length: int, max_length: int) -> list[float]:
    """Returns a slot's tokens for each length k: 1 + sum over j <= k of prod over i <= j of p_i."""
    tokens = list(accumulate(accumulate(chances, mul, initial=1.0)))
    tokens[:min_length] = [1.0] * min(min_length, len(tokens))
    return tokens + tokens[-1:] * (max_length + 1 - len(tokens))


def best_plan(forecasts: Sequence[Forecast], prices: Prices, rate: float, n_taken: int = 0) -> RoundPlan:
    """Maximise `tokens - rate * time`, which is the gain over spending the same time at the going rate.

    Unlike `tokens / time`, this stays right after `n_taken` steps, whose time is spent whatever comes next.
    """
    max_length = len(prices.verify) - 1
    stopped = stepped = not_stepped = [0.0] * (max_length + 1)
    for forecast in forecasts:
        drafted, copied, hoped, min_length = forecast
        as_it_is = expected_tokens([*drafted, *copied], min_length, max_length)
        stopped = list(map(add, stopped, as_it_is))
        if forecast.prefers_steps:
            stepped = list(map(add, stepped, expected_tokens([*drafted, *hoped], min_length, max_length)))
        else:
            not_stepped = list(map(add, not_stepped, as_it_is))

    def gains_of(tokens: Sequence[float]) -> list[float]:
        return [n_tokens - rate * price for n_tokens, price in zip(tokens, prices.verify, strict=False)]

    gains = gains_of(stopped)
    best = max(gains)
    length = gains.index(best)
    plan = RoundPlan(n_taken, length, stopped[length])
    if stepped[0]:
        gains = gains_of(not_stepped)
        for n_steps in range(n_taken + 1, max_length + 1):
            gain = stepped[n_steps] - rate * (prices.propose[n_steps] - prices.propose[n_taken])
            if gain + (rest := max(gains[n_steps:])) > best:
                best, length = gain + rest, gains.index(rest, n_steps)
                plan = RoundPlan(n_steps, length, stepped[n_steps] + not_stepped[length])
    return plan


def fastest_plan(forecasts: Sequence[Forecast], prices: Prices, rate: float) -> tuple[RoundPlan, float]:
    """Find the plan with the most `tokens / time`, and that rate, by Dinkelbach's method from below."""
    while True:
        plan = best_plan(forecasts, prices, rate)
        reached = plan.n_tokens / plan.time(prices)
        if reached < _CLOSE_ENOUGH * rate:
            return plan, max(rate, reached)
        rate = reached

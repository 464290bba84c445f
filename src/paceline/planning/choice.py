"""The planner's objective."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paceline.core.settings import MAX_DRAFT
from paceline.planning.costs import Numbers, Prices

LOOKAHEAD = 8  # steps of the drafter to plan for; the plan is made again after each

_STEPS = np.arange(MAX_DRAFT + 1.0)[:, None]
_DRAWN_BY = np.tri(MAX_DRAFT)  # [s, i]: whether s + 1 more steps give an (i + 1)th more token


class Prospect(NamedTuple):
    """One slot's draft so far, as the chance of each token given that those before it are accepted."""

    drawn: Sequence[float] = ()  # the tokens that steps have given
    copied: Sequence[float] = ()  # those that a copy would add to them, at no cost
    hoped: Sequence[float] = ()  # those that further steps would add instead
    shortest: int = 0  # a shorter draft is not verified


class Choice(NamedTuple):
    n_steps: int  # more for the drafter to take
    length: int  # of every slot's rows in the pass, beyond its real token; a shorter draft is padded


def expected_tokens(prospects: Sequence[Prospect], max_length: int) -> Numbers:
    """[s, k]: what the round gives after s more steps, if k drafted tokens of each slot are verified.

    A slot gives one token, and each drafted one whose whole prefix is accepted:
    1 + the sum over j <= k of the product over i <= j of chance i.
    """
    shortest = [prospect.shortest for prospect in prospects]
    n_steps = min(max(LOOKAHEAD, *shortest), max(len(prospect.hoped) for prospect in prospects))
    chances = np.zeros((n_steps + 1, len(prospects), max_length + 1))
    for slot, (drawn, copied, hoped, _) in enumerate(prospects):
        start, at_hand = 1 + len(drawn), [1, *drawn, *copied]
        chances[:, slot, : len(at_hand)] = at_hand
        if hoped and not (copied and copied[0] >= hoped[0]):
            hoped = hoped[:n_steps]
            chances[1:, slot, start:] = 0
            chances[1:, slot, start : start + len(hoped)] = _DRAWN_BY[:n_steps, : len(hoped)] * hoped
    tokens = chances.cumprod(axis=2).cumsum(axis=2)
    if any(shortest):
        tokens[(chances > 0).cumsum(axis=2) <= np.array(shortest)[:, None]] = 1
    return np.asarray(tokens.sum(axis=1))


def round_ms(prices: Prices, tokens: Numbers) -> Numbers:
    """[s, k], to go with `expected_tokens`."""
    return prices.verify_ms + prices.step_ms * _STEPS[: len(tokens)]


def choose(tokens: Numbers, ms: Numbers, tokens_per_ms: float) -> Choice:
    """The most tokens beyond those that the same time gives at the going rate: max(tokens - rate * ms).

    With the rate at max(tokens / ms) that is the fastest round. Unlike the ratio, it stays right once
    steps have been taken, whose time is spent whatever comes next.
    """
    return Choice(*divmod(int((tokens - tokens_per_ms * ms).argmax()), tokens.shape[1]))

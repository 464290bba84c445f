"""The planner's objective."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceline.core.settings import MAX_DRAFT
from paceline.planning.costs import Numbers, Prices

LOOKAHEAD = 8  # steps of the drafter to plan for; the plan is made again after each

_STEPS = np.arange(MAX_DRAFT + 1.0)[:, None]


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
    n_hoped = max([len(prospect.hoped) for prospect in prospects])
    n_steps = min(max(LOOKAHEAD, *[prospect.shortest for prospect in prospects]), n_hoped)
    tables = []
    for drawn, copied, hoped, shortest in prospects:
        gains = _gains([*drawn, *copied], shortest, max_length)
        if steps_on := bool(hoped) and not (copied and copied[0] >= hoped[0]):
            gains += _gains([*drawn, *hoped], shortest, max_length)
        tables.append(np.array(gains)[_places(len(drawn) if steps_on else None, n_steps, max_length)])
    return sum(tables[1:], tables[0])


def _gains(chances: Sequence[float], shortest: int, max_length: int) -> list[float]:
    """One slot's tokens, by the length that is verified."""
    gains = list(accumulate(accumulate(chances, mul, initial=1.0)))
    gains[:shortest] = [1.0] * min(shortest, len(gains))
    return gains + gains[-1:] * (max_length + 1 - len(gains))


@cache
def _places(n_drawn: int | None, n_steps: int, max_length: int) -> NDArray[np.int64]:
    """[s, k]: where to look in a slot's gains as it stands, followed by its gains if it steps on."""
    steps, lengths = np.indices((n_steps + 1, max_length + 1))
    if n_drawn is None:
        return np.asarray(lengths)
    return np.where(steps, max_length + 1 + np.minimum(lengths, n_drawn + steps), lengths)


def round_ms(prices: Prices, tokens: Numbers) -> Numbers:
    """[s, k], to go with `expected_tokens`."""
    return prices.verify_ms + prices.step_ms * _STEPS[: len(tokens)]


def choose(tokens: Numbers, ms: Numbers, tokens_per_ms: float) -> Choice:
    """The most tokens beyond those that the same time gives at the going rate: max(tokens - rate * ms).

    With the rate at max(tokens / ms) that is the fastest round. Unlike the ratio, it stays right once
    steps have been taken, whose time is spent whatever comes next.
    """
    return Choice(*divmod(int((tokens - tokens_per_ms * ms).argmax()), tokens.shape[1]))

"""A load is how many requests a turn sends, when it sends them, and how long their answers are."""

import random
from itertools import accumulate
from typing import Final, Literal, NamedTuple

CHANGING: Final = "changing"
PEAK_STREAMS = 8  # The number of requests that overlap at the top of the changing load.

Load = int | Literal["changing"]  # A number is that many streams, which all start at once.


class Arrival(NamedTuple):
    after_tokens: int  # The request is sent once the turn's other answers have had this many tokens.
    n_tokens: int


def n_streams(load: Load) -> int:
    return PEAK_STREAMS if load == CHANGING else load


def load_name(load: Load) -> str:
    return "Changing" if load == CHANGING else f"{load} stream{'s' * (load != 1)}"


def arrivals(load: Load, n_tokens: int, turn: int) -> list[Arrival]:
    """Returns a turn's requests in the order of their arrival. They are the same for every setting."""
    if load == CHANGING:
        return _rise_and_fall(n_tokens, random.Random(turn))
    return [Arrival(0, n_tokens)] * load


def longest_answer(load: Load, n_tokens: int) -> int:
    """Returns a bound on the length of the load's answers."""
    return 2 * PEAK_STREAMS * _widest_gap(n_tokens) if load == CHANGING else n_tokens


def _widest_gap(n_tokens: int) -> int:
    return max(2, round(2 * n_tokens / (PEAK_STREAMS + 1)) - 1)


def _rise_and_fall(n_tokens: int, chance: random.Random) -> list[Arrival]:
    """The requests arrive one by one, all overlap for a while, and end one by one in another order.

    The pattern is laid out in rounds of plain decoding, in which every busy slot gets one token. The gaps
    between arrivals and between ends are random, and make the mean answer about `n_tokens` long.
    """
    widest = _widest_gap(n_tokens)

    def rounds_from(first: int) -> list[int]:
        return list(accumulate((chance.randint(1, widest) for _ in range(PEAK_STREAMS - 1)), initial=first))

    starts = rounds_from(0)
    ends = rounds_from(starts[-1] + widest + 1)
    chance.shuffle(ends)
    return [
        Arrival(sum(start - earlier for earlier in starts[:index]), end - start)
        for index, (start, end) in enumerate(zip(starts, ends, strict=True))
    ]

"""Draws a token from a few candidates, through `kernels/host/draw.cpp`."""

from collections.abc import Sequence
from typing import NamedTuple

from paceline.native import binding


class Filters(NamedTuple):
    """By default every candidate is kept, and the best wins."""

    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    temperature: float = 0


def draw(
    tokens: Sequence[int], logits: Sequence[float], filters: Filters, key: int
) -> tuple[int, int, float]:
    """Returns the winner's place, how many candidates passed the filters, and the winner's share of the race.

    The token with the highest `logit + temperature * noise` is a draw from softmax(logit / temperature).
    If any filter is on, the candidates must be sorted best first. None passes if no logit is a number.
    """
    return binding.draw(tokens, logits, *filters, key)

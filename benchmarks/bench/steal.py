"""Steal time: while a virtual machine's host gives its cores to others, passes take several times as long."""

from collections.abc import Callable
from typing import TypeVar

import psutil

MOST_STOLEN, MOST_TRIES = 0.03, 5  # a share of the cores' time, and tries of one measure

Measured = TypeVar("Measured")


def undisturbed(measure: Callable[[], Measured]) -> Measured:
    """Measures again while the host steals time, and returns the try from which it stole least.

    The choice never looks at a result, so it favours no setting.
    """
    tries: list[tuple[float, Measured]] = []
    for _ in range(MOST_TRIES):
        before, measured, after = psutil.cpu_times(), measure(), psutil.cpu_times()
        stolen = getattr(after, "steal", 0) - getattr(before, "steal", 0)  # Only Linux counts it.
        share = stolen and stolen / (sum(after) - sum(before))
        tries.append((share, measured))
        if share <= MOST_STOLEN:
            break
    return min(tries, key=lambda one: one[0])[1]

"""A first measure of what rounds cost, with one slot. Other loads are learnt as they come."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from statistics import median

import numpy as np

from paceline.core.clock import Clock
from paceline.native.context import Context
from paceline.native.passes import Entry
from paceline.worker.drafting.drafter import Block, Drafter
from paceline.worker.planning.costs import ONE_SLOT, CostTable, interpolate
from paceline.worker.planning.objective import Prices
from paceline.worker.planning.switching import ON_A_GPU

WARM_UP_SECONDS = 0.7  # for one pass of as many widths as fit
_N_TIMED = 3  # passes of each width
_FEWEST_WIDTHS = 3  # A second row is often free, so from widths 1 and 2 alone every draft would look free.
_N_PROPOSALS, _PROPOSED_LENGTH = 3, 2
_AGREEMENT = 1.25  # the most that two times of the same work differ by on a quiet machine
_GUESSED_PRICE = 0.15  # of a drafted row, and of a step


def guessed_costs(max_length: int) -> CostTable:
    """What the planner starts from when there is no calibration."""
    prices = [_GUESSED_PRICE * length for length in range(max_length + 1)]
    return CostTable({ONE_SLOT: Prices([1 + price for price in prices], prices)})


def warm_up(target: Context) -> float:
    """Returns the seconds of a second pass. The first may read the weights, or compile shaders."""
    for _ in range(2):
        started = time.perf_counter()
        target.probe(1)
    return time.perf_counter() - started


def calibrate(target: Context, drafter: Drafter, clock: Clock) -> Prices | None:
    """Returns None if other work on the machine disturbed it. It leaves the first slot empty."""
    max_length = target.shape.max_draft_length
    widths = range(1, max_length + 2)
    # The tokens vary, since experts cost by how many are chosen.
    tokens = np.random.default_rng(0).integers(target.model.vocabulary.size, size=256).tolist()
    passes = {
        width: list(_passes(target, tokens, width, clock)) for width in _warm(target, tokens, widths, clock)
    }
    proposals = list(_proposals(target, drafter, tokens, clock))
    if is_disturbed(passes, list(_passes(target, tokens, 1, clock))):
        return None
    plain = min(passes[1])
    verify = interpolate({width: min(times) / plain for width, times in passes.items()}, widths)
    steps = [min(times) / plain for times in zip(*proposals, strict=True)] or [0.0]
    return Prices(verify, np.cumsum([0, *steps, *steps[-1:] * max_length][: max_length + 1]).tolist())


def is_disturbed(passes: dict[int, list[float]], plain_again: Sequence[float]) -> bool:
    """On a quiet machine a pass repeats its time, and a plain one is never much dearer than a wider one."""
    spread = median([max(times[1:]) / min(times[1:]) for times in (*passes.values(), plain_again)])
    plain, fastest = sorted([min(passes[1]), min(plain_again)]), min(map(min, passes.values()))
    return max(spread, plain[1] / plain[0], plain[0] / fastest) > _AGREEMENT


def _warm(target: Context, tokens: list[int], widths: range, clock: Clock) -> list[int]:
    """Run as many widths as there is time for, since a first pass may read a disk or compile a shader."""
    deadline, warm = clock() + WARM_UP_SECONDS, list[int]()
    for width in sorted(widths, key=lambda width: (width.bit_count() > 1, width)):
        if len(warm) < _FEWEST_WIDTHS or clock() < deadline:
            warm.append(width)
            target.forward([Entry(0, 0, tokens[:width], n_outputs=width)])
            target.truncate(0, 0)
    return warm


def _passes(target: Context, tokens: list[int], width: int, clock: Clock) -> Iterator[float]:
    """A GPU leaves the first few out: one that clears the state, and those before a graph is replayed."""
    n_untimed = 1 + ON_A_GPU.n_slow if target.traits.records_graphs else 0
    for index in range(n_untimed + _N_TIMED):
        started, position = clock(), index * width
        target.forward([Entry(0, position, tokens[position : position + width], n_outputs=width)])
        if index >= n_untimed:
            yield clock() - started
    target.truncate(0, 0)


def _proposals(target: Context, drafter: Drafter, tokens: list[int], clock: Clock) -> Iterator[list[float]]:
    """For each of a few proposals, the times of its steps."""
    for length in range(1, 1 + _N_PROPOSALS * bool(drafter.max_length)):
        (output,) = target.forward([Entry(0, length - 1, tokens[length - 1 : length], n_outputs=1)])
        drafter.observe(0, tokens[: length + 1], length, output, 1)
        block, times = Block(0, tokens[: length + 1]), []
        with closing(drafter.propose([block])) as proposal:
            for token in tokens[: min(_PROPOSED_LENGTH, drafter.max_length)]:
                started = clock()
                next(proposal)
                times.append(clock() - started)
                block.drafted.append(token)
        yield times
    target.truncate(0, 0)
    drafter.rewind(0, 0)

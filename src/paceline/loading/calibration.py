"""A first measure of what rounds cost, with one slot. Other loads are learnt as they come."""

import time
from collections.abc import Iterator

import numpy as np

from paceline.drafting.drafter import Chain, Drafter
from paceline.native.context import Context
from paceline.native.passes import Entry
from paceline.planning.costs import CostTable, Curve, Load, interpolate

WARM_UP_SECONDS = 0.7  # for one pass of as many widths as fit; each is then timed three times
_N_STEPS = 5


def warm_up(target: Context) -> float:
    """Returns the seconds of a first pass, which may include reading the weights."""
    started = time.perf_counter()
    target.forward([Entry(0, 0, [0], n_outputs=1)])
    target.truncate(0, 0)
    return time.perf_counter() - started


def calibrate(target: Context, drafter: Drafter) -> CostTable:
    """It leaves the first slot empty."""
    deadline, widths = time.perf_counter() + WARM_UP_SECONDS, np.arange(1, target.shape.max_draft_length + 2)
    # Varied tokens, since experts cost by how many are chosen.
    tokens = np.random.default_rng(0).integers(target.model.vocabulary.size, size=256).tolist()
    step_ms = min(_steps_ms(target, drafter, tokens), default=1.0)
    # Untimed, since the first pass of a width may read the model from disk, or compile a shader.
    warm: list[int] = []
    for width in sorted(widths.tolist(), key=lambda width: (width.bit_count() > 1, width)):
        if len(warm) < 2 or time.perf_counter() < deadline:
            warm.append(width)
            target.forward([Entry(0, 0, tokens[:width], n_outputs=width)])
            target.truncate(0, 0)
    ms_by_width = {width: min(_passes_ms(target, tokens, width)) for width in warm}
    return CostTable({Load(1, 1, 0): Curve(interpolate(ms_by_width, widths.astype(float)), step_ms)})


def _passes_ms(target: Context, tokens: list[int], width: int) -> Iterator[float]:
    for position in range(3):  # CUDA runs a new graph, then captures it, then replays it
        started = time.perf_counter()
        target.forward([Entry(0, position, tokens[position : position + width], n_outputs=width)])
        yield 1000 * (time.perf_counter() - started)
        target.truncate(0, position + 1)
    target.truncate(0, 0)


def _steps_ms(target: Context, drafter: Drafter, tokens: list[int]) -> Iterator[float]:
    for length in range(1, 1 + _N_STEPS * bool(drafter.max_steps)):
        (output,) = target.forward([Entry(0, length - 1, tokens[length - 1 : length], n_outputs=1)])
        drafter.observe(0, tokens[: length + 1], length, output, 1)
        chain, started = Chain(0, tokens[: length + 1]), time.perf_counter()
        drafter.step([chain])
        yield 1000 * (time.perf_counter() - started)
        drafter.discard(chain)
    target.truncate(0, 0)
    drafter.rewind(0, 0)

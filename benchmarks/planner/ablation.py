"""Takes each of the planner's mechanisms out in turn, and replays the recordings without it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest.mock import patch

from benchmarks.planner.replay import LOADS, N_WRONG_TABLES, ratios, recovery

HEADING = ("Without", "Over no drafts", "Over the best fixed length", "From wrong prices, over right ones")

# What is replaced in `paceline.worker.planning` to take a mechanism out.
ABLATIONS: Mapping[str, Mapping[str, object]] = {
    "Nothing": {},
    "Trials": {"planner.Planner._consider_trial": lambda *_: None},
    "The trials' budget": {"trials.TRIAL_SHARE": math.inf},
    "Rests": {"planner.PLANNING_SHARE": math.inf},
    "The 3% that drafts must gain": {"planner._MARGIN": 1},
    "The price of changing length": {"planner.Planner._with_switches": lambda _, prices: prices},
}


def ablate(paths: Sequence[Path]) -> Iterator[Sequence[str]]:
    """Yields a row for each ablation. A cell has the worst ratio over the recordings, loads and tables."""
    for name, replacements in ABLATIONS.items():
        with ExitStack() as patches:
            for attribute, value in replacements.items():
                patches.enter_context(patch(f"paceline.worker.planning.{attribute}", value))
            over_plain, over_fixed = zip(*(ratios(*case) for case in product(paths, LOADS)), strict=True)
            recovered = [recovery(*case)[1] for case in product(paths, (1, 4), range(N_WRONG_TABLES))]
        yield name, *(f"{min(column):.3f}" for column in (over_plain, over_fixed, recovered))

"""The choice between a head and a block drafter, on invented text in which each is by turns the better.

Whether a guess is right is drawn apart for each drafter, and its confidence tells nothing. Real drafters find
the same places hard, which makes them easier to compare.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from statistics import harmonic_mean
from typing import Any, NamedTuple, cast

import numpy as np

from benchmarks.planner.simulation import GivenConfidence
from paceline.native.passes import Candidates
from paceline.worker.drafting.builder import DraftRequest, DraftState
from paceline.worker.drafting.drafter import Block, Drafter, Steps
from paceline.worker.drafting.pair import Pair
from paceline.worker.drafting.speculator import Speculator
from paceline.worker.engine.verification import accept
from paceline.worker.planning.acceptance import Acceptance
from paceline.worker.planning.costs import ONE_SLOT, CostTable, RoundLoad
from paceline.worker.planning.limits import DraftLimits
from paceline.worker.planning.objective import Prices
from paceline.worker.planning.planner import Planner

TEXTS = ("code", "prose")
HEADING = ("Tokens in a stretch", "Code", "Prose", "The whole run")
_MAX_LENGTH, _ROW_MS = 15, 0.05  # A plain round takes 1 ms.


class Profile(NamedTuple):
    mode: str
    chances: tuple[float, ...]  # of each guess, for each of `TEXTS`
    first_step_ms: float
    later_step_ms: float


HEAD, BLOCK = Profile("single", (0.75, 0.7), 0.08, 0.08), Profile("dflash", (0.85, 0.5), 0.15, 0)


class _Clock:
    ms = 0.0

    def __call__(self) -> float:
        return self.ms / 1000


class _Guesser(Drafter):
    """The token at each position is that position."""

    max_length = _MAX_LENGTH

    def __init__(self, profile: Profile, stretch: int, n_tokens: int, clock: _Clock, seed: int) -> None:
        self.mode, self._profile, self._clock = profile.mode, profile, clock
        chances = np.array(profile.chances)[np.arange(n_tokens) // stretch % len(TEXTS)]
        draws = np.random.default_rng([seed, *profile.mode.encode()]).random((n_tokens, _MAX_LENGTH))
        self._is_right = draws < chances[:, None]

    def propose(self, blocks: Sequence[Block]) -> Steps:
        for step in count():
            self._clock.ms += self._profile.later_step_ms if step else self._profile.first_step_ms
            yield {
                block.slot: Candidates(
                    [(len(block.tokens) + step) * self._is_right[block.start, step]], [0.7]
                )
                for block in blocks
            }


def rates(profiles: Sequence[Profile], stretch: int, n_stretches: int, seed: int = 0) -> list[float]:
    """Returns the tokens a millisecond on each of `TEXTS`, which alternate every `stretch` tokens."""
    clock, n_tokens = _Clock(), stretch * n_stretches
    drafters = [_Guesser(profile, stretch, n_tokens, clock, seed) for profile in profiles]
    lengths = range(_MAX_LENGTH + 1)
    propose = [
        profiles[0].first_step_ms * (n > 0) + profiles[0].later_step_ms * max(0, n - 1) for n in lengths
    ]
    planner = Planner(
        CostTable({ONE_SLOT: Prices([1 + _ROW_MS * n for n in lengths], propose)}), Acceptance()
    )
    speculator = Speculator(Pair(*drafters) if drafters[1:] else drafters[0], planner, clock, copies=False)
    tokens, state, totals = [0], DraftState(cast(Any, GivenConfidence())), np.zeros((len(TEXTS), 2))
    while len(tokens) < n_tokens:
        started, text = clock.ms, len(tokens) // stretch % len(TEXTS)
        request = DraftRequest(0, tokens, state, DraftLimits(_MAX_LENGTH, 0, 0.0))
        drafts = speculator.draft([request], RoundLoad.at(1, 1, 0), beside_prefill=False)
        verify_ms = 1 + _ROW_MS * drafts.length
        clock.ms += verify_ms
        picks = accept(drafts.by_slot[0].tokens if drafts.by_slot else (), count(len(tokens)))
        tokens += picks
        speculator.learn(drafts, {0: picks}, verify_ms)
        totals[text] += len(picks), clock.ms - started
    return list(totals[:, 0] / totals[:, 1])


def shares_of_the_better(stretch: int, n_stretches: int, seed: int = 0) -> list[float]:
    """The pair's rate over that of the better drafter alone: on each of `TEXTS`, and then on all of them."""
    by_text = (rates(one, stretch, n_stretches, seed) for one in ([HEAD, BLOCK], [HEAD], [BLOCK]))
    pair, *alone = ([*each, harmonic_mean(each)] for each in by_text)
    return list(np.array(pair) / np.max(alone, axis=0))


def rows() -> Iterator[list[str]]:
    for stretch in (500, 2000, 8000):
        yield [str(stretch), *(f"{share:.3f}" for share in shares_of_the_better(stretch, 160_000 // stretch))]

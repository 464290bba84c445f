"""Building one slot's draft: tokens from the drafter's steps, then any that are forced or copied."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from paceline.core.errors import ComputeError
from paceline.core.events import Origin
from paceline.native.passes import Candidates
from paceline.worker.drafting.copies import Copier, Copy
from paceline.worker.drafting.drafter import Block, Drafter
from paceline.worker.planning.acceptance import Acceptance, Tally
from paceline.worker.planning.limits import DraftLimits
from paceline.worker.planning.objective import Forecast
from paceline.worker.sampling.sampler import Sampler


@dataclass(frozen=True)
class DraftState:
    """What a request's drafts keep from round to round, for as long as its tokens only grow."""

    sampler: Sampler
    copier: Copier = field(default_factory=Copier)


class DraftRequest(NamedTuple):
    slot: int
    tokens: Sequence[int]  # they are read only until the draft is made
    state: DraftState
    limits: DraftLimits


class DraftBuilder:
    def __init__(self, request: DraftRequest, acceptance: Acceptance, drafter: Drafter, copies: bool) -> None:
        self.slot, tokens, self._state, self.limits = request
        self._acceptance, self._copies, self._origin = acceptance, copies, drafter.origin
        self._hoped = acceptance.of_steps(min(drafter.max_length, self.limits.max_length))
        self.block = Block(self.slot, tokens, is_open=bool(self._hoped))
        self._chances: list[float] = []  # of the block's tokens
        self._origins: list[Origin] = []
        self._predicted: list[bool] = []
        # For each step: the drafter's token, its confidence, and the tokens in the running, chosen one first.
        self.guesses: list[tuple[int, float, Sequence[tuple[int, Tally]]]] = []
        self._set_copy(self._find_copy())

    def begin_steps(self, n_planned: int, drafter: Drafter) -> None:
        block = self.block
        block.is_open = block.is_open and drafter.catch_up(block.slot, block.tokens)
        block.n_planned = min(n_planned, len(self._hoped))
        block.foresight = self._state.sampler.foresight(block.tokens)

    def forecast(self) -> Forecast:
        hoped = self._hoped[len(self._chances) :] if self.block.is_open else ()
        return Forecast(self._chances, self._copy_chances, hoped, self.limits.min_length)

    def tokens(self, length: int) -> tuple[list[int], list[Origin]]:
        """Returns as many tokens as there are, up to `length`, with where each came from."""
        tokens = [*self.block.drafted, *self._copy.tokens[: len(self._copy_chances)]][:length]
        if len(tokens) < self.limits.min_length:
            return [], []
        rest = Origin.FORCED if self._copy.is_forced else Origin.COPY
        return tokens, (self._origins + [rest] * len(tokens))[: len(tokens)]

    def predicted(self, length: int) -> list[bool]:
        """Returns whether the request's prediction gave each token, with or without the drafter."""
        return (self._predicted + [self._copy.is_predicted] * length)[:length]

    def extend(self, candidates: Candidates) -> None:
        """Add the drafter's token or the copy's, whichever has done better in such a case."""
        block, (match, copied, is_forced, is_predicted) = self.block, self._copy
        try:
            guess, confidence = self._state.sampler.guess(*candidates, block.tokens, block.drafted)
        except ComputeError:  # The request's grammar is at fault, so its own pick will fail and no other's.
            guess, confidence = 0, 0.0
        rivals = () if is_forced else self._rivals(guess, confidence)
        self.guesses.append((guess, confidence, rivals))
        if confidence < self.limits.min_confidence:
            block.is_open = False
            return
        token = rivals[0][0] if rivals else copied[0]
        block.drafted.append(token)
        block.is_open = len(block.drafted) < len(self._hoped)
        self._chances.append(rivals[0][1].chance if rivals else 1)
        is_copied = token != guess or (self._origin is Origin.PHRASE and token in copied[:1])
        self._origins.append(Origin.FORCED if is_forced else Origin.COPY if is_copied else self._origin)
        self._predicted.append(is_predicted and token == copied[0])
        goes_on = len(copied) > 1 and token == copied[0]
        self._set_copy(Copy(match + 1, copied[1:], is_forced, is_predicted) if goes_on else self._find_copy())

    def score(self, picks: Sequence[int]) -> list[tuple[float, bool]]:
        """Learn from the target's picks, which judge one token more than was verified.

        Returns the drafter's confidence in each guess that was judged, and whether it was right.
        """
        drafted, judged, hits = self.block.drafted, [], []
        for at, (pick, (guess, confidence, rivals)) in enumerate(zip(picks, self.guesses, strict=False)):
            if rivals:
                judged.append((confidence, pick == guess))
                for token, tally in rivals:
                    tally.add(pick == token)
                hits.append(at < len(drafted) and pick == drafted[at])  # p-min may have cut it
        if hits:
            self._acceptance.record_steps(hits)
        match, copied, is_forced, _ = self._copy
        if copied and not is_forced:
            tallies = self._acceptance.of_copies(match, len(copied))
            for pick, token, tally in zip(picks[len(drafted) :], copied, tallies, strict=False):
                tally.add(pick == token)
        # Phrases miss on any unusual text, which is no fault.
        return judged if self._state.sampler.keeps_to_likely_tokens and self._origin is Origin.HEAD else []

    def _rivals(self, guess: int, confidence: float) -> Sequence[tuple[int, Tally]]:
        match, copied, *_ = self._copy
        if not copied:
            return [(guess, self._acceptance.of_guess(confidence))]
        agreed, guessed, rival = self._acceptance.of_guess_and_copy(confidence, match)
        if copied[0] == guess:
            return [(guess, agreed)]
        rivals = [(guess, guessed), (copied[0], rival)]
        return rivals if guessed.chance >= rival.chance else rivals[::-1]

    def _find_copy(self) -> Copy:
        history, drafted = self.block.tokens, self.block.drafted
        if not (room := self.limits.max_length - len(drafted)):
            return Copy()
        try:
            if forced := self._state.sampler.forced(history, drafted):
                return Copy(0, forced[:room], is_forced=True)
        except ComputeError:
            return Copy()
        return self._state.copier.find(history, drafted, room) if self._copies else Copy()

    def _set_copy(self, copy: Copy) -> None:
        self._copy, self._copy_chances = copy, [1.0] * len(copy.tokens)
        if copy.tokens and not copy.is_forced:
            chances = [tally.chance for tally in self._acceptance.of_copies(copy.match, len(copy.tokens))]
            self._copy_chances = list(takewhile(float(self.limits.min_confidence).__le__, chances))

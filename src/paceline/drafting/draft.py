"""One slot's draft in one round: tokens from the drafter's steps, then any that are forced or copied."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from paceline.core.errors import ComputeError
from paceline.core.events import Origin
from paceline.drafting.copies import Copier, Copy
from paceline.drafting.drafter import Candidates, Chain
from paceline.planning.acceptance import Acceptance, Tally, new_form
from paceline.planning.choice import Prospect
from paceline.planning.limits import Limits
from paceline.sampling.sampler import Sampler


@dataclass(frozen=True)
class Source:
    """What a request gives its drafts, for as long as it lives. `tokens` is its own growing list."""

    tokens: Sequence[int]
    sampler: Sampler
    copier: Copier = field(default_factory=Copier)
    form: Tally = field(default_factory=new_form)


class Order(NamedTuple):
    slot: int
    source: Source
    limits: Limits


class Step(NamedTuple):
    guess: int  # the drafter's own, which a copy may have overruled
    confidence: float
    claims: Sequence[tuple[int, Tally]]  # the tokens in the running, the chosen one first; none if forced


class Draft:
    def __init__(self, order: Order, acceptance: Acceptance, max_steps: int, *, copies: bool) -> None:
        self.slot, self._source, self._limits = order
        self._acceptance, self._copies = acceptance, copies
        self.chain = Chain(self.slot, self._source.tokens)
        self._start = len(self._source.tokens)
        self._steps: list[Step] = []
        self._chances: list[float] = []  # of the drawn tokens
        self._origins: list[Origin] = []
        self._max_steps = min(max_steps, self._limits.longest)
        self._copy = self._find_copy()

    @property
    def can_step(self) -> bool:
        return len(self._steps) < self._max_steps

    @property
    def n_drawn(self) -> int:
        return len(self.chain.guesses)

    @property
    def n_came(self) -> int:
        """The tokens that the round has given."""
        return len(self._source.tokens) - self._start

    def prospect(self) -> Prospect:
        drawn = self._chances
        hoped = self._acceptance.hoped(self._source.form, len(drawn), self._max_steps - len(drawn))
        return Prospect(drawn, self._copy_chances(), hoped, self._limits.shortest)

    def tokens(self, length: int | None = None) -> list[int]:
        """As many as there are, up to `length`."""
        tokens = [*self.chain.guesses, *self._copy.tokens[: len(self._copy_chances())]][:length]
        return tokens if len(tokens) >= self._limits.shortest else []

    def origins(self, length: int) -> list[Origin]:
        """Of the first `length` tokens."""
        rest = Origin.FORCED if self._copy.is_forced else Origin.COPY
        return (self._origins + [rest] * length)[:length]

    def stop_stepping(self) -> None:
        self._max_steps = self.n_drawn

    def extend(self, candidates: Candidates) -> None:
        """By the drafter's token or the copy's, whichever has done better in such a case."""
        try:
            guess, confidence = self._source.sampler.guess(*candidates, self.chain.tokens, self.chain.guesses)
        except ComputeError:  # of this request's grammar: its own pick will fail, and no other's
            guess, confidence = 0, 0.0
        self._steps.append(step := Step(guess, confidence, self._claims(guess, confidence)))
        if confidence < self._limits.min_confidence:
            self.stop_stepping()
            return
        if step.claims:
            token, tally = step.claims[0]
            self._draw(token, tally.chance, Origin.HEAD if token == guess else Origin.COPY)
        else:
            self._draw(self._copy.tokens[0], 1, Origin.FORCED)

    def score(self) -> list[tuple[float, bool]]:
        """Learn from the tokens that the round gave, which may judge one more than was verified.

        Returns the drafter's confidence in each guess that was judged, and whether it was right.
        """
        came, verdicts = self._source.tokens[self._start :], []
        hits: list[bool] = []
        for at, (token, step) in enumerate(zip(came, self._steps, strict=False)):
            if not step.claims:
                continue
            verdicts.append((step.confidence, token == step.guess))
            for claim, tally in step.claims:
                tally.add(token == claim)
            hits.append(at < self.n_drawn and token == step.claims[0][0])  # p-min may have cut it
            if not hits[-1]:
                break
        self._acceptance.record_steps(self._source.form, hits)
        if came[: self.n_drawn] == self.chain.guesses and not self._copy.is_forced:
            tallies = self._acceptance.of_copies(self._copy.match, len(self._copy.tokens))
            for token, copied, tally in zip(came[self.n_drawn :], self._copy.tokens, tallies, strict=False):
                tally.add(token == copied)
                if token != copied:
                    break
        return verdicts if self._source.sampler.keeps_to_likely_tokens else []

    def _draw(self, token: int, chance: float, origin: Origin) -> None:
        self.chain.guesses.append(token)
        self._chances.append(chance)
        self._origins.append(origin)
        match, copied, is_forced = self._copy
        goes_on = len(copied) > 1 and token == copied[0]
        self._copy = Copy(match + 1, copied[1:], is_forced) if goes_on else self._find_copy()

    def _claims(self, guess: int, confidence: float) -> list[tuple[int, Tally]]:
        match, copied, is_forced = self._copy
        if is_forced:
            return []
        if not copied:
            return [(guess, self._acceptance.of_guess(confidence))]
        if copied[0] == guess:
            return [(guess, self._acceptance.of_agreement(confidence, match))]
        rivals = zip((guess, copied[0]), self._acceptance.of_rivals(confidence, match), strict=True)
        return sorted(rivals, key=lambda claim: -claim[1].chance)

    def _find_copy(self) -> Copy:
        history, guesses = self.chain.tokens, self.chain.guesses
        if not (room := self._limits.longest - len(guesses)):
            return Copy()
        try:
            if forced := self._source.sampler.forced(history, guesses):
                return Copy(0, forced[:room], is_forced=True)
        except ComputeError:
            return Copy()
        return self._source.copier.find(history, guesses, room) if self._copies else Copy()

    def _copy_chances(self) -> list[float]:
        if not self._copy.tokens or self._copy.is_forced:
            return [1.0] * len(self._copy.tokens)
        chances = [t.chance for t in self._acceptance.of_copies(self._copy.match, len(self._copy.tokens))]
        if floor := self._limits.min_confidence:
            return list(takewhile(lambda chance: chance >= floor, chances))
        return chances

"""A model that guesses the target's next tokens, one step at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from paceline.native.context import Output
from paceline.native.passes import NO_ROWS, Floats, Ids, Row
from paceline.native.top import top

N_CANDIDATES = 20


@dataclass
class Chain:
    """One slot's steps in a round. The target has seen all of `tokens` but the last."""

    slot: int
    tokens: Sequence[int]
    guesses: list[int] = field(default_factory=list)  # one for each step
    hidden: list[Row] = field(default_factory=list)  # a head's own row from each step

    @property
    def start(self) -> int:
        """The position of the last real token."""
        return len(self.tokens) - 1


class Candidates(NamedTuple):
    """A drafter's best tokens for one place, best first."""

    tokens: Ids
    logits: Floats

    @classmethod
    def of(cls, output: Output) -> "Candidates":
        logits = output.logits[0]
        if output.tokens is not None:
            return cls(output.tokens, logits)
        return cls(best := top(logits, N_CANDIDATES), logits[best])


class DrafterState(NamedTuple):
    """One slot's, in the host's memory."""

    position: int = 0  # where its cache ends
    cache: bytearray = bytearray()
    rows: Floats = NO_ROWS  # the target's, that it has yet to read


class Drafter(Protocol):
    """Follows each slot's cache. A wrong guess costs time and never changes the text."""

    max_steps: int

    @property
    def mode(self) -> str | None:
        """Its kind, for the user to see."""

    def step(self, chains: Sequence[Chain]) -> Mapping[int, Candidates]:
        """By slot. The chains have equally many guesses, and the caller adds the next."""

    def discard(self, chain: Chain) -> None:
        """Drop what a finished chain left behind on the strength of its guesses."""

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        """The target's cache has grown to `length` of `tokens`, by the first `count` rows of `output`.

        This is cheap: the work that it calls for may be put off until `catch_up`.
        """

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        """Do what was put off, or as much as one round should. Returns whether it can now take a step."""

    def reusable(self, slot: int, n_common: int) -> int:
        """The longest length to `rewind` to, for new text that shares `n_common` tokens with the old."""

    def rewind(self, slot: int, length: int) -> None:
        """The target's cache was cut to `length` tokens: 0, or no more than `reusable` allowed."""

    def save(self, slot: int) -> DrafterState: ...

    def restore(self, slot: int, state: DrafterState) -> None:
        """Into an empty slot, whose target is as it was at `save`."""


class NoDrafter:
    """For a model that has only copies to draft with, or nothing."""

    mode = None
    max_steps = 0

    def step(self, chains: Sequence[Chain]) -> Mapping[int, Candidates]:
        return {}

    def discard(self, chain: Chain) -> None:
        pass

    def observe(self, slot: int, tokens: Sequence[int], length: int, output: Output, count: int) -> None:
        pass

    def catch_up(self, slot: int, tokens: Sequence[int]) -> bool:
        return True

    def reusable(self, slot: int, n_common: int) -> int:
        return n_common

    def rewind(self, slot: int, length: int) -> None:
        pass

    def save(self, slot: int) -> DrafterState:
        return DrafterState()

    def restore(self, slot: int, state: DrafterState) -> None:
        pass

"""What the flags and a request allow of a draft."""

from dataclasses import dataclass
from typing import NamedTuple

from paceline.core.requests import Speculation
from paceline.core.settings import Drafting


class Limits(NamedTuple):
    longest: int
    shortest: int
    min_confidence: float


@dataclass(frozen=True)
class Rules:
    drafting: Drafting
    longest: int  # `drafting.max_length`, or what was chosen in its place

    @property
    def capacity(self) -> int:
        """The longest draft at any depth."""
        return max(self.longest, self.drafting.tail_max_length or 0)

    def too_deep(self, depth: int) -> bool:
        return 0 < self.drafting.max_depth < depth

    def limits(self, wish: Speculation, depth: int, room: int) -> Limits:
        """A request may lower the cap, and replace the other two."""
        drafting, longest = self.drafting, self.longest
        if drafting.tail_max_length is not None and depth >= drafting.tail_depth:
            longest = drafting.tail_max_length
        longest = (
            0 if self.too_deep(depth) else min(longest, room, longest if wish.n_max is None else wish.n_max)
        )
        shortest = drafting.min_length if wish.n_min is None else wish.n_min
        min_confidence = drafting.min_confidence if wish.p_min is None else wish.p_min
        if drafting.fixed:
            return Limits(longest, 0, 0.0)
        return Limits(longest if longest >= shortest else 0, shortest, min_confidence)

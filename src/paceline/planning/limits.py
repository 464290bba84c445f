"""What the flags and a request allow of a draft."""

from dataclasses import dataclass
from typing import NamedTuple

from paceline.core.requests import Speculation
from paceline.core.settings import Settings


class Limits(NamedTuple):
    longest: int
    shortest: int
    min_confidence: float


@dataclass(frozen=True)
class Rules:
    settings: Settings
    longest: int  # `settings.draft_max`, or what was chosen in its place

    @property
    def capacity(self) -> int:
        """The longest draft at any depth."""
        return max(self.longest, self.settings.tail_max or 0)

    def too_deep(self, depth: int) -> bool:
        return 0 < self.settings.draft_max_depth < depth

    def limits(self, wish: Speculation, depth: int, room: int) -> Limits:
        """A request may lower the cap, and replace the other two."""
        settings, longest = self.settings, self.longest
        if settings.tail_max is not None and depth >= settings.tail_depth:
            longest = settings.tail_max
        longest = (
            0 if self.too_deep(depth) else min(longest, room, longest if wish.n_max is None else wish.n_max)
        )
        shortest = settings.draft_min if wish.n_min is None else wish.n_min
        min_confidence = settings.draft_min_confidence if wish.p_min is None else wish.p_min
        if settings.draft_fixed:
            return Limits(longest, 0, 0.0)
        return Limits(longest if longest >= shortest else 0, shortest, min_confidence)

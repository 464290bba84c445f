"""What the flags and a request allow of a draft."""

from dataclasses import dataclass
from typing import NamedTuple

from paceline.core.requests import Speculation
from paceline.core.settings import Drafting


class DraftLimits(NamedTuple):
    max_length: int
    min_length: int
    min_confidence: float


@dataclass(frozen=True)
class DraftPolicy:
    drafting: Drafting
    usual_max_length: int  # before the tail's depth

    def is_too_deep(self, depth: int) -> bool:
        return 0 < self.drafting.max_depth < depth

    def limits(self, asked: Speculation, depth: int, room: int) -> DraftLimits:
        """`room` is within the layout's cap. A request may lower that, and replace the other two limits."""
        drafting, max_length = self.drafting, self.usual_max_length
        if drafting.tail_max_length is not None and depth >= drafting.tail_depth:
            max_length = drafting.tail_max_length
        max_length = min(max_length, room, max_length if asked.n_max is None else asked.n_max)
        if self.is_too_deep(depth):
            max_length = 0
        if drafting.fixed:
            return DraftLimits(max_length, 0, 0.0)
        min_length = drafting.min_length if asked.n_min is None else asked.n_min
        min_confidence = drafting.min_confidence if asked.p_min is None else asked.p_min
        return DraftLimits(max_length if max_length >= min_length else 0, min_length, min_confidence)

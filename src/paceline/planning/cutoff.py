"""Where a draft ends, by the drafter's confidence in each of its tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

# A token counts only if all before it are accepted, so its worth is the product of the confidences
# up to it. Drafting one more costs a pass of the head; verifying one costs only a row.
WORTH_EXTENDING = 0.5
WORTH_VERIFYING = 0.1


@dataclass(frozen=True)
class Cutoff:
    """Both methods take the confidences so far of drafts that must all have the same length."""

    fixed: bool = False  # draft to the limit, whatever the confidence
    min_length: int = 0  # a shorter draft is dropped
    min_confidence: float = 0.0  # a token below this ends the draft before it

    def extends(self, drafts: Sequence[Sequence[float]]) -> bool:
        length = len(drafts[0])
        if self.fixed:
            return True
        if self._confident_length(drafts) < length:
            return False
        return length < self.min_length or _worth(drafts, length) >= WORTH_EXTENDING

    def length(self, drafts: Sequence[Sequence[float]]) -> int:
        """How many of the drafted tokens to verify."""
        if self.fixed:
            return len(drafts[0])
        length = self._confident_length(drafts)
        while length > self.min_length and _worth(drafts, length) < WORTH_VERIFYING:
            length -= 1
        return length if length >= self.min_length else 0

    def _confident_length(self, drafts: Sequence[Sequence[float]]) -> int:
        means = (sum(step) / len(step) for step in zip(*drafts, strict=True))
        return sum(1 for _ in takewhile(lambda mean: mean >= self.min_confidence, means))


def _worth(drafts: Sequence[Sequence[float]], length: int) -> float:
    return sum(math.prod(draft[:length]) for draft in drafts) / len(drafts)

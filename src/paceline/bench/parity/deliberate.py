"""Where Paceline differs on purpose. Any other difference fails the comparison."""

import re
from typing import NamedTuple


class Deliberate(NamedTuple):
    case: str  # a pattern to find in its name
    difference: str  # a pattern for the whole of it
    reason: str

    def covers(self, case: str, difference: str) -> bool:
        return bool(re.search(self.case, case) and re.fullmatch(self.difference, difference))


DELIBERATE: tuple[Deliberate, ...] = ()

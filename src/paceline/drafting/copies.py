"""Finding where a request's own text last ran as it runs now."""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

from paceline.planning.acceptance import LONGEST_MATCH

SHORTEST_MATCH = 2


class Copy(NamedTuple):
    match: int = 0  # how many tokens before it are the same here as at its source
    tokens: Sequence[int] = ()
    is_forced: bool = False  # if so, the request's grammar or budget allows no other tokens


class Copier:
    """It serves one request, whose tokens only grow. They are kept as characters, since `rfind` is fast."""

    def __init__(self) -> None:
        self._text = ""

    def find(self, tokens: Sequence[int], drafted: Sequence[int], count: int) -> Copy:
        """Find what followed the longest match for the end of `tokens + drafted`; of equals, the latest."""
        if len(self._text) < len(tokens):
            self._text += "".join(map(chr, tokens[len(self._text) :]))
        text = self._text
        ending = (text[-LONGEST_MATCH:] + "".join(map(chr, drafted)))[-LONGEST_MATCH:]
        match, source = SHORTEST_MATCH - 1, len(text)
        while match < len(ending) and (at := text.rfind(ending[-match - 1 :], 0, source - 1)) >= 0:
            match, source = match + 1, at + match + 1
            while match < min(len(ending), source) and text[source - match - 1] == ending[-match - 1]:
                match += 1
        if match < SHORTEST_MATCH:
            return Copy()
        # A copy that runs into its own beginning is a loop.
        return Copy(match, list(islice(cycle([*tokens[source : source + count], *drafted]), count)))

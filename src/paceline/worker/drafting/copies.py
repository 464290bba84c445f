"""Finding where a request's own text last ran as it runs now."""

from array import array
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

from paceline.worker.planning.acceptance import LONGEST_MATCH

SHORTEST_MATCH = 2

Text = TypeVar("Text", str, bytes | bytearray)


class Copy(NamedTuple):
    match: int = 0  # how many tokens before it are the same here as at its source
    tokens: Sequence[int] = ()
    is_forced: bool = False  # if so, the request's grammar or budget allows no other tokens
    is_predicted: bool = False  # if so, its source is the request's prediction


class Copier:
    """It serves one request, whose tokens only grow. They are kept as characters, since `rfind` is fast."""

    def __init__(self) -> None:
        self._text = ""

    def read(self, tokens: Sequence[int]) -> None:
        """Take in the tokens that are new. `find` does so too."""
        self._text += array("I", tokens[len(self._text) :]).tobytes().decode("utf-32-le", "surrogatepass")

    def find(self, tokens: Sequence[int], drafted: Sequence[int], count: int) -> Copy:
        """Find what followed the longest match for the end of `tokens + drafted`; of equals, the latest."""
        self.read(tokens)
        ending = (self._text[-LONGEST_MATCH:] + "".join(map(chr, drafted)))[-LONGEST_MATCH:]
        match, source = longest_match(self._text, ending, SHORTEST_MATCH)
        if not match:
            return Copy()
        # A copy that runs into its own beginning is a loop.
        return Copy(match, list(islice(cycle([*tokens[source : source + count], *drafted]), count)))


def longest_match(text: Text, ending: Text, shortest: int) -> tuple[int, int]:
    """Returns the length of the longest end of `ending` that `text` goes on after, and where it goes on.

    Of equals it takes the latest, and it reads `text` at most once. A match under `shortest` has length 0.
    """
    match, source = shortest - 1, len(text)
    while match < len(ending) and (at := text.rfind(ending[-match - 1 :], 0, source - 1)) >= 0:
        match, source = match + 1, at + match + 1
        while match < min(len(ending), source) and text[source - match - 1] == ending[-match - 1]:
            match += 1
    return (match, source) if match >= shortest else (0, 0)

"""Converting between places in a prompt's text, in characters, and lengths in tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from paceline.native.vocabulary import Run, Vocabulary


class _Mark(NamedTuple):
    """A run, and where it starts."""

    length: int
    place: int
    run: Run


class Ruler:
    """Tokens are measured only within one run, since a tokenizer may add or drop characters."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.n_characters, self._vocabulary = 0, vocabulary
        self._marks: list[_Mark] = []

    def add(self, run: Run, length: int) -> None:
        """The run follows so many tokens. Media and added special tokens have no characters."""
        if run.size:
            self._marks.append(_Mark(length, self.n_characters, run))
            self.n_characters += run.size

    def lengths_before(self, places: Sequence[int]) -> list[int]:
        """Returns how many tokens end before each place. One that ends at it may yet grow.

        Where a tokenizer adds or drops characters, the count errs low, which costs only those tokens.
        """
        if not self._marks:
            return [0] * len(places)
        lengths, measured = [], None
        for place in places:
            mark = self._marks[max(bisect_left(self._marks, place, key=lambda mark: mark.place) - 1, 0)]
            if mark is not measured:
                measured, ends = mark, self._vocabulary.n_characters(mark.run.tokens).cumsum()
                n_dropped = max(mark.run.size - ends.max(initial=0), 0)
            lengths.append(mark.length + int(ends.searchsorted(place - mark.place - n_dropped)))
        return lengths

    def place_after(self, length: int) -> int:
        if not (n_marks := bisect_right(self._marks, length, key=lambda mark: mark.length)):
            return 0
        start, place, run = self._marks[n_marks - 1]
        return place + min(int(self._vocabulary.n_characters(run.tokens[: length - start]).sum()), run.size)

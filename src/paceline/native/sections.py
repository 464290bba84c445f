"""Cutting a text into sections whose tokens, one after another, are those of the whole.

Every kind of tokenizer in libllama first cuts a text at its special tokens, and then reads each part alone.
So a cut just before such a token changes nothing. The cuts are made before those that end a turn.
"""

import re
from collections.abc import Collection, Iterable, Iterator

_LEAST_CHARACTERS = 256  # It bounds the number of sections, each of which costs a call and a cache's entry.
_NOWHERE = "(?!)"


class Sections:
    def __init__(self, marks: Iterable[str], specials: Collection[str]) -> None:
        """`specials` has the text of each token that is looked for first. `marks` are those to cut before.

        A special token may take the white space beside it, so a mark that has any at an end is not used.
        """
        patterns = [_pattern(mark, specials) for mark in marks if mark and mark == mark.strip()]
        self._cut = re.compile("|".join(patterns) or _NOWHERE)

    def of(self, text: str) -> Iterator[str]:
        start = 0
        while cut := self._cut.search(text, start + _LEAST_CHARACTERS):
            yield text[start : cut.start()]
            start = cut.start()
        yield text[start:]


def _pattern(mark: str, specials: Collection[str]) -> str:
    """Matches the mark unless a special token lies across either end of it, and so might take its place."""
    before = {
        special[:at]
        for special in specials
        for at in range(1, len(special))
        if mark.startswith(special[at : at + len(mark)])
    }
    after = {
        special[len(mark) - at :]
        for at in range(len(mark))
        for special in specials
        if special.startswith(mark[at:]) and special != mark[at:]
    }
    not_before = "".join(f"(?<!{re.escape(text + mark)})" for text in before)
    return re.escape(mark) + not_before + "".join(f"(?!{re.escape(text)})" for text in after)

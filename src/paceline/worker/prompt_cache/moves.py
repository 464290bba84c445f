"""`--cache-reuse`: the runs of a slot's text that a prompt still has after some deletions."""

from collections.abc import Sequence

from paceline.core.tokens import common_length


def movable_runs(old: Sequence[int], new: Sequence[int], n_common: int, shortest: int) -> list[range]:
    """Returns ranges of `old` that follow the common start in `new`.

    They do so with no gap, since libllama runs tokens only at the end of a text.
    """
    if min(len(old), len(new)) - n_common < shortest:
        return []
    text, runs = _searchable(old), list[range]()
    in_old = in_new = n_common
    while in_new + shortest <= len(new):
        in_old = text.find(_searchable(new[in_new : in_new + shortest]), in_old)
        if in_old < 0:
            break
        length = common_length(old[in_old:], new[in_new:])
        runs.append(range(in_old, in_old + length))
        in_old, in_new = in_old + length, in_new + length
    return runs


def _searchable(tokens: Sequence[int]) -> str:
    """A string is searched in linear time, and Unicode has more characters than any vocabulary tokens."""
    return "".join(map(chr, tokens))

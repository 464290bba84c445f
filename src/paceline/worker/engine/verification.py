"""The rule of speculative decoding."""

from collections.abc import Iterable, Sequence


def accept(draft: Sequence[int], picks: Iterable[int]) -> list[int]:
    """The target's picks, up to and including the first that is not the drafted token at its place.

    Each pick was made as if the draft before it were real, which it is for as long as the two agree.
    So these are the tokens that plain decoding gives. No pick after the last of them is asked for.
    """
    accepted = []
    for place, pick in enumerate(picks):
        accepted.append(pick)
        if place == len(draft) or pick != draft[place]:
            break
    return accepted

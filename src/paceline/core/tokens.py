"""Comparing texts, as tokens or as characters."""

from collections.abc import Sequence

_BLOCK = 256


def common_length(a: Sequence[int] | str, b: Sequence[int] | str) -> int:
    """Compares a block at a time, for speed, since each request is compared with every kept text."""
    end, start = min(len(a), len(b)), 0
    while start + _BLOCK <= end and a[start : start + _BLOCK] == b[start : start + _BLOCK]:
        start += _BLOCK
    return next((at for at in range(start, end) if a[at] != b[at]), end)

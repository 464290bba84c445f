"""Markdown tables."""

from collections.abc import Iterable, Iterator, Sequence


def markdown(heading: Sequence[str], lines: Iterable[Sequence[object]]) -> Iterator[str]:
    for cells in (heading, ["---"] * len(heading), *lines):
        yield f"| {' | '.join(str(cell).replace('|', '&#124;') for cell in cells)} |"

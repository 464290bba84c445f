"""Sorting differences into the deliberate and the rest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.parity.deliberate import Deliberate


class Verdict:
    def __init__(self, deliberate: Sequence[Deliberate]) -> None:
        self._deliberate = deliberate
        self._n_explained = Counter(
            dict.fromkeys((row.reason for row in deliberate), 0)
        )  # It counts requests.
        self.n_cases = 0
        self.unexplained: dict[str, list[str]] = {}

    def add(self, case: str, differences: Iterable[str]) -> None:
        self.n_cases += 1
        reasons = set()
        for difference in differences:
            if row := next((row for row in self._deliberate if row.covers(case, difference)), None):
                reasons.add(row.reason)
            else:
                self.unexplained.setdefault(case, []).append(difference)
        self._n_explained.update(reasons)

    def report(self) -> Iterator[str]:
        """Yields lines of Markdown."""
        yield "| Requests | Deliberate difference |"
        yield "| ---: | --- |"
        yield from (f"| {count} | {reason} |" for reason, count in self._n_explained.items())
        for case, differences in self.unexplained.items():
            yield from ("", f"{case}:", *(f"    {difference}" for difference in differences))
        yield ""
        key = " (-: only llama-server has it; +: only Paceline)" if self.unexplained else ""
        yield f"{self.n_cases} requests, {len(self.unexplained)} with any other difference{key}"

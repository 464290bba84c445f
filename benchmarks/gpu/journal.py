"""What a run has measured so far, kept in a file so that a run that was cut off loses one server's turn."""

import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from paceline.core.errors import UsageError
from paceline.core.paths import replacing


class OutOfTimeError(Exception):
    """The deadline has passed, and something is still to be measured."""


class Journal:
    """`conditions` are all that the figures depend on. `deadline` is a time of `time.monotonic`."""

    def __init__(self, folder: Path, conditions: str, deadline: float | None) -> None:
        self._path, self._deadline = folder / "journal.json", deadline
        self._kept: dict[str, Any] = {"conditions": conditions}
        if self._path.exists():
            self._kept = json.loads(self._path.read_bytes())
        elif (folder / "report.md").exists():
            raise UsageError(f"{folder} has a report.md and no journal of it: choose another --out")
        if self._kept["conditions"] != conditions:
            raise UsageError(
                f"{folder} has a run of {self._kept['conditions']}. Give those options, or another --out"
            )

    def once(self, name: str, measure: Callable[[], object]) -> Any:
        """Returns, as JSON's types, what `measure` gives or gave in an earlier run."""
        if name not in self._kept:
            if self._deadline and time.monotonic() > self._deadline:
                raise OutOfTimeError
            print(name, flush=True)
            self._keep(name, measure())
        return self._kept[name]

    def keep_section(self, stage: str, lines: Sequence[str]) -> None:
        self._keep(f"report of {stage}", lines)

    def section(self, stage: str) -> list[str]:
        return list(self._kept.get(f"report of {stage}", ()))

    def _keep(self, name: str, value: object) -> None:
        self._kept[name] = json.loads(json.dumps(value))
        with replacing(self._path) as unfinished:
            unfinished.write_text(json.dumps(self._kept))

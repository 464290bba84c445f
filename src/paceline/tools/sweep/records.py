"""`records.jsonl`: a line that says what the sweep is, and then a line for each trial as it ends."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from filelock import lock_descriptor

from paceline.core.errors import UsageError
from paceline.tools.sweep.agent.replay import Replay
from paceline.tools.sweep.results import RESULTS
from paceline.tools.sweep.trial import Trial

FORMAT = 1
NAME = "records.jsonl"
_START = f'{{"format": {FORMAT}, "sweep": '.encode()

_Entry = TypeVar("_Entry", Trial, Replay)


class Records(Generic[_Entry]):
    """The trials of one sweep. A file is resumed only if its `header["sweep"]` is the same."""

    def __init__(self, file: BinaryIO, path: Path, header: Mapping[str, Any]) -> None:
        self._file: BinaryIO = file
        self.header: dict[str, Any] = {"format": FORMAT, **json.loads(json.dumps(header))}
        self.trials: list[_Entry] = []
        file.seek(0)
        *lines, unfinished = file.read().split(b"\n")
        if lines:
            stored, entries = read(lines, path)
            if stored["sweep"] != self.header["sweep"]:
                mine, theirs = self.header["sweep"], stored["sweep"]
                names = ", ".join(name for name in mine if mine[name] != theirs.get(name))
                raise UsageError(f"{path.parent} holds a sweep with another {names}: choose another --out")
            self.header, self.trials = stored, entries
        elif not _START.startswith(unfinished[: len(_START)]):
            raise UsageError(f"{path} is not a sweep's: choose another --out")
        self._has_header = bool(lines)
        file.truncate(file.tell() - len(unfinished))  # A killed sweep can leave half a line.

    def add(self, trial: _Entry) -> None:
        entries = [asdict(trial)] if self._has_header else [self.header, asdict(trial)]
        self._file.write("".join(json.dumps(entry) + "\n" for entry in entries).encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        self._has_header = True
        self.trials.append(trial)


def read(lines: list[bytes], path: Path) -> tuple[dict[str, Any], list[Any]]:
    """Returns the header and the trials, which for `sweep agent` are replays."""
    try:
        header, *entries = (json.loads(line) for line in lines if line.strip())
        if header["format"] > FORMAT:
            raise UsageError(f"{path} is in format {header['format']}, from a later Paceline")
        header |= {"sweep": dict(header["sweep"])}
        kind = Replay if header["sweep"].get("kind") == "agent" else Trial
        return header, [kind.of(entry) for entry in entries]
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{path} is damaged, or is not a sweep's ({error}): choose another --out") from None


@contextmanager
def recording(folder: Path, header: Mapping[str, Any]) -> Iterator[Records[Any]]:
    path = folder / NAME
    had_folder, had_file = os.path.lexists(folder), os.path.lexists(path)
    if not had_file and (taken := [one.name for one in RESULTS if (folder / one.name).exists()]):
        raise UsageError(f"{folder} has a {taken[0]} and no records of it: choose another --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    with file:
        if not lock_descriptor(file.fileno(), blocking=False):
            raise UsageError(f"another sweep is writing to {folder}")
        try:
            yield Records(file, path, header)
        finally:
            with suppress(OSError):
                if not (had_file or path.stat().st_size):
                    path.unlink()
                if not had_folder:
                    folder.rmdir()

"""What the cache folder holds, and removing it. Only names that Paceline gives are ever removed."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from paceline.cache_folder.derived import DERIVED, models_of
from paceline.core.paths import UNFINISHED, locked

ORPHANS = "orphans"
UNUSED_DAYS = 90
_KEY = "[0-9a-f]{16}"
_BENCHMARK_MODELS = r"(twin-[\w-]+|(dense|hybrid|large|small|moe|headless-360m)-Q8_0)\.gguf"


class Shelf(NamedTuple):
    """The entries of one folder whose names match a pattern."""

    kind: str
    folder: str
    pattern: str
    meaning: str


_SHELVES = (
    Shelf("demo", ".", r"smollm2-360m-mtp-demo-\d+-Q8_0\.gguf", "the demo model"),
    Shelf(DERIVED, DERIVED, _KEY, "measured costs and phrases"),
    Shelf("training", "training", _KEY, "the work of a `paceline train`"),
    Shelf("benchmarks", "models", _BENCHMARK_MODELS, "a model for benchmarks"),
    Shelf("benchmarks", "peer", r"[\d.]+-\w+", "llama.cpp's source and server"),
    *(
        Shelf("unfinished", one, rf"{UNFINISHED}\w+", "a file not yet written")
        for one in (".", "models", "peer")
    ),
    Shelf(ORPHANS, "heads", rf".*-{_KEY}\.gguf", "an earlier release's trimmed head"),
    Shelf(ORPHANS, "costs", rf"{_KEY}\.json", "an earlier release's costs"),
    Shelf(ORPHANS, "phrases", rf"{_KEY}\.npz", "an earlier release's phrases"),
)
KINDS = tuple(dict.fromkeys(shelf.kind for shelf in _SHELVES))


class Entry(NamedTuple):
    path: Path
    kind: str
    meaning: str

    @property
    def size_bytes(self) -> int:
        """Links are not followed, and a file that goes meanwhile counts for nothing."""
        paths, total = [self.path], 0
        for parent, _, names in () if self.path.is_symlink() else os.walk(self.path):
            paths += [Path(parent, name) for name in names]
        for path in paths:
            with suppress(OSError):
                total += 0 if path.is_dir() else path.lstat().st_size
        return total

    def remove(self) -> None:
        """Raises `BlockingIOError` for a folder in which a process is working."""
        if self.path.is_symlink() or not self.path.is_dir():
            return self.path.unlink()
        with locked(self.path) if self.kind in ("training", "unfinished") else nullcontext():
            return shutil.rmtree(self.path)


def entries(root: Path) -> Iterator[Entry]:
    for shelf in _SHELVES:
        for path in sorted((root / shelf.folder).glob("*")):
            if re.fullmatch(shelf.pattern, path.name):
                yield (
                    _of_a_model(path, shelf)
                    if shelf.kind == DERIVED
                    else Entry(path, shelf.kind, shelf.meaning)
                )


def remove_orphans(root: Path) -> None:
    """Another worker may be doing the same, and the folder may be read-only."""
    with suppress(OSError):
        for orphan in (entry for entry in entries(root) if entry.kind == ORPHANS):
            with suppress(OSError):
                orphan.remove()


def _of_a_model(folder: Path, shelf: Shelf) -> Entry:
    """Each load of the model writes a note in its folder, which sets the folder's time."""
    if not (models := models_of(folder)):
        return Entry(folder, ORPHANS, f"{shelf.meaning} of a model or a release that is gone")
    is_unused = time.time() - folder.stat().st_mtime > UNUSED_DAYS * 24 * 3600
    return Entry(folder, ORPHANS if is_unused else DERIVED, f"{shelf.meaning} of {models[0].name}")

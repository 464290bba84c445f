"""What Paceline has written in the cache folder, and removing it.

The folder may be a user's own. So a file counts only if it has a receipt, or if both it and its folder are
named for a hash in Paceline's way.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from paceline.core.cache_folder.conversations import (
    CONVERSATIONS,
    FILE_NAME,
    FOLDER_NAME,
    conversations_folder,
)
from paceline.core.cache_folder.derived import DERIVED, DERIVED_NAME, KEY, models_of
from paceline.core.cache_folder.receipts import receipt_of, with_receipts
from paceline.core.paths import UNFINISHED, locked

ORPHANS, TRAINING = "orphans", "training"
KINDS = (CONVERSATIONS, "demo", DERIVED, TRAINING, "benchmarks", "unfinished", ORPHANS)
UNUSED_DAYS = 90
WORK_NAME = r"(shard-\d{5,}|checkpoint|drafter)\.[0-9a-f]{8}"
_UNFINISHED_NAME = rf"{re.escape(UNFINISHED)}\w+"


class Entry(NamedTuple):
    """`parts` are what Paceline wrote: `path` itself, or some of what is in it."""

    path: Path
    kind: str
    meaning: str
    parts: Sequence[Path]

    @property
    def size_bytes(self) -> int:
        """Links are not followed, and a file that goes meanwhile counts for nothing."""
        paths, total = list(self.parts), 0
        for part in self.parts:
            for parent, _, names in () if part.is_symlink() else os.walk(part):
                paths += [Path(parent, name) for name in names]
        for path in paths:
            with suppress(OSError):
                total += 0 if path.is_dir() else path.lstat().st_size
        return total

    def remove(self) -> None:
        """Raises `BlockingIOError` for a folder in which a process is working."""
        with locked(self.path) if self.kind in (TRAINING, "unfinished") else nullcontext():
            remove_parts(self.path, self.parts)


def entries(root: Path) -> Iterator[Entry]:
    for folder in _named(conversations_folder(root), FOLDER_NAME):
        if parts := _own_parts(folder, FILE_NAME.pattern):
            model = _model_of(root / DERIVED / folder.name.partition("-")[0])
            yield Entry(folder, CONVERSATIONS, f"one owner's, with {model}", parts)
    for path in with_receipts(root):
        yield Entry(path, "demo", "the demo model", [path])
    yield from _derived(root)
    for folder in _named(root / TRAINING, KEY):
        if parts := work_in(folder):
            yield Entry(folder, TRAINING, "the work of a `paceline train`", parts)
    for path in with_receipts(root / "models"):
        yield Entry(path, "benchmarks", "a model for benchmarks", [path])
    peers = _named(root / "peer", ".+")
    for folder in peers:
        if parts := with_receipts(folder):
            yield Entry(folder, "benchmarks", "llama.cpp's source and server", parts)
    for folder in (root, root / "models", *peers):
        for path in _named(folder, _UNFINISHED_NAME):
            yield Entry(path, "unfinished", "a file not yet written", [path])


def work_in(folder: Path) -> list[Path]:
    return _own_parts(folder, WORK_NAME)


def remove_parts(folder: Path, parts: Sequence[Path]) -> None:
    """The folder goes too, if that leaves it empty."""
    for part in parts:
        if part.is_dir() and not part.is_symlink():
            shutil.rmtree(part)
        part.unlink(missing_ok=True)
        receipt_of(part).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def remove_orphans(root: Path) -> None:
    """Another worker may be doing the same, and the folder may be read-only."""
    with suppress(OSError):
        for orphan in (entry for entry in _derived(root) if entry.kind == ORPHANS):
            with suppress(OSError):
                orphan.remove()


def _derived(root: Path) -> Iterator[Entry]:
    """Each load of a model writes a note in its folder, which sets the folder's time."""
    for folder in _named(root / DERIVED, KEY):
        if parts := _own_parts(folder, DERIVED_NAME):
            is_in_use = models_of(folder) and time.time() - folder.stat().st_mtime <= UNUSED_DAYS * 24 * 3600
            model = _model_of(folder)
            yield Entry(
                folder, DERIVED if is_in_use else ORPHANS, f"measured costs and phrases of {model}", parts
            )


def _model_of(derived: Path) -> str:
    models = models_of(derived)
    return models[0].name if models else "a model or a release that is gone"


def _own_parts(folder: Path, pattern: str) -> list[Path]:
    return [*filter(Path.is_file, _named(folder, pattern)), *_named(folder, _UNFINISHED_NAME)]


def _named(folder: Path, pattern: str) -> list[Path]:
    """Paceline makes no links here."""
    return sorted(one for one in folder.glob("*") if re.fullmatch(pattern, one.name) and not one.is_symlink())

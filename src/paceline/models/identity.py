"""Telling whether files are the very ones that were read before, without reading gigabytes."""

import hashlib
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

MOST_HASHED_BYTES = 2**25  # of one file, which takes about 25 ms


class _Stamp(NamedTuple):
    """Every write changes it, since no program can set a file's `ctime` back.

    The device is left out, because its number may change at a reboot.
    """

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    def is_a_later_writing_of(self, other: "_Stamp") -> bool:
        """The `ctime` is left out, since a new mode or link changes it too."""
        return self.inode == other.inode and (self.size, self.mtime_ns) != (other.size, other.mtime_ns)


class FileIdentity:
    """The identity of some files, in order. Take it before they are read.

    A small file counts by its content. A large one counts by its stamp, so a copy of it is another file.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = [(path, _stamp(path)) for path in paths]
        marks = [_mark(path, stamp) for path, stamp in self._stamps]
        self._digest = hashlib.sha256(ascii(marks).encode()).hexdigest()

    def digest(self) -> str:
        """Once a file has changed, nobody knows what was read or is mapped, and the result is random."""
        is_unchanged = all(_stamp(path) == stamp for path, stamp in self._stamps)
        return self._digest if is_unchanged else secrets.token_hex(32)


class MappedFiles:
    """Files that are read as they are used, so that a write to one changes the weights in use."""

    def __init__(self) -> None:
        self._stamps: dict[Path, _Stamp | None] = {}

    def add(self, paths: Iterable[Path]) -> None:
        self._stamps = {path: _stamp(path) for path in paths} | self._stamps

    def overwritten(self) -> Path | None:
        """A mapping outlasts its file's removal, and another file's taking its name."""
        for path, then in self._stamps.items():
            now = _stamp(path)
            if then and now and now.is_a_later_writing_of(then):
                return path
        return None


def _stamp(path: Path) -> _Stamp | None:
    """Returns None for a file that cannot be reached. Whoever loads it says why."""
    try:
        status = path.stat()
    except OSError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _mark(path: Path, stamp: _Stamp | None) -> str | _Stamp | None:
    if not (stamp and 0 < stamp.size <= MOST_HASHED_BYTES):
        return stamp
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return stamp

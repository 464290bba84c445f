"""The folder in which conversations are kept: what its files are called, and which of them go first.

Each model and owner has a folder in it. The files' names make a tree, so no index can be lost or out of date.
Any number of servers may read, and the one that writes or removes holds the lock of the whole.
"""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from paceline.core.cache_folder.derived import KEY

CONVERSATIONS = "conversations"
CONVERSATIONS_VARIABLE = "PACELINE_CONVERSATIONS"
DIGITS = 32  # of a digest in a name

_FREE_SHARE = 0.5  # They may take this share of the disk's spare room plus what they already have.
_RESERVED_SHARE, _LEAST_RESERVED_BYTES = 0.02, 2**30  # This much of a disk is never spare.
_DISK_BLOCK_BYTES = 4096


class Kind(StrEnum):
    CELLS = "cells"  # of a block of tokens, or of its start
    CHECKPOINT = "checkpoint"
    FORK = "fork"  # a checkpoint at which prompts have been seen to part
    ENDING = "ending"  # the drafters' state at the end of a turn
    UNFINISHED = "unfinished"


FOLDER_NAME = rf"{KEY}-{KEY}"  # The first is that of the model's derived folder.
FILE_NAME = re.compile(rf"([1-9]\d*)-([0-9a-f]{{{DIGITS}}})-([0-9a-f]{{{DIGITS}}})\.({'|'.join(Kind)})")


class Name(NamedTuple):
    """A file is named for a text of `stop` tokens."""

    stop: int
    parent: str  # the digest of the whole blocks before that text's last token
    digest: str  # of all of it
    kind: Kind

    def __str__(self) -> str:
        return f"{self.stop}-{self.parent}-{self.digest}.{self.kind}"


class Limits(NamedTuple):
    n_bytes: float
    age_s: float


class _File(NamedTuple):
    used: float  # when it, or any file that depends on it, last was
    name: Name
    folder: Path
    n_bytes: int


def conversations_folder(cache: Path) -> Path:
    return Path(os.environ.get(CONVERSATIONS_VARIABLE) or cache / CONVERSATIONS)


def names_in(folder: Path) -> set[Name]:
    """A folder that is missing has none, and so has a link or another user's folder."""
    with suppress(OSError):
        if is_own(folder):
            found = filter(None, map(FILE_NAME.fullmatch, os.listdir(folder)))
            return {Name(int(one[1]), one[2], one[3], Kind(one[4])) for one in found}
    return set()


def is_own(folder: Path) -> bool:
    return not folder.is_symlink() and folder.stat().st_uid == os.geteuid()


def room_taken(n_bytes: int) -> int:
    """What a file of this size counts for."""
    return -(-n_bytes // _DISK_BLOCK_BYTES) * _DISK_BLOCK_BYTES


def make_room(root: Path, limits: Limits, n_wanted: int = 0, spared: Collection[Name] = ()) -> float:
    """Removes what has expired, then what was used longest ago, and returns how many bytes may be written.

    A text loses its end before its start. The caller must hold the lock.
    """
    folders = [one for one in root.iterdir() if re.fullmatch(FOLDER_NAME, one.name)]
    files = sorted(
        (file for folder in folders for file in _files_in(folder)), key=lambda one: (one.used, -one.name.stop)
    )
    n_held, disk = sum(file.n_bytes for file in files), shutil.disk_usage(root)
    n_spare = disk.free - max(_RESERVED_SHARE * disk.total, _LEAST_RESERVED_BYTES)
    room, oldest = min(limits.n_bytes, _FREE_SHARE * (n_held + n_spare)) - n_held, time.time() - limits.age_s
    for used, name, folder, n_bytes in files:
        if room < 0 or (name not in spared and (room < n_wanted or used < oldest)):
            (folder / str(name)).unlink(missing_ok=True)
            room += n_bytes
    for folder in folders:
        with suppress(OSError):  # It is not empty.
            folder.rmdir()
    return room


def _files_in(folder: Path) -> Iterator[_File]:
    """An unfinished file was left by a killed process, since no other has the lock."""
    latest: dict[str, float] = {}  # by the digests of the blocks that others depend on
    for name in sorted(names_in(folder), reverse=True):
        with suppress(FileNotFoundError):
            status = (folder / str(name)).lstat()
            if name.kind is Kind.UNFINISHED:
                (folder / str(name)).unlink()
                continue
            used = max(status.st_mtime, latest.get(name.digest, 0))
            latest[name.parent] = max(used, latest.get(name.parent, 0))
            yield _File(used, name, folder, room_taken(status.st_size))

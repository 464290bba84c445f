"""Receipts, which tell what Paceline wrote from a user's file of the same name.

A receipt is a hidden file beside what it is for. It holds for as long as that has not been changed.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paceline.core.paths import creating

RECEIPT = ".paceline-wrote-"


@contextmanager
def keeping(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which gets a receipt. If `path` appears meanwhile, that stays."""
    try:
        with creating(path) as unfinished:
            yield unfinished
    except FileExistsError:
        if not path.exists():
            raise
    else:
        write_receipt(path)


def write_receipt(path: Path) -> None:
    receipt_of(path).write_bytes(_stamp(path))


def receipt_of(path: Path) -> Path:
    return path.with_name(RECEIPT + path.name)


def with_receipts(folder: Path) -> list[Path]:
    """Returns what Paceline wrote in the folder."""
    found = []
    for receipt in sorted(folder.glob(f"{RECEIPT}?*")):
        with suppress(OSError):
            if receipt.read_bytes() == _stamp(path := folder / receipt.name.removeprefix(RECEIPT)):
                found.append(path)
    return found


def _stamp(path: Path) -> bytes:
    """A folder's time changes as it is filled, so it is known by its inode."""
    status = path.lstat()
    return b"%d" % status.st_ino if path.is_dir() else b"%d %d" % (status.st_size, int(status.st_mtime))

"""Where Paceline keeps what it can make again, and how it writes a file whole or not at all."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

UNFINISHED = ".paceline-unfinished-"


def cache_folder() -> Path:
    """The user's cache for Paceline, or `PACELINE_CACHE` when that is set."""
    return Path(os.environ.get("PACELINE_CACHE") or platformdirs.user_cache_dir("paceline"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(path.parent)
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=path.parent) as scratch, ExitStack() as held:
        with suppress(OSError):  # Some network file systems have no locks, and there nothing is removed.
            held.enter_context(locked(Path(scratch)))
        yield (unfinished := Path(scratch) / path.name)
        unfinished.replace(path)


def remove_abandoned(folder: Path) -> None:
    """Removes what `replacing` left in a process that was killed. A living one holds a lock."""
    for scratch in folder.glob(f"{UNFINISHED}*"):
        with suppress(OSError):
            if any(scratch.iterdir()):
                with locked(scratch):
                    shutil.rmtree(scratch)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Raises `BlockingIOError` if another process has the folder locked."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)

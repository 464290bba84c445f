"""Where Paceline keeps what it can make again, and how it writes a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import platformdirs
from filelock import lock_descriptor

UNFINISHED = ".paceline-unfinished-"


def cache_folder() -> Path:
    """The user's cache for Paceline, or `PACELINE_CACHE` when that is set."""
    return Path(os.environ.get("PACELINE_CACHE") or platformdirs.user_cache_dir("paceline"))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` only if the block ends without an error."""
    with scratch_in(path.parent) as scratch:
        unfinished = scratch / path.name
        yield unfinished
        unfinished.replace(path)


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Like `replacing`, but raises `FileExistsError` at the end if anything is at `path` by then."""
    with replacing(path) as unfinished:
        yield unfinished
        if unfinished.is_dir():
            path.mkdir()
        else:
            path.touch(exist_ok=False)


def numbered(path: Path) -> Iterator[Path]:
    """Yields the path, and then others for when it is taken: `a.txt`, `a-2.txt` and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def first_free(path: Path) -> Path:
    return next(one for one in numbered(path) if not os.path.lexists(one))


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yields a temporary folder, from which a file can be renamed into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=folder) as scratch, ExitStack() as held:
        with suppress(OSError):  # Some network file systems have no locks, and there nothing is removed.
            held.enter_context(locked(Path(scratch)))
        yield Path(scratch)


def remove_abandoned(folder: Path) -> None:
    """Removes the scratch folders of a process that was killed. A living one holds a lock."""
    for scratch in folder.glob(f"{UNFINISHED}*"):
        with suppress(OSError):
            if any(scratch.iterdir()):
                with locked(scratch):
                    shutil.rmtree(scratch)


@contextmanager
def locked(folder: Path, *, waits: bool = False) -> Iterator[None]:
    """Unless it `waits`, raises `BlockingIOError` if another process has the folder locked."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if not lock_descriptor(descriptor, blocking=waits):
            raise BlockingIOError(f"another process is using {folder}")
        yield
    finally:
        os.close(descriptor)

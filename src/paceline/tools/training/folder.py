"""The folder in which a run keeps its work, so that it can go on after being stopped.

A file's name has its checksum. One that does not match is removed, and its work is done again.
"""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from paceline.core.cache_folder.contents import remove_parts, work_in
from paceline.core.errors import UsageError
from paceline.core.paths import locked, scratch_in

log = logging.getLogger(__name__)


class WorkFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def held(self) -> Iterator[None]:
        """Makes the folder, and keeps other runs out of it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as lock:
            try:
                lock.enter_context(locked(self.path))
            except BlockingIOError:
                raise UsageError(f"the same training is already running, in {self.path}") from None
            except OSError:
                log.debug("The file system of %s has no locks.", self.path)
            yield

    def add(self, name: str, write: Callable[[Path], None]) -> Path:
        """`write` fills the path that it is given. The file replaces any other of this name.

        The name must be one that `WORK_NAME` has.
        """
        older = self._named(name)
        with scratch_in(self.path) as scratch:
            written = scratch / name
            write(written)
            sealed = written.rename(self.path / f"{name}.{_checksum(written)}")
        for path in set(older) - {sealed}:
            path.unlink()
        return sealed

    def intact(self, pattern: str) -> list[Path]:
        """Returns the files whose names match, in order."""
        for path in self._named(pattern):
            if path.suffix != f".{_checksum(path)}":
                log.warning("%s is damaged, so it is made again.", path)
                path.unlink()
        return self._named(pattern)

    def remove(self) -> None:
        """Whatever else has been put in the folder stays."""
        remove_parts(self.path, work_in(self.path))

    def _named(self, pattern: str) -> list[Path]:
        return [path for path in work_in(self.path) if path.match(f"{pattern}.*")]


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while part := file.read(2**24):
            total = zlib.crc32(part, total)
    return f"{total:08x}"

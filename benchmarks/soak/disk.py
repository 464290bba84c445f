"""Watching the folder in which a server keeps its conversations."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from paceline.core.cache_folder.conversations import Kind
from paceline.core.errors import PacelineError
from paceline.core.paths import locked

_PATIENCE_SECONDS = 20


class Disk:
    def __init__(self, folder: Path, budget_mib: int) -> None:
        self._folder, self._budget_bytes = folder, budget_mib * 2**20
        self.most_bytes = 0

    def check(self) -> None:
        """Raises `PacelineError` if it is over its budget, with whatever a killed worker has left."""
        with locked(self._folder, waits=True):
            n_bytes = 0
            for path in self._folder.glob("*/*"):
                with suppress(FileNotFoundError):
                    n_bytes += path.stat().st_size
        self.most_bytes = max(self.most_bytes, n_bytes)
        if n_bytes > self._budget_bytes:
            raise PacelineError(f"conversations take {n_bytes} bytes of a budget of {self._budget_bytes}")

    def freeze_in_a_write(self, worker: psutil.Process) -> bool:
        """Returns whether it caught the worker with a file half written. If so, the worker stays frozen."""
        deadline, left = time.monotonic() + _PATIENCE_SECONDS, self._unfinished()
        while time.monotonic() < deadline:
            if self._unfinished() - left:
                worker.suspend()
                time.sleep(0.02)
                if self._unfinished() - left:
                    return True
                worker.resume()
        return False

    def _unfinished(self) -> set[Path]:
        with suppress(FileNotFoundError):
            return set(self._folder.glob(f"*/*.{Kind.UNFINISHED}"))
        return set()

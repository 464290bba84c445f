"""Deciding which requests start from the disk, and holding them back while their state is read."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from time import perf_counter
from typing import NamedTuple

from paceline.core.cgroups import available_memory
from paceline.worker.engine.job import Job
from paceline.worker.prompt_cache.disk.tier import DiskTier, Restored
from paceline.worker.prompt_cache.prefix import FEWEST_WORTH_A_COPY, SlotDump

# These two stand until something is measured.
_READ_IN_A_SECOND = 500e6  # bytes
_TOKENS_IN_A_ROW_S = 16  # A prefill reads about so many in the time of a pass over one.
_FEWEST_TIMED_BYTES, _FEWEST_TIMED_TOKENS = 2**25, 256

_LEAST_PATIENCE_S = 2.0
_IDLE_WAIT_S = 0.02  # Between such waits the engine takes new requests.
_MEMORY_SHARE = 0.75  # of what is free, for one state


class _Read(NamedTuple):
    future: Future[Restored]
    started: float
    patience_s: float


class Restores:
    """One state is read at a time. A read is given up once its tokens could have been run in its place."""

    def __init__(self, disk: DiskTier) -> None:
        self._disk = disk
        self.token_s, self.bytes_per_s = 0.0, _READ_IN_A_SECOND
        self._reads: dict[Job, _Read] = {}

    def guess_prefill(self, one_row_s: float) -> None:
        self.token_s = one_row_s / _TOKENS_IN_A_ROW_S

    def holds_back(self, job: Job, n_in_memory: Callable[[], int], *, is_idle: bool) -> bool:
        """Whether the job is to wait for the disk. It starts the read, if that saves time."""
        if job not in self._reads:
            if not ((found := job.on_disk) and found.length):
                return False
            n_saved = found.length - n_in_memory()
            is_faster = (
                n_saved >= FEWEST_WORTH_A_COPY and found.n_bytes / self.bytes_per_s < n_saved * self.token_s
            )
            if not is_faster or found.n_bytes > _MEMORY_SHARE * available_memory():
                return False
            if not all(read.future.done() for read in self._reads.values()):
                return True
            future = self._disk.read(job.text.first(len(job.tokens)), job.resumable(len(job.tokens)))
            self._reads[job] = _Read(future, perf_counter(), max(n_saved * self.token_s, _LEAST_PATIENCE_S))
        future, started, patience_s = self._reads[job]
        is_done = bool(wait([future], _IDLE_WAIT_S * is_idle).done)
        return not is_done and perf_counter() - started < patience_s

    def take(self, job: Job, n_in_memory: Callable[[], int]) -> SlotDump | None:
        """Returns what has been read for a job that is no longer held back, if it is still the most."""
        if not (job.on_disk and job in self._reads):
            return None
        future, started, _ = self._reads.pop(job)
        job.on_disk.length = 0
        late = Restored(None, job.on_disk.names, perf_counter() - started)
        dump, job.on_disk.names, seconds = future.result() if future.done() else late
        if job.on_disk.n_bytes >= _FEWEST_TIMED_BYTES:
            self.bytes_per_s = (self.bytes_per_s + job.on_disk.n_bytes / seconds) / 2
        future.cancel()
        return dump if dump and len(dump.prefix.tokens) > n_in_memory() else None

    def keep_only(self, waiting: Collection[Job]) -> None:
        """Drops what was read for jobs that have been cancelled."""
        self._reads = {job: read for job, read in self._reads.items() if job in waiting}

    def learn(self, job: Job) -> None:
        """Takes the speed of a job's prefill into account."""
        usage = job.usage()
        if usage.n_generated and (n_read := usage.n_prompt - usage.n_cached) >= _FEWEST_TIMED_TOKENS:
            self.token_s = (self.token_s + usage.prompt_ms / 1000 / n_read) / 2

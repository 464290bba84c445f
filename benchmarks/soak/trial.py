"""Waves of clients against one server, with a fault in each."""

import random
import re
import signal
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median
from threading import Event
from typing import NamedTuple

import psutil

from benchmarks.soak.disk import Disk
from benchmarks.soak.mix import Asked
from paceline.core.errors import PacelineError
from paceline.tools.sweep.server import Server

N_CLIENTS = 4
_FAULTS = (signal.SIGKILL, signal.SIGSTOP, signal.SIGABRT)
_LEAVING_SHARE = 0.1
_MOST_GROWTH, _MOST_MORE_FILES = 1.1, 2  # Both compare the last third of the waves with the first.


class Size(NamedTuple):
    """What the server holds after a wave."""

    front_mb: float
    worker_mb: float
    n_files: int


class Trial:
    def __init__(self, server: Server, asked: Sequence[Asked], chance: random.Random, disk: Disk) -> None:
        self._server, self._chance, self._disk = server, chance, disk
        self._expected = [(one, one.answer(server.client, streams=False)) for one in asked]
        self.counts, self.sizes = Counter[str](), list[Size]()

    def wave(self, seconds: float, n_requests: int, *, has_fault: bool, sleeps: bool) -> None:
        """A wave lasts until both amounts are reached. A fault after a sleep comes during the waking."""
        while sleeps and not self._server.ask("/props")["is_sleeping"]:
            time.sleep(0.2)
        deadline, may_end = time.monotonic() + seconds, Event()
        with ThreadPoolExecutor(N_CLIENTS) as pool:
            shares = [
                (random.Random(self._chance.random()), -(-n_requests // N_CLIENTS)) for _ in range(N_CLIENTS)
            ]
            clients = [pool.submit(self._client, *share, may_end) for share in shares]
            time.sleep(self._chance.uniform(0.1, 0.4 if sleeps else max(seconds / 2, 0.2)))
            if has_fault:
                self._strike(self._chance.choice(_FAULTS))
            self._disk.check()
            time.sleep(max(deadline - time.monotonic(), 0))
            may_end.set()
        self.counts.update(sum((client.result() for client in clients), Counter(sleeps=int(sleeps))))
        self._disk.check()
        front, worker = self._server.process, self._worker()
        megabytes = [process.memory_info().rss / 1e6 for process in (front, worker)]
        self.sizes.append(Size(megabytes[0], megabytes[1], front.num_fds() + worker.num_fds()))

    def conclude(self) -> str:
        """Raises `PacelineError` unless all is well."""
        metrics = dict(
            re.findall(r"^paceline:(\w+)_total (\d+)", self._server.client.get("/metrics").text, re.M)
        )
        third = max(len(self.sizes) // 3, 1)
        first, last = (
            Size(*map(median, zip(*part, strict=True))) for part in (self.sizes[:third], self.sizes[-third:])
        )
        figures = {
            **self.counts,
            **{name: metrics[name] for name in ("stalls", "restarts", "resumed_requests")},
        }
        report = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in figures.items())
        report += "".join(
            f"\n{name}: {a:.0f}, then {b:.0f}" for name, a, b in zip(Size._fields, first, last, strict=True)
        )
        report += f"\ndisk_mb: at most {self._disk.most_bytes / 1e6:.1f}"
        if int(metrics["restarts"]) > self.counts["faults"]:
            raise PacelineError(f"a worker was replaced without cause: {report}")
        growth = max(last.front_mb / first.front_mb, last.worker_mb / first.worker_mb)
        if growth > _MOST_GROWTH or last.n_files > first.n_files + _MOST_MORE_FILES:
            raise PacelineError(f"the server has grown: {report}")
        return report

    def _client(self, chance: random.Random, n_requests: int, may_end: Event) -> Counter[str]:
        counts, is_last = Counter[str](), False
        while not is_last:
            is_last = may_end.is_set() and counts.total() + 1 >= n_requests
            (asked, expected), leaves = chance.choice(self._expected), chance.random() < _LEAVING_SHARE
            streams = leaves or chance.random() < 0.7
            text = asked.answer(self._server.client, streams=streams, n_events=3 if leaves else None)
            if text != (expected[: len(text)] if leaves else expected):
                raise PacelineError(f"{asked} gave {text!r} in place of {expected!r}")
            counts["disconnects" if leaves else "answers equal to their first run"] += 1
        return counts

    def _strike(self, fault: signal.Signals) -> None:
        """Every other fault waits for a write to the disk."""
        worker = self._worker()
        if self.counts["faults"] % 2 == 0:
            self.counts["faults in mid-write"] += self._disk.freeze_in_a_write(worker)
        worker.send_signal(fault)
        if fault is not signal.SIGSTOP:
            with suppress(psutil.NoSuchProcess):
                worker.resume()
        self.counts["faults"] += 1

    def _worker(self) -> psutil.Process:
        while self._server.process.status() != psutil.STATUS_ZOMBIE:
            for child in self._server.process.children():
                with suppress(psutil.Error):
                    if "paceline.worker" in child.cmdline():
                        return child
            self._server.ask("/tokenize", {})  # A request wakes a sleeping server.
        raise PacelineError("the server has ended")

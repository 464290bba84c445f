"""Telling a worker that hangs from one that is slow."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

import psutil

from paceline.core.pulse import Beat, Pulse, Stage
from paceline.core.settings import Deadlines

MARGIN = 20  # a pass may take this many times as long as the slowest like it
PATIENCE = 6  # this many times the floor is allowed to a worker that may be waiting for a disk or a network
COMPILING = 12  # this many times the floor is added for a pass whose shaders may have to be compiled
_STOPPED = 0.3  # this share of the floor is allowed to a stopped process, which cannot be merely slow
_LONGEST_TICK = 0.5  # seconds


class Activity(NamedTuple):
    """A process's signs of life, as the operating system reports them."""

    is_stopped: bool
    computed_s: float
    n_bytes_read: int = 0  # from disks


class HangDetector:
    """Decides whether a worker hangs. It reads no clock: the caller says how much time has passed."""

    def __init__(self, deadlines: Deadlines) -> None:
        self._floor_s = deadlines.seconds
        given = {stage: getattr(deadlines, f"{stage.name.lower()}_ms", None) for stage in Stage}
        self._given_s = {stage: ms / 1000 for stage, ms in given.items() if ms}
        self.tick_s = min([_LONGEST_TICK, *(s / 4 for s in (self._floor_s, *self._given_s.values()) if s)])
        self.reset()

    def reset(self) -> None:
        self._last: tuple[int, int, float] | None = None
        self._silent_s = self._still_s = self._stopped_s = 0.0
        self.overdue = 0.0  # the share of a deadline that has passed

    def judge(self, beat: Beat, activity: Activity, passed_s: float) -> str | None:
        """Returns what is wrong once a deadline has passed, and None until then."""
        last, self._last = self._last, (beat.number, activity.n_bytes_read, activity.computed_s)
        # A pass that reads mapped weights from a disk is making progress, however slowly.
        n_compared = 1 if beat.stage in (Stage.LOAD, *self._given_s) else 2
        is_silent = last is not None and last[:n_compared] == self._last[:n_compared]
        is_still = last == self._last
        self._silent_s = (self._silent_s + passed_s) * is_silent
        self._still_s = (self._still_s + passed_s) * is_still
        self._stopped_s = (self._stopped_s + passed_s) * (is_still and activity.is_stopped)

        is_pass = beat.stage not in (Stage.LOAD, Stage.IDLE)
        measured_s = self._floor_s and max(self._floor_s, MARGIN * beat.expected_s) if is_pass else 0
        if is_pass and beat.may_compile:
            measured_s += COMPILING * self._floor_s
        clocks = [
            (self._stopped_s, _STOPPED * self._floor_s, "was frozen"),
            (self._still_s, 0 if is_pass else PATIENCE * self._floor_s, "did nothing"),
            (self._silent_s, self._given_s.get(beat.stage, measured_s), "made no progress"),
        ]
        late = [(spent / allowed, f"{what} for {spent:.1f} s") for spent, allowed, what in clocks if allowed]
        self.overdue, why = max(late, default=(0.0, ""))
        return why if self.overdue >= 1 else None


class Watchdog:
    """Watches a worker while `is_needed` is set.

    It measures time by counting its own ticks, so time in which the machine was suspended does not count.
    """

    def __init__(self, deadlines: Deadlines) -> None:
        self.is_needed, self._detector = asyncio.Event(), HangDetector(deadlines)

    @property
    def is_half_overdue(self) -> bool:
        return self.is_needed.is_set() and self._detector.overdue > 0.5

    async def watch(self, pid: int, pulse: Pulse) -> str:
        """Waits until the worker hangs, and returns what is wrong with it."""
        try:
            while True:
                if not self.is_needed.is_set():
                    self._detector.reset()
                    await self.is_needed.wait()
                tick_s = self._detector.tick_s
                await asyncio.sleep(tick_s)
                if self.is_needed.is_set():
                    why = self._detector.judge(pulse.latest(), _activity(pid), tick_s)
                    if why:
                        return why
        finally:
            self._detector.reset()


def _activity(pid: int) -> Activity:
    is_stopped, computed_s, n_bytes_read = False, 0.0, 0
    with suppress(psutil.Error, AttributeError, OSError):  # not every system counts reads
        process = psutil.Process(pid)
        is_stopped, computed_s = process.status() == psutil.STATUS_STOPPED, sum(process.cpu_times()[:2])
        n_bytes_read = process.io_counters().read_bytes
    return Activity(is_stopped, computed_s, n_bytes_read)

"""How many threads a pass gets when no flag says.

Threads wait for each other after every operation. So one that is slow, shares a core or is being throttled
holds up all the rest.
"""

import math
import os
import subprocess
import sys
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil


@cache
def default_threads() -> int:
    if sys.platform == "linux":
        return linux_threads(Path("/"), os.sched_getaffinity(0))
    with suppress(OSError, ValueError, subprocess.SubprocessError):  # Only Apple's own CPUs have this.
        command = ["sysctl", "-n", "hw.perflevel0.physicalcpu"]
        return int(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return psutil.cpu_count(logical=False) or 1


def linux_threads(root: Path, allowed: Set[int]) -> int:
    """Counts the performance cores among the allowed CPUs, up to any control group's quota."""
    devices = root / "sys/devices"
    cpus = allowed - _cpus_in(devices / "cpu_atom/cpus") or allowed
    cores = {
        min(_cpus_in(devices / f"system/cpu/cpu{cpu}/topology/thread_siblings_list") or [cpu]) for cpu in cpus
    }
    return max(1, math.floor(min([len(cores), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """Yields each in CPUs. A group's ancestors limit it too, and a container's own group is the top."""
    for line in _words(root / "proc/self/cgroup", "\n"):
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            numbers = [
                n for name in files for n in _words(root / "sys/fs/cgroup" / controllers / folder / name)
            ]
            if len(numbers) == 2 and numbers[0].isdigit():  # With no quota it is "max" or -1.
                yield int(numbers[0]) / int(numbers[1])


def _cpus_in(path: Path) -> set[int]:
    """Reads a list such as `0-3,8`."""
    spans = (part.partition("-") for part in _words(path, ","))
    return {cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1)}


def _words(path: Path, separator: str | None = None) -> list[str]:
    """A file that this kernel does not have gives none."""
    with suppress(OSError):
        return list(filter(None, os.fsdecode(path.read_bytes()).strip().split(separator)))
    return []

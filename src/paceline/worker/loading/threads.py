"""How many threads a pass gets when no flag says.

Threads wait for each other after every operation. So one that is slow, shares a core or is being throttled
holds up all the rest.
"""

import math
import os
import subprocess
import sys
from collections.abc import Set
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from paceline.core.cgroups import cpu_quotas, words_in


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
    return max(1, math.floor(min([len(cores), *cpu_quotas(root)])))


def _cpus_in(path: Path) -> set[int]:
    """Reads a list such as `0-3,8`."""
    spans = (part.partition("-") for part in words_in(path, ","))
    return {cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1)}

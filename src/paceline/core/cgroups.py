"""The limits that a container, or any other control group, puts on this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path("/")


def available_memory(root: Path = ROOT) -> int:
    """Returns how many more bytes this process may take. What only caches files counts as free."""
    rooms = [psutil.virtual_memory().available]
    for folder, is_v2 in _folders(root, "memory"):
        names = ("memory.max", "memory.high") if is_v2 else ("memory.limit_in_bytes",)
        limits = [int(word) for name in names for word in words_in(folder / name) if word.isdigit()]
        used = words_in(folder / ("memory.current" if is_v2 else "memory.usage_in_bytes"))
        if limits and used:
            counts = dict(line.split() for line in words_in(folder / "memory.stat", "\n"))
            prefix = "" if is_v2 else "total_"
            cached = sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
            rooms.append(max(min(limits) - int(used[0]) + cached, 0))
    return min(rooms)


def cpu_quotas(root: Path = ROOT) -> Iterator[float]:
    """Yields each quota in CPUs."""
    for folder, is_v2 in _folders(root, "cpu"):
        names = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        numbers = [number for name in names for number in words_in(folder / name)]
        if len(numbers) == 2 and numbers[0].isdigit():  # With no quota it is "max" or -1.
            yield int(numbers[0]) / int(numbers[1])


def words_in(path: Path, separator: str | None = None) -> list[str]:
    """A file that this kernel does not have gives none."""
    with suppress(OSError):
        return list(filter(None, os.fsdecode(path.read_bytes()).strip().split(separator)))
    return []


def _folders(root: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    """Yields the folders of this process's group and its ancestors, each with whether it is of version 2."""
    for line in words_in(root / "proc/self/cgroup", "\n"):
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controllers / folder, not controllers

"""What a measurement ran on."""

import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil


def hardware() -> str:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return ", ".join([cpu, f"{psutil.cpu_count()} threads", memory, *_nvidia("name"), platform.system()])


def gpu_megabytes() -> float | None:
    """Returns the memory that any program is using on all NVIDIA cards."""
    return sum(2**20 / 1e6 * int(mib) for mib in _nvidia("memory.used") if mib.isdigit()) or None


def _nvidia(field: str) -> list[str]:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
        return subprocess.check_output(command, text=True, timeout=20).splitlines()
    return []

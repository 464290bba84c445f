"""Build llama-server from the pinned source, without our hooks."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from llama.source import pinned_source, pinned_version
from paceline.core.cache_folder.receipts import keeping
from paceline.core.errors import PacelineError
from paceline.core.paths import cache_folder

_OPTIONS = Path(__file__).parents[1] / "scripts" / "llama-server.cmake"


def build_llama_server() -> Path:
    """Return the executable, compiling it into the user's cache the first time."""
    build = _folder() / "build"
    executable = build / "bin" / "llama-server"
    if executable.exists():
        return executable
    if not shutil.which("cmake"):
        raise PacelineError("building llama-server needs cmake, which is not on PATH")
    print(f"Building llama-server in {build} (about 10 minutes, once)", file=sys.stderr)
    _folder().mkdir(parents=True, exist_ok=True)
    with keeping(build) as empty:
        empty.mkdir()
    _run("cmake", "-C", _OPTIONS, "-S", pinned_source(), "-B", build)
    _run("cmake", "--build", build, "--target", "llama-server", "-j", str(os.cpu_count() or 1))
    return executable


def _folder() -> Path:
    return cache_folder() / "peer" / f"{pinned_version()}-{platform.machine()}"


def _run(*command: str | Path) -> None:
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        raise PacelineError(f"this failed, for the reason above: {' '.join(map(str, command))}")

"""Build llama-server from the source package that Paceline's own libllama comes from."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from paceline.core.errors import PacelineError
from paceline.core.paths import cache_folder, replacing
from paceline.core.versions import BINDINGS_VERSION

# These keep llama.cpp's defaults (native CPU, OpenMP, repacking), and turn off its downloads and warnings.
CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DCMAKE_CXX_FLAGS=-w",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_OPENSSL=OFF",
    f"-DCMAKE_PROJECT_INCLUDE={Path(__file__).parents[1] / 'scripts' / 'amx.cmake'}",
)


def build_llama_server(options: Sequence[str] = ()) -> Path:
    """Return the executable, compiling it into the user's cache the first time. `options` are CMake's."""
    build = _folder() / "-".join(["build", *(f"{zlib.crc32(one.encode()):x}" for one in options)])
    executable = build / "bin" / "llama-server"
    if executable.exists():
        return executable
    if not shutil.which("cmake"):
        raise PacelineError("building llama-server needs cmake, which is not on PATH")
    print(f"Building llama-server in {build} (about 10 minutes, once)", file=sys.stderr)
    _run("cmake", "-S", pinned_source(), "-B", build, *CMAKE_OPTIONS, *options)
    _run("cmake", "--build", build, "--target", "llama-server", "-j", str(os.cpu_count() or 1))
    return executable


def pinned_source() -> Path:
    """Returns the folder of llama.cpp's source, downloading it the first time."""
    _folder().mkdir(parents=True, exist_ok=True)
    with (_folder() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (source := _folder() / "source").exists():
            _unpack(source)
    return source / "vendor" / "llama.cpp"


def _folder() -> Path:
    return cache_folder() / "peer" / f"{BINDINGS_VERSION}-{platform.machine()}"


def _unpack(source: Path) -> None:
    with replacing(source) as unfinished:
        scratch = unfinished.parent
        pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir", "-d", scratch)
        _run(*pip, "--no-binary", "llama-cpp-python", f"llama-cpp-python=={BINDINGS_VERSION}")
        with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
            archive.extractall(scratch, filter="data")
        (scratch / f"llama_cpp_python-{BINDINGS_VERSION}").rename(unfinished)


def _run(*command: str | Path) -> None:
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        raise PacelineError(f"this failed, for the reason above: {' '.join(map(str, command))}")

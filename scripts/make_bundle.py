"""Pack all that Paceline and llama-server are built from, for a machine with no network.

This runs before Paceline is installed, as a module in the project's folder.
"""

import argparse
import lzma
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

from llama.source import pinned_source

PROJECT = Path(__file__).parents[1]
# Of llama.cpp's source, these are built. The rest is history, documents and tests' data.
BUILT = (
    "CMakeLists.txt", "LICENSE", "cmake", "common", "ggml", "include", "licenses", "src", "tools", "vendor",
    "scripts/ui-assets.cmake",
    *(f"ui/apps/chat/{name}" for name in ("CMakeLists.txt", "ui.cpp.in", "ui.h.in")),
)  # fmt: skip
FOR_CHAT_TWINS = ("models/ggml-vocab-qwen2.gguf", "models/templates/Qwen3.5-4B.jinja")
# Most of the bytes are machine code, which the first filter makes more regular.
FILTERS = ({"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 9})
# A wheel's own tests, and the C that its extensions were compiled from.
UNUSED = re.compile(r"/tests/|\.c$")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bundle", description=__doc__)
    parser.add_argument("bundle", type=Path, help="the file to write")
    parser.add_argument("--python", default=platform.python_version(), help="the other machine's version")
    options = parser.parse_args()
    options.bundle.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.bundle.parent) as scratch:
        folder = Path(scratch)
        download(folder, "--only-binary", ":all:", "--python-version", options.python, *requirements())
        print("Compressing: about 3 minutes.", file=sys.stderr)
        with (
            lzma.open(folder / "bundle", "w", filters=FILTERS) as packed,
            tarfile.open(fileobj=packed, mode="w|") as bundle,
        ):
            for name in (*BUILT, *FOR_CHAT_TWINS):
                bundle.add(pinned_source() / name, f"source/{name}")
            for wheel in sorted(folder.glob("*.whl")):
                bundle.add(uncompressed(wheel), f"wheels/{wheel.name}")
        (folder / "bundle").replace(options.bundle)
    size = options.bundle.stat().st_size / 1e6
    print(f"Wrote {options.bundle}: {size:.1f} MB, for Python {options.python} on {platform.machine()}.")


def requirements() -> list[str]:
    """What Paceline needs to be built and to run."""
    tables = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))
    return [*tables["build-system"]["requires"], *tables["project"]["dependencies"]]


def download(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder), *arguments]
    if subprocess.run(command, check=False).returncode:
        sys.exit("The download failed. With no network here, run `make bundle` elsewhere and copy its file.")


def uncompressed(wheel: Path) -> Path:
    """The wheel with its files stored as they are, which xz then packs a third smaller than zip did."""
    stored = wheel.with_suffix(".stored")
    with zipfile.ZipFile(wheel) as original, zipfile.ZipFile(stored, "w") as copy:
        for member in original.infolist():
            if not UNUSED.search(member.filename):
                copy.writestr(member, original.read(member), zipfile.ZIP_STORED)
    return stored


if __name__ == "__main__":
    main()

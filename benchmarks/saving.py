"""`--save`: a benchmark's figures in a file, from which `make docs` writes the benchmarks page."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.paths import replacing
from paceline.tools.sweep.machine import hardware

_START = b'{"command": '


def check_writable(path: Path | None) -> None:
    """Refuses a path that `save` could not write, before any time is spent on measuring."""
    if not path:
        return
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write {path}: --save needs a file in a folder that can be written")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_START)) != _START:
                raise UsageError(f"{path} is not a benchmark's figures, so it was kept: --save another")


def save(path: Path | None, target: str, results: Sequence[object]) -> None:
    """Writes the results, with the hardware and the command. `target` is the make target that was run."""
    if not path:
        return
    check_writable(path)
    arguments = shlex.join(sys.argv[1:]).replace('"', r"\"").replace(f" {Path.home()}/", " ~/")
    content = {"command": f'make {target} ARGS="{arguments}"', "hardware": hardware(), "results": results}
    try:
        with replacing(path) as unfinished:
            unfinished.write_text(json.dumps(content) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None

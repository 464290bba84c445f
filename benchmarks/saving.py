"""`--save`: a benchmark's figures in a file, from which `make docs` writes the benchmarks page."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from paceline.core.errors import UsageError
from paceline.core.paths import replacing
from paceline.sweep.machine import hardware


def save(path: Path | None, target: str, results: Sequence[object]) -> None:
    """`target` is make's."""
    if not path:
        return
    arguments = shlex.join(sys.argv[1:]).replace('"', r"\"")
    content = {"command": f'make {target} ARGS="{arguments}"', "hardware": hardware(), "results": results}
    try:
        with replacing(path) as unfinished:
            unfinished.write_text(json.dumps(content) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None

"""Trials that are held once on a machine, at a model's first load."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from paceline.core.cache_folder.derived import key_of
from paceline.core.errors import ComputeError
from paceline.core.paths import replacing
from paceline.native.devices import descriptions

Kept = TypeVar("Kept", bound=tuple[Any, ...])


def kept_verdict(
    derived: Path, question: object, hold: Callable[[], Kept], kind: Callable[..., Kept]
) -> Kept:
    """Returns the stored verdict, or holds the trial. `derived` is the model's folder.

    The file is empty while the trial runs. So one that crashed or hung is not held again, and raises
    `ComputeError`. One that raises may be held at the next load.
    """
    path = derived / f"trial-{key_of(ascii((question, descriptions())).encode())}"
    with suppress(OSError, ValueError, TypeError):
        if not (stored := path.read_bytes()):
            raise ComputeError(f"its last trial did not end. Remove {path} to try it again")
        return kind(*json.loads(stored))
    _write(path, "")
    try:
        verdict = hold()
    except Exception:
        with suppress(OSError):
            path.unlink()
        raise
    _write(path, json.dumps(verdict))
    return verdict


def _write(path: Path, text: str) -> None:
    with suppress(OSError), replacing(path) as unfinished:
        unfinished.write_text(text)

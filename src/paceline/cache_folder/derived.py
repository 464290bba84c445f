"""What is derived from a model: its measured costs and its table of phrases.

Each model has a folder, named for its content, so that its copies share it. The folder notes every path at
which the model has been seen, and is an orphan once none of them is there.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from paceline.core.paths import cache_folder, replacing

DERIVED = "derived"
_NOTE = "seen-at-"


def derived_folder(fingerprint: str, model: Path) -> Path:
    """Returns the model's folder, after noting its path there. The folder may not be writable."""
    folder, seen_at = cache_folder() / DERIVED / fingerprint[:16], os.fsencode(model.absolute())
    note = folder / (_NOTE + hashlib.sha256(seen_at).hexdigest()[:16])
    with suppress(OSError):
        with replacing(note) as unfinished:
            unfinished.write_bytes(seen_at)
        for outdated in set(folder.parent.glob(f"*/{note.name}")) - {note}:  # Another model was at this path.
            outdated.unlink()
    return folder


def models_of(folder: Path) -> list[Path]:
    """Returns the noted paths at which there is still a file."""
    paths = []
    for note in folder.glob(f"{_NOTE}*"):
        with suppress(OSError):
            paths.append(Path(os.fsdecode(note.read_bytes())))
    return sorted(filter(os.path.isfile, paths))

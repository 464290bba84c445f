"""What is derived from a model: its measured costs and its table of phrases.

Each model has a folder, named for its content and for this release, so that its copies share it. The folder
notes every path at which the model has been seen, and is an orphan once none of them is there.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from paceline.core.paths import cache_folder, replacing
from paceline.core.versions import LLAMA_VERSION, VERSION

DERIVED = "derived"
KEY = "[0-9a-f]{16}"
_NOTE = "seen-at-"
# It matches each file in such a folder.
DERIVED_NAME = rf"{_NOTE}{KEY}|costs-{KEY}\.json|phrases-{KEY}\.npz|trial-{KEY}"


def key_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def derived_folder(fingerprint: str, model: Path) -> Path:
    """Returns the model's folder, after noting its path there. The folder may not be writable."""
    folder = cache_folder() / DERIVED / key_of(f"{fingerprint} {VERSION} {LLAMA_VERSION}".encode())
    seen_at = os.fsencode(model.absolute())
    note = folder / (_NOTE + key_of(seen_at))
    with suppress(OSError):
        with replacing(note) as unfinished:
            unfinished.write_bytes(seen_at)
        for outdated in set(folder.parent.glob(f"*/{note.name}")) - {note}:
            outdated.unlink()  # It is of the model that was at this path before, or of another release.
    return folder


def models_of(folder: Path) -> list[Path]:
    """Returns the noted paths at which there is still a file."""
    paths = []
    for note in folder.glob(f"{_NOTE}*"):
        with suppress(OSError):
            paths.append(Path(os.fsdecode(note.read_bytes())))
    return sorted(filter(os.path.isfile, paths))

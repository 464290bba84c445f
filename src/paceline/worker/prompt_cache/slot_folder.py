"""The folder of `--slot-save-path`. Clients choose the names in it, and it may hold other files too."""

import os
from pathlib import Path

from paceline.core.errors import ForbiddenError, RequestError
from paceline.core.owners import NO_KEY
from paceline.core.paths import replacing
from paceline.worker.prompt_cache import slot_file
from paceline.worker.prompt_cache.slot_file import SavedSlot

_LONGEST_NAME = 255  # bytes


def path_in(folder: Path, name: str) -> Path:
    is_plain = name.isprintable() and not set(name) & set("/\\:") and name.strip(". ")
    if not is_plain or len(name.encode()) > _LONGEST_NAME:
        raise RequestError(f"the file name {name!r} is not a plain name of up to {_LONGEST_NAME} bytes")
    return folder / name


def save(path: Path, saved: SavedSlot, *, may_lose_tokens: bool) -> None:
    """Whatever happens, `path` is either as it was or complete."""
    key = saved.dump.prefix.owner.key
    _check_replaceable(path, key, may_lose_tokens)
    with replacing(path) as unfinished:
        slot_file.write(unfinished, saved)
        _check_replaceable(path, key, may_lose_tokens)  # A file may have appeared meanwhile.


def load(path: Path, key: str) -> SavedSlot:
    """Returns the slot as this key's."""
    if not path.is_file():
        raise RequestError(f"there is no saved slot named {path.name}")
    saved = slot_file.read(path)
    _check_key(path, saved.dump.prefix.owner.key, key)
    saved.dump.prefix.give_to(key)
    return saved


def _check_replaceable(path: Path, key: str, may_lose_tokens: bool) -> None:
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not (path.is_file() and (label := slot_file.read_label(path))):
        raise RequestError(f"{path.name} is not a slot that Paceline saved, so it was kept: use another name")
    _check_key(path, label.key, key)
    if label.n_tokens and not may_lose_tokens:
        raise RequestError(
            f"the slot is empty, perhaps after a sleep or a restart, so {path.name} was kept: "
            "restore it, or erase the slot first to save it empty"
        )


def _check_key(path: Path, saved_by: str, asked_by: str) -> None:
    """A file that was saved with no key is anyone's, and a server with no keys trusts everyone."""
    if saved_by != asked_by and NO_KEY not in (saved_by, asked_by):
        raise ForbiddenError(f"{path.name} was saved with another API key")

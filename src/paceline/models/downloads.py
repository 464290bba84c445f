"""Downloading files into the hub's cache, from wherever an earlier try stopped."""

import errno
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedRandom
from pathlib import Path

import httpx
import huggingface_hub
from filelock import lock_descriptor
from huggingface_hub import constants

from paceline.core.errors import FileError
from paceline.core.paths import replacing
from paceline.core.progress import LoadProgress
from paceline.models.files import open_model
from paceline.models.hub_cache import caches, endpoint, repo_folder
from paceline.models.hub_client import NOT_THE_HUB, HubClient, PassingError, RemoteFile, retrying, wait_until

log = logging.getLogger(__name__)

PARTIAL = ".paceline-partial"
_START_BYTES = 64


def download_files(client: HubClient, names: Sequence[str]) -> list[Path]:
    """Returns the hub's present versions, in one snapshot. What a cache already has is not fetched."""
    if outside := [name for name in names if {"", ".."}.intersection(name.split("/"))]:
        raise FileError(f"{outside[0]} is no name of a file in a repository")
    files = [client.describe(name) for name in names]
    if len({file.commit for file in files}) > 1:
        raise FileError("the repository has just changed: try again")
    folders = [repo_folder(cache, client.repo) for cache in caches()]
    folder = max(folders, key=lambda one: sum(_holds(one, file) for file in files))
    try:
        for file in files:
            if not _is_whole(_snapshot_path(folder, file), file):
                _add(client, folder, file)
    except OSError as error:
        raise FileError(f"cannot write to {folder}: {error.strerror}") from None
    with suppress(OSError), replacing(folder / "refs" / "main") as unfinished:
        unfinished.write_text(files[0].commit)
    return [_snapshot_path(folder, file) for file in files]


def is_of_its_kind(path: Path) -> bool:
    """Whether the file is there, and is not a web page under another file's name."""
    try:
        with path.open("rb") as file:
            return _can_begin(path.name, file.read(_START_BYTES))
    except OSError:
        return False


def _can_begin(name: str, start: bytes) -> bool:
    if name.endswith(".gguf"):
        return start.startswith(b"GGUF")
    return not re.match(rb"\W*<(!doctype|html|head|\?xml)", start, re.IGNORECASE)


def _snapshot_path(folder: Path, file: RemoteFile) -> Path:
    return folder / "snapshots" / file.commit / file.name


def _holds(folder: Path, file: RemoteFile) -> bool:
    return _is_whole(_snapshot_path(folder, file), file) or _is_whole(folder / "blobs" / file.etag, file)


def _is_whole(path: Path, file: RemoteFile) -> bool:
    """A model of another size counts if it opens, since its user may have edited it."""
    try:
        with path.open("rb") as opened:
            if not _can_begin(file.name, opened.read(_START_BYTES)):
                return False
        return path.stat().st_size == file.size or bool(open_model(path))
    except (OSError, FileError):
        return False


def _add(client: HubClient, folder: Path, file: RemoteFile) -> None:
    blob, path = folder / "blobs" / file.etag, _snapshot_path(folder, file)
    if not _is_whole(blob, file):
        if file.size > constants.MAX_HTTP_DOWNLOAD_SIZE:
            return _fetch_huge(client, folder.parent, file, again=blob.exists())
        _fetch(client, file, blob)
    with replacing(path) as unfinished:
        try:
            unfinished.symlink_to(Path(*[".."] * (file.name.count("/") + 2), "blobs", blob.name))
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS):
                raise
            blob.rename(unfinished)  # Where there are no links, a snapshot has the file itself.
    return None


def _fetch_huge(client: HubClient, cache: Path, file: RemoteFile, *, again: bool) -> None:
    """It comes only by the hub's own protocol."""
    try:
        huggingface_hub.hf_hub_download(
            client.repo, file.name, revision=file.commit, cache_dir=cache, force_download=again,
            token=client.token, endpoint=endpoint(),
        )  # fmt: skip
    except Exception as error:  # That client lets the errors of its libraries through.
        raise FileError(" ".join(str(error).split())) from None


def _fetch(client: HubClient, file: RemoteFile, blob: Path) -> None:
    blob.parent.mkdir(parents=True, exist_ok=True)
    path = blob.with_name(blob.name + PARTIAL)
    while not _is_whole(blob, file):
        with path.open("ab+") as partial:
            # Another server may be fetching the same file.
            wait_until(lambda: lock_descriptor(partial.fileno(), blocking=False))
            if not (path.exists() and os.path.samestat(path.stat(), os.fstat(partial.fileno()))):
                continue  # It has finished or dropped this one.
            try:
                _fill(client, file, partial)
                _verify(file, partial)
            except FileError:
                if not partial.seek(0, os.SEEK_END):
                    path.unlink()
                raise
            path.replace(blob)
            return


def _fill(client: HubClient, file: RemoteFile, partial: BufferedRandom) -> None:
    def get_further() -> None:
        start = partial.seek(0, os.SEEK_END)
        try:
            _append(client, file, partial, start)
        except PassingError:
            if partial.seek(0, os.SEEK_END) <= start:
                raise

    log.info("Downloading %.0f MB of %s", (file.size - partial.seek(0, os.SEEK_END)) / 1e6, file.name)
    try:
        while partial.seek(0, os.SEEK_END) < file.size:
            retrying(get_further)
    except PassingError as error:
        raise FileError(f"{error}. The next try of {file.name} goes on from where this stopped") from None


def _append(client: HubClient, file: RemoteFile, partial: BufferedRandom, start: int) -> None:
    """What is already there is never lost to a bad reply. It is passed over in one that begins anew."""
    progress = LoadProgress(file.name, verb="Downloaded")
    with client.reading(file.name, start) as reply:
        at = start if reply.status_code == httpx.codes.PARTIAL_CONTENT else 0
        pieces = reply.iter_bytes()
        first = b""
        while len(first) < _START_BYTES and (piece := next(pieces, b"")):
            first += piece
        if not (at or _can_begin(file.name, first)):
            raise PassingError(f"what came is not the file: {NOT_THE_HUB}")
        for piece in itertools.chain([first], pieces):
            partial.write(piece[max(start - at, 0) :])
            at += len(piece)
            progress((at - start) / (file.size - start))
            if at > file.size:
                return
    if at < file.size:
        raise PassingError("the file ends early")


def _verify(file: RemoteFile, partial: BufferedRandom) -> None:
    size = partial.seek(0, os.SEEK_END)
    partial.seek(0)
    has_checksum = re.fullmatch("[0-9a-f]{64}", file.etag)
    if size != file.size or (
        has_checksum and hashlib.file_digest(partial, "sha256").hexdigest() != file.etag
    ):
        partial.truncate(0)
        raise FileError(f"{file.name} came damaged, and was dropped: try again")

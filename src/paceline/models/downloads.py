"""Downloading a file into the hub's cache, from wherever an earlier try stopped.

The hub's client starts each try afresh, so it is only asked to link a file that is already there.
"""

import fcntl
import hashlib
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import httpx
import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from paceline.core.errors import FileError
from paceline.core.progress import LoadProgress
from paceline.models.hub_cache import caches, endpoint, repo_folder

log = logging.getLogger(__name__)

_MOST_IDLE_TRIES = 3  # in a row that bring nothing
_TIMEOUT_SECONDS = 20


def download_file(repo: str, name: str, *, offline: bool, token: str | None) -> Path:
    """Returns the hub's present version of the file, or a cached one if the hub is out of reach."""
    url = huggingface_hub.hf_hub_url(repo, name, endpoint=endpoint())
    if offline or constants.HF_HUB_OFFLINE:
        if not (cached := _cached(repo, name)):
            raise FileError(f"{name} of {repo} has not been downloaded, and --offline is set")
        return cached
    try:
        about = huggingface_hub.get_hf_file_metadata(url, token=token, endpoint=endpoint())
    except Exception:
        if not (cached := _cached(repo, name)):
            raise
        return cached
    if not (about.size is not None and re.fullmatch(r"[\w-]+", about.etag or "")):
        raise FileError(f"the hub does not give the size and the checksum of {name}")
    holding = (cache for cache in caches() if (repo_folder(cache, repo) / "blobs" / str(about.etag)).exists())
    if not (cache := next(holding, None) or _holding_snapshot(repo, name, str(about.commit_hash))):
        blob = repo_folder(cache := caches()[0], repo) / "blobs" / str(about.etag)
        if (
            about.size <= constants.MAX_HTTP_DOWNLOAD_SIZE
        ):  # A larger file comes only by the hub's own protocol.
            _fetch(url, build_hf_headers(token=token), blob, about.size)
    return Path(
        huggingface_hub.hf_hub_download(repo, name, cache_dir=cache, token=token, endpoint=endpoint())
    )


def _holding_snapshot(repo: str, name: str, commit: str) -> Path | None:
    """Where links cannot be made, a cache has the files themselves in its snapshots."""
    return next(
        (one for one in caches() if (repo_folder(one, repo) / "snapshots" / commit / name).exists()), None
    )


def _cached(repo: str, name: str) -> Path | None:
    for cache in caches():
        with suppress(LocalEntryNotFoundError):
            return Path(huggingface_hub.hf_hub_download(repo, name, cache_dir=cache, local_files_only=True))
    return None


def _fetch(url: str, headers: dict[str, str], blob: Path, size: int) -> None:
    blob.parent.mkdir(parents=True, exist_ok=True)
    with (partial := blob.with_suffix(".partial")).open("ab+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # Another server may be fetching the same file.
        if not blob.exists():
            _fill(file, url, headers, size)
            file.seek(0)
            if len(blob.name) == 64 and hashlib.file_digest(file, "sha256").hexdigest() != blob.name:
                partial.unlink()
                raise FileError(f"the download of {url} is damaged, and was dropped: try again")
            partial.replace(blob)
        for leftover in blob.parent.glob(f"{blob.name}.*"):
            leftover.unlink(missing_ok=True)


def _fill(file: BinaryIO, url: str, headers: dict[str, str], size: int) -> None:
    name, n_idle_tries = url.rpartition("/")[2], 0
    log.info("Downloading %.0f MB of %s", (size - file.seek(0, 2)) / 1e6, name)
    while (start := file.seek(0, 2)) < size:
        asked = headers | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        progress, failure = LoadProgress(name, verb="Downloaded"), "it ends early"
        try:
            with httpx.stream(
                "GET", url, headers=asked, follow_redirects=True, timeout=_TIMEOUT_SECONDS
            ) as reply:
                if reply.raise_for_status().status_code != httpx.codes.PARTIAL_CONTENT:
                    file.truncate(file.seek(0))
                for piece in reply.iter_bytes():
                    file.write(piece)
                    progress(max(file.tell() - start, 0) / (size - start))
        except httpx.TransportError as error:
            failure = str(error)
        if (n_idle_tries := 0 if file.seek(0, 2) > start else n_idle_tries + 1) >= _MOST_IDLE_TRIES:
            raise FileError(
                f"cannot download {name}: {failure}. The next try goes on from where this stopped"
            )

"""Where the hub is, and where its files are kept. llama-server's variables come before the hub's own."""

import glob
import os
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants


def endpoint() -> str:
    return (os.environ.get("MODEL_ENDPOINT") or constants.ENDPOINT).rstrip("/")


def caches() -> list[Path]:
    """All are searched, and new files go into the first."""
    folders = os.environ.get("LLAMA_CACHE"), constants.HF_HUB_CACHE
    return [Path(folder).expanduser() for folder in folders if folder]


def repo_folder(cache: Path, repo: str) -> Path:
    return cache / f"models--{repo.replace('/', '--')}"


def cached_repos() -> list[str]:
    folders = (folder.name for cache in caches() for folder in cache.glob("models--*"))
    return sorted({name.removeprefix("models--").replace("--", "/", 1) for name in folders})


def snapshots(repo: str) -> list[Path]:
    """Returns the folder of each commit that has been seen, the newest first.

    A folder has only the files that were asked for while its commit was the present one.
    """
    found = [one for cache in caches() for one in repo_folder(cache, repo).glob("snapshots/*")]
    return sorted(found, key=_recency, reverse=True)


def files_in(snapshot: Path) -> list[str]:
    """Hidden folders are left out, since another start may be writing in one."""
    names = glob.glob("**/*.gguf", root_dir=snapshot, recursive=True)
    return sorted(Path(name).as_posix() for name in names)


def cached_files(repo: str) -> list[str]:
    return [name for snapshot in snapshots(repo) for name in files_in(snapshot)]


def _recency(snapshot: Path) -> tuple[bool, float]:
    is_present, changed = False, 0.0
    with suppress(OSError):
        changed = snapshot.stat().st_mtime
        is_present = (snapshot.parents[1] / "refs" / "main").read_bytes().strip() == os.fsencode(
            snapshot.name
        )
    return is_present, changed

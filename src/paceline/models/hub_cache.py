"""Where the hub is, and where its files are kept. llama-server's variables come before the hub's own."""

import os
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


def cached_files(repo: str) -> list[str]:
    snapshots = [repo_folder(cache, repo) / "snapshots" for cache in caches()]
    return [
        "/".join(path.relative_to(one).parts[1:]) for one in snapshots for path in one.glob("*/**/*.gguf")
    ]

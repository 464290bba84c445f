"""Models from the Hugging Face hub, kept in its usual cache."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from paceline.core.errors import ModelError
from paceline.core.settings import Source
from paceline.models.files import open_model, part_names
from paceline.models.heads import name_similarity

_PREFERRED_QUANTS = ("Q4_K_M", "Q8_0")


def download(repo: str, names: Sequence[str], *, offline: bool, token: str | None = None) -> list[Path]:
    with _explained(repo):
        return [
            Path(huggingface_hub.hf_hub_download(repo, name, local_files_only=offline, token=token))
            for name in names
        ]


def download_model(reference: str, source: Source, *, with_head: bool) -> tuple[Path, Path | None]:
    """Downloads the model that `repo[:quant]` names, and the repository's separate head if it needs one."""
    repo, _, quant = reference.partition(":")
    names = _list_files(repo, source)
    model = _download_parts(repo, name := source.hf_file or choose_file(repo, names, quant), source)
    if not (with_head and _heads(names)) or open_model(model).has_head:
        return model, None
    return model, _download_parts(
        repo, max(_heads(names), key=lambda head: name_similarity(head, name)), source
    )


def download_drafter(reference: str, source: Source) -> Path:
    """Downloads the repository's separate head, or its model if it has no such head."""
    repo, _, quant = reference.partition(":")
    heads = _heads(names := _list_files(repo, source))
    name = (
        max(heads, key=lambda head: quant.lower() in head.lower())
        if heads
        else choose_file(repo, names, quant)
    )
    return _download_parts(repo, name, source)


def choose_file(repo: str, names: Sequence[str], quant: str) -> str:
    """Returns the first part of the model with this quantisation, or with a usual one if none is given."""
    models = sorted(
        {
            part_names(name)[0]
            for name in names
            if name.endswith(".gguf") and not re.search(r"^mtp-|mmproj|imatrix", PurePosixPath(name).name)
        },
        key=lambda name: (len(name), name),
    )
    if not models:
        raise ModelError(f"{repo} has no GGUF model")
    for wanted in [quant] if quant else _PREFERRED_QUANTS:
        tag = re.compile(rf"(^|[-./_]){re.escape(wanted)}[-./]", re.IGNORECASE)
        if match := next(filter(tag.search, models), None):
            return match
    if quant:
        raise ModelError(f"{repo} has no {quant} file. It has: {', '.join(sorted(models))}")
    return models[0]


def _heads(names: Sequence[str]) -> list[str]:
    return [name for name in names if PurePosixPath(name).match("mtp-*.gguf")]


def _download_parts(repo: str, name: str, source: Source) -> Path:
    return download(repo, part_names(name), offline=source.offline, token=source.hf_token)[0]


def _list_files(repo: str, source: Source) -> list[str]:
    """Returns the repository's files, or only those already downloaded if the hub is out of reach."""
    with _explained(repo):
        try:
            if not source.offline:
                return huggingface_hub.list_repo_files(repo, token=source.hf_token)
        except Exception:
            if not (cached := _cached_files(repo)):
                raise
            return cached
    if not (cached := _cached_files(repo)):
        raise ModelError(f"{repo} has not been downloaded, and --offline is set")
    return cached


def _cached_files(repo: str) -> list[str]:
    snapshots = Path(HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    return ["/".join(path.relative_to(snapshots).parts[1:]) for path in snapshots.glob("*/**/*.gguf")]


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except GatedRepoError:
        raise ModelError(f"{repo} is gated: accept its terms on the hub and set HF_TOKEN") from None
    except RepositoryNotFoundError:
        raise ModelError(f"the hub has no repository {repo}; for a private one, set HF_TOKEN") from None
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise ModelError(f"cannot download {repo}: {' '.join(str(error).split())}") from None

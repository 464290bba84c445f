"""Choosing a model's files in a repository of the Hugging Face hub."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from paceline.core.drafter_names import SPEC_TYPES
from paceline.core.errors import FileError, ModelError
from paceline.core.settings import DRAFTERS, Source
from paceline.models.downloads import download_file
from paceline.models.files import open_model
from paceline.models.hub_cache import cached_files, endpoint
from paceline.models.names import has_quant, is_model, name_similarity, part_names, source_in
from paceline.models.projectors import best_projector

log = logging.getLogger(__name__)

_PREFERRED_QUANTS = ("Q4_K_M", "Q8_0")


class Downloaded(NamedTuple):
    model: Path
    head: Path | None  # in a file of its own
    layer_drafter: Path | None


def download(repo: str, names: Sequence[str], *, offline: bool, token: str | None = None) -> list[Path]:
    with _explained(repo):
        return [download_file(repo, name, offline=offline, token=token) for name in names]


def download_model(reference: str, source: Source, sources: Sequence[str]) -> Downloaded:
    """Downloads the model that `repo[:quant]` names, and the repository's drafters for these sources."""
    repo, _, quant = reference.partition(":")
    names = _list_files(repo, source)
    model = _download_parts(repo, name := source.hf_file or choose_file(repo, names, quant), source)

    def nearest(drafters: Sequence[str]) -> str:
        return max(drafters, key=lambda one: (has_quant(one, quant), name_similarity(one, name)))

    head = None
    if "head" in sources and _heads(names) and not open_model(model).has_head:
        head = _download_parts(repo, nearest(_heads(names)), source)
    if not (offered := _layer_drafters(names, sources)):
        return Downloaded(model, head, None)
    if sources != DRAFTERS:  # They are large, so they are fetched only if a flag has asked for them.
        return Downloaded(model, head, _download_parts(repo, nearest(offered), source))
    try:
        if asked_before := sorted(set(offered).intersection(cached_files(repo))):
            return Downloaded(model, head, _download_parts(repo, nearest(asked_before), source))
        wanted = SPEC_TYPES[source_in(offer := nearest(offered)) or ""]
        log.info(
            "%s also has the drafter %s. One start with --spec-type %s downloads it.", repo, offer, wanted
        )
    except ModelError as error:
        log.warning("Not using a drafter: %s", error)
    return Downloaded(model, head, None)


def download_drafter(reference: str, source: Source, sources: Sequence[str]) -> Path:
    """Downloads the repository's separate head, or else its model.

    A drafter that reads layers is taken instead if a flag names its type, or if there is neither.
    """
    repo, _, quant = reference.partition(":")
    names = _list_files(repo, source)
    drafters = _heads(names)
    if sources != DRAFTERS or not (drafters or any(map(is_model, names))):
        drafters = _layer_drafters(names, sources) or drafters
    name = (
        max(drafters, key=lambda one: has_quant(one, quant)) if drafters else choose_file(repo, names, quant)
    )
    return _download_parts(repo, name, source)


def download_projector(reference: str, source: Source) -> Path | None:
    """Downloads the repository's projector, if it has one. The model can do without, so faults only warn."""
    repo = reference.partition(":")[0]
    try:
        name = best_projector(_list_files(repo, source))
        return _download_parts(repo, name, source) if name else None
    except ModelError as error:
        log.warning("Not using a projector: %s", error)
        return None


def choose_file(repo: str, names: Sequence[str], quant: str) -> str:
    """Returns the first part of the model with this quantisation, or with a usual one if none is given."""
    models = sorted(
        {part_names(name)[0] for name in names if is_model(name)}, key=lambda name: (len(name), name)
    )
    if not models:
        raise ModelError(f"{repo} has no GGUF model")
    for wanted in [quant] if quant else _PREFERRED_QUANTS:
        if match := next((name for name in models if has_quant(name, wanted)), None):
            return match
    if quant:
        raise ModelError(f"{repo} has no {quant} file. It has: {', '.join(sorted(models))}")
    return models[0]


def _heads(names: Sequence[str]) -> list[str]:
    return [name for name in names if PurePosixPath(name).match("mtp-*.gguf")]


def _layer_drafters(names: Sequence[str], sources: Sequence[str]) -> list[str]:
    return [name for name in names if source_in(name) in sources and not is_model(name)]


def _download_parts(repo: str, name: str, source: Source) -> Path:
    return download(repo, part_names(name), offline=source.offline, token=source.hf_token)[0]


def _list_files(repo: str, source: Source) -> list[str]:
    """Returns the repository's files, or only those already downloaded if the hub is out of reach."""
    with _explained(repo):
        try:
            if not source.offline:
                return huggingface_hub.HfApi(endpoint()).list_repo_files(repo, token=source.hf_token)
        except Exception:
            if not (cached := cached_files(repo)):
                raise
            return cached
    if not (cached := cached_files(repo)):
        raise ModelError(f"{repo} has not been downloaded, and --offline is set")
    return cached


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except GatedRepoError:
        raise ModelError(f"{repo} is gated: accept its terms on the hub and set HF_TOKEN") from None
    except RepositoryNotFoundError:
        raise ModelError(f"the hub has no repository {repo}; for a private one, set HF_TOKEN") from None
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise FileError(f"cannot download {repo}: {' '.join(str(error).split())}") from None

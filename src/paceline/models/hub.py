"""Choosing a model's files in a repository of the Hugging Face hub."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from paceline.core.drafter_names import SPEC_TYPES
from paceline.core.errors import ModelError
from paceline.core.settings import DRAFTERS, Source
from paceline.models.files import open_model
from paceline.models.hub_cache import cached_files
from paceline.models.names import (
    choose_file,
    has_quant,
    is_model,
    name_similarity,
    source_in,
    usual_quant,
)
from paceline.models.projectors import best_projector
from paceline.models.repositories import Repositories, on_disk

log = logging.getLogger(__name__)


class Downloaded(NamedTuple):
    model: Path | None = None
    head: Path | None = None  # in a file of its own
    layer_drafter: Path | None = None
    projector: Path | None = None
    named_drafter: Path | None = None


def download(source: Source, drafter: str | None, sources: Sequence[str], *, sees: bool) -> Downloaded:
    """Downloads what `-hf` names, with its drafters for these sources and any projector.

    `drafter` is the `repo[:quant]` of a drafter to take in place of the model's own.
    """
    hub, found = Repositories(source), Downloaded()
    if source.hf_repo:
        found = _model_with_companions(hub, source.hf_repo, source.hf_file, () if drafter else sources, sees)
    if not drafter:
        return found
    repo, _, quant = drafter.partition(":")
    name = choose_drafter(repo, hub.ask_for_names(repo), quant, sources)
    return found._replace(named_drafter=hub.needed(repo, partial(_named, repo, name)))


def _model_with_companions(
    hub: Repositories, reference: str, file: str | None, sources: Sequence[str], sees: bool
) -> Downloaded:
    repo, _, quant = reference.partition(":")
    model = open_model(_model(hub, repo, quant, file))
    if model.is_encoder:
        return Downloaded(model.path)

    def nearest(drafters: Sequence[str]) -> str | None:
        return max(
            drafters,
            key=lambda one: (has_quant(one, quant), name_similarity(one, model.path.name)),
            default=None,
        )

    def layer_drafter() -> Path | None:
        """They are large, so one is fetched only if a flag has asked for it, now or before."""
        offer = nearest(_layer_drafters(hub.known_names(repo), sources))
        if offer and sources != DRAFTERS:
            try:
                return hub.needed(repo, lambda names: nearest(_layer_drafters(names, sources)))
            except ModelError as error:
                log.warning("Not using a drafter: %s", error)
                return None
        if asked_before := set(_layer_drafters(cached_files(repo), sources)):
            return hub.optional(repo, lambda names: nearest(sorted(asked_before.intersection(names))))
        if offer:
            wanted = SPEC_TYPES[source_in(offer) or ""]
            log.info(
                "%s also has the drafter %s. One start with --spec-type %s downloads it.", repo, offer, wanted
            )
        return None

    lacks_head = "head" in sources and not model.has_head
    head = hub.optional(repo, lambda names: nearest(_heads(names))) if lacks_head else None
    projector = hub.optional(repo, best_projector) if sees else None
    return Downloaded(model.path, head, layer_drafter(), projector)


def choose_drafter(repo: str, names: Sequence[str], quant: str, sources: Sequence[str]) -> str:
    """Returns the repository's separate head, or else its model.

    A drafter that reads layers is taken instead if a flag names its type, or if there is neither.
    """
    drafters = _heads(names)
    if sources != DRAFTERS or not (drafters or any(map(is_model, names))):
        drafters = _layer_drafters(names, sources) or drafters
    return (
        max(drafters, key=lambda one: has_quant(one, quant)) if drafters else choose_file(repo, names, quant)
    )


def _model(hub: Repositories, repo: str, quant: str, file: str | None) -> Path:
    """With no `quant`, an unusual one on disk stands in for the hub's usual one only if that fails."""
    if file:
        return hub.needed(repo, partial(_named, repo, file))
    known = cached_files(repo)
    if not (quant or usual_quant(known)):
        known = hub.ask_for_names(repo)
    try:
        return hub.needed(
            repo, lambda names: choose_file(repo, names, quant or usual_quant([*names, *known]))
        )
    except ModelError as error:
        if not (other := on_disk(repo, partial(choose_file, repo, quant=quant))):
            raise
        log.warning("Using %s, which is on disk: %s", other.name, error)
        return other


def _named(repo: str, name: str, names: Sequence[str]) -> str:
    if name not in names:
        raise ModelError(f"{repo} has no file {name}")
    return name


def _heads(names: Sequence[str]) -> list[str]:
    return [name for name in names if PurePosixPath(name).match("mtp-*.gguf")]


def _layer_drafters(names: Sequence[str], sources: Sequence[str]) -> list[str]:
    return [name for name in names if source_in(name) in sources and not is_model(name)]

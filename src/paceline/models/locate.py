"""From the settings to the files to load.

The hub's client and the GGUF writer are imported only when needed: a server keeps what it imports.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paceline.core.cache_folder.receipts import keeping
from paceline.core.errors import ModelError
from paceline.core.paths import cache_folder
from paceline.core.settings import DRAFTERS, Drafting, Files, Settings, Source
from paceline.models.files import ModelFile, open_model
from paceline.models.heads import as_head_or_model, find_head
from paceline.models.layer_drafters import checked_layer_drafter, find_layer_drafter
from paceline.models.projectors import projector_beside

log = logging.getLogger(__name__)

DEMO_NAME = "smollm2-360m-mtp-demo-1-Q8_0.gguf"  # raise the number when its contents change


@dataclass(frozen=True)
class Located:
    name: str
    target: ModelFile
    head: ModelFile | None = None  # `target` itself for a built-in head
    draft_model: ModelFile | None = None  # in place of a head
    layer_drafter: ModelFile | None = None  # alone, or beside a head
    projector: Path | None = None  # It has not been opened, and may not exist.

    @property
    def drafters(self) -> list[ModelFile]:
        return [file for file in (self.head, self.draft_model, self.layer_drafter) if file]

    def required_by(self, drafting: Drafting) -> "Located":
        """Leaves out a layer drafter that was only found, for which nothing else is to give up memory."""
        is_asked_for = drafting.path or drafting.repo or drafting.sources != DRAFTERS
        return self if is_asked_for else replace(self, layer_drafter=None)

    @property
    def paths(self) -> Files:
        drafters = self.head, self.draft_model, self.layer_drafter
        head, draft_model, layer_drafter = (file.path if file else None for file in drafters)
        return Files(self.name, self.target.path, head, draft_model, layer_drafter, self.projector)


def reopen(files: Files, drafting: Drafting) -> Located:
    target = open_model(files.target)
    found = Located(files.name, target, projector=files.projector)
    if target.is_encoder or not drafting.is_enabled:
        return found
    if files.head == files.target:
        found, files = replace(found, head=find_head(target)), files._replace(head=None)
    for path in filter(None, (files.head, files.draft_model, files.layer_drafter)):
        found = with_drafter(found, path, drafting.sources)
    return found


def locate(source: Source, drafting: Drafting, *, sees: bool = False) -> Located:
    """A head or a draft model that a flag names is used alone. So is any named drafter for fixed drafts.

    With `sees`, a projector is looked for too.
    """
    sources, named = drafting.sources if drafting.is_enabled else (), drafting.path
    named_repo = drafting.repo if drafting.is_enabled else None
    path = hub_head = hub_drafter = projector = None
    if source.hf_repo or named_repo:
        from paceline.models.hub import download

        wanted = () if named and not named_repo else sources
        path, hub_head, hub_drafter, projector, from_repo = download(source, named_repo, wanted, sees=sees)
        named = from_repo or named
    target = _open_target(path or source.model or _demo(source.offline))
    found = Located(source.alias or source.hf_repo or target.path.name, target)
    if target.is_encoder:
        return found
    if sees:
        found = replace(found, projector=projector if source.hf_repo else projector_beside(target.path))
    if named and set(sources) - {"copies", "phrases"}:
        found = with_drafter(found, named, sources)
        if not found.layer_drafter or drafting.fixed:
            return found
    if "head" in sources:
        found = with_drafter(found, hub_head, sources) if hub_head else replace(found, head=find_head(target))
    if named or (found.drafters and drafting.fixed):
        return found
    return replace(found, layer_drafter=find_layer_drafter(target, sources, hub_drafter))


def find_files(settings: Settings, found: Files | None = None) -> Located:
    """Finds the projector too. `found` are the files that an earlier worker found."""
    if found:
        return reopen(found, settings.drafting)
    media = settings.media
    files = locate(settings.source, settings.drafting, sees=media.has_projector and not media.projector)
    if media.has_projector and media.projector and not files.target.is_encoder:
        return replace(files, projector=media.projector)
    return files


def with_drafter(found: Located, path: Path, sources: Sequence[str]) -> Located:
    """Adds the drafter in this file, of whichever kind it is, or raises with the reason why it cannot."""
    file = open_model(path)
    if file.reads_layers:
        return replace(found, layer_drafter=checked_layer_drafter(file, found.target, sources))
    head, draft_model = as_head_or_model(file, found.target, sources)
    return replace(found, head=head, draft_model=draft_model)


def _open_target(path: Path) -> ModelFile:
    target = open_model(path)
    if target.is_only_head or target.reads_layers:
        what = "an MTP head" if target.is_only_head else "a drafter"
        raise ModelError(f"{path} is only {what}: name its model with -m, and this file with -md")
    if target.architecture == "clef":
        raise ModelError(f"{path} is a decision model, and Paceline serves only those that generate text")
    return target


def _demo(offline: bool) -> Path:
    log.info("No model was named, so this is the demo: SmolLM2-360M-Instruct. Name yours with -m or -hf.")
    path = cache_folder() / DEMO_NAME
    if not path.exists():
        from paceline.models.demo import assemble_demo

        log.info("Downloading 720 MB and assembling %s, once", path)
        try:
            with keeping(path) as unfinished:
                assemble_demo(unfinished, offline=offline)
        except OSError as error:
            raise ModelError(f"cannot write the demo to {path}: {error.strerror}") from None
    return path

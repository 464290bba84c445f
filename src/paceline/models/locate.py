"""From the settings to the files to load.

The hub's client and the GGUF writer are imported only when needed: a server keeps what it imports.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

from paceline.core.errors import ModelError
from paceline.core.paths import cache_folder
from paceline.core.settings import Drafting, Files, Source
from paceline.models.files import ModelFile, open_model
from paceline.models.heads import find_head, open_drafter

log = logging.getLogger(__name__)

DEMO_NAME = "smollm2-360m-mtp-demo-1-Q8_0.gguf"  # raise the number when its contents change


@dataclass(frozen=True)
class Located:
    name: str
    target: ModelFile
    head: ModelFile | None  # `target` itself for a built-in head
    draft_model: ModelFile | None = None  # in place of a head

    @property
    def paths(self) -> Files:
        head, draft_model = (file.path if file else None for file in (self.head, self.draft_model))
        return Files(self.name, self.target.path, head, draft_model)


def reopen(files: Files, drafting: Drafting) -> Located:
    target = open_model(files.target)
    if not drafting.is_enabled:
        return Located(files.name, target, None)
    if files.target == files.head:
        return Located(files.name, target, find_head(target))
    if path := files.head or files.draft_model:
        return Located(files.name, target, *open_drafter(path, target, drafting.sources))
    return Located(files.name, target, None)


def locate(source: Source, drafting: Drafting) -> Located:
    wants_head = "head" in drafting.sources and drafting.is_enabled
    head_path = drafting.path
    if drafting.repo and drafting.is_enabled:
        from paceline.models.hub import download_drafter

        head_path = download_drafter(drafting.repo, source)
    if source.hf_repo:
        from paceline.models.hub import download_model

        path, hub_head = download_model(source.hf_repo, source, with_head=wants_head and not head_path)
        head_path = head_path or hub_head
    else:
        path = source.model or _demo(source.offline)
    target = open_model(path)
    if target.is_only_head:
        raise ModelError(f"{path} is only an MTP head: name its model with -m, and this file with -md")
    if target.architecture == "clef":
        raise ModelError(f"{path} is a decision model, and Paceline serves only those that generate text")
    name = source.alias or source.hf_repo or target.path.name
    if head_path and drafting.is_enabled and {"head", "model"} & set(drafting.sources):
        return Located(name, target, *open_drafter(head_path, target, drafting.sources))
    return Located(name, target, find_head(target) if wants_head else None)


def _demo(offline: bool) -> Path:
    log.info("No model was named, so this is the demo: SmolLM2-360M-Instruct. Name yours with -m or -hf.")
    path = cache_folder() / DEMO_NAME
    if not path.exists():
        from paceline.models.demo import assemble_demo

        log.info("Downloading 720 MB and assembling %s, once", path)
        try:
            assemble_demo(path, offline=offline)
        except OSError as error:
            raise ModelError(f"cannot write the demo to {path}: {error.strerror}") from None
    return path

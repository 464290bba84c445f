"""From the settings to the files to load.

The hub's client and the GGUF writer are imported only when needed: a server keeps what it imports.
"""

import logging
from dataclasses import dataclass
from pathlib import Path

from paceline.core.errors import ModelError
from paceline.core.paths import cache_folder
from paceline.core.settings import Settings
from paceline.models.files import ModelFile, open_model
from paceline.models.heads import find_head, sort_named

log = logging.getLogger(__name__)

DEMO_NAME = "smollm2-360m-mtp-demo-1-Q8_0.gguf"  # raise the number when its contents change


@dataclass(frozen=True)
class Located:
    name: str
    target: ModelFile
    head: ModelFile | None  # `target` itself for a built-in head
    draft_model: ModelFile | None = None  # in place of a head


def locate(settings: Settings) -> Located:
    wants_head = "head" in settings.drafters and settings.may_draft
    head_path = settings.head
    if settings.head_repo and settings.may_draft:
        from paceline.models.hub import download_drafter

        head_path = download_drafter(settings.head_repo, settings)
    if settings.hf_repo:
        from paceline.models.hub import download_model

        path, hub_head = download_model(settings.hf_repo, settings, with_head=wants_head and not head_path)
        head_path = head_path or hub_head
    else:
        path = settings.model or _demo(settings.offline)
    target = open_model(path)
    if target.is_only_head:
        raise ModelError(f"{path} is only an MTP head: name its model with -m, and this file with -md")
    if target.architecture == "clef":
        raise ModelError(f"{path} is a decision model, and Paceline serves only those that generate text")
    name = settings.alias or settings.hf_repo or target.path.name
    if head_path and settings.may_draft and {"head", "model"} & set(settings.drafters):
        return Located(name, target, *sort_named(head_path, target, settings))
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

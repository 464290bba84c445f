"""Which of a model's drafters get loaded, and what is said when none does."""

import logging
from contextlib import ExitStack
from pathlib import Path

from paceline.core.drafter_names import LAYER_SOURCES
from paceline.core.errors import ModelError
from paceline.core.settings import DRAFTERS, Drafting, Settings
from paceline.models.locate import Located
from paceline.native.context import Context
from paceline.worker.drafting.drafter import Drafter
from paceline.worker.drafting.pair import Pair
from paceline.worker.drafting.phrases import Phrases
from paceline.worker.loading.drafters import DrafterLoader
from paceline.worker.loading.footprint import DrafterParts
from paceline.worker.loading.phrase_file import phrase_table
from paceline.worker.loading.weights import Weights

log = logging.getLogger(__name__)


def load_drafters(
    files: Located, settings: Settings, target: Context, weights: Weights, resources: ExitStack, derived: Path
) -> tuple[Drafter, list[DrafterParts]]:
    """Returns them as one drafter, with what each holds. One that a flag names goes first, and must load."""
    drafting, drafters, parts, faults = settings.drafting, list[Drafter](), list[DrafterParts](), list[str]()
    if not drafting.is_enabled:
        log.info("Decoding plainly: drafting is switched off.")
        return Drafter(), []
    if not target.shape.max_draft_length and (files.drafters or "copies" in drafting.sources):
        return Drafter(), []  # Fitting has said why.
    named = files.draft_model
    if drafting.path or drafting.repo:
        named = named or files.layer_drafter or (files.head if drafting.path else None)
    in_order = sorted(files.drafters, key=lambda file: file is not named)
    for file in in_order:
        try:
            loader = DrafterLoader(file, files, settings, target, weights, resources)
            drafters.append(loader.load())
            parts.append(loader.parts)
        except ModelError as error:
            if file is named:
                raise
            faults.append(f"the model's {'head' if file is files.head else 'drafter'} is not usable: {error}")
    if drafters:
        expects_all = not (drafting.sources == DRAFTERS or named or drafting.fixed)
        for fault in faults + _lacking(files, drafting) * expects_all:
            log.warning("Drafting with one drafter: %s.", fault)
        return Pair(*drafters) if len(drafters) > 1 else drafters[0], parts
    copies = "copies" in drafting.sources
    phrases = copies and "phrases" in drafting.sources and not drafting.fixed
    if reasons := faults if files.drafters else _lacking(files, drafting):
        level = logging.INFO if drafting.sources == DRAFTERS else logging.WARNING
        log.log(level, "%s: %s.", "Drafting without a drafter" if copies else "Decoding plainly", reasons[0])
    if phrases and target.model.vocabulary.spells_any_text:
        table = phrase_table(target.model.vocabulary, derived)
        return Phrases(table, target.shape.max_draft_length), []
    return Drafter(), []


def _lacking(files: Located, drafting: Drafting) -> list[str]:
    """Says which of the sources that are allowed have no file."""
    sources, reasons = set(drafting.sources), []
    if "head" in sources and not files.head:
        reasons.append("the model has no MTP head, and there is no mtp-*.gguf beside it that fits")
    if (kinds := sorted(sources.intersection(LAYER_SOURCES))) and not files.layer_drafter:
        reasons.append(f"-md names no drafter, and there is no {kinds[0]}-*.gguf beside the model that fits")
    if "model" in sources and not files.drafters:
        reasons.append("-md names no draft model")
    return reasons

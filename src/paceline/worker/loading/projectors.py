"""Making room for a projector, and loading it. Whatever goes wrong with it, the model is served without."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from paceline.core.errors import ModelError, PacelineError
from paceline.core.events import Footprint
from paceline.core.settings import Layout, Settings
from paceline.models.files import open_model
from paceline.native.model import Model
from paceline.native.projector import Projector, ProjectorOptions, projector_needs
from paceline.worker.loading.fitting import Fitter
from paceline.worker.loading.threads import default_threads
from paceline.worker.media.store import MediaStore

log = logging.getLogger(__name__)

_LEFT_OUT = "Serving without images or audio: %s."
_CONTEXT_KEPT = 0.5  # A projector may not leave a slot less than this share of its context.


class ProjectorPlan(NamedTuple):
    path: Path
    options: ProjectorOptions
    n_bytes: Mapping[str, int]  # by device

    def added_to(self, memory: Footprint) -> Footprint:
        own = {
            device: {**memory.get(device, {"weights": 0}), "projector": n}
            for device, n in self.n_bytes.items()
        }
        return {**memory, **own}


def plan_projector(
    path: Path | None, settings: Settings, model: Model, batch_size: int
) -> ProjectorPlan | None:
    """An image that must be read in one pass gets no more tokens than a batch, where that can be chosen."""
    if not path:
        return None
    media, compute = settings.media, settings.compute
    gpu = (media.device or next(iter(model.gpus), None)) if media.is_on_gpu else None
    threads = compute.batch_threads or compute.threads or default_threads()
    options = ProjectorOptions(
        None if gpu == "none" else gpu, threads, compute.flash_attention, media.min_tokens, media.max_tokens
    )
    try:
        if open_model(path).architecture != "clip":
            raise ModelError(f"{path} is not a projector")
        needs = projector_needs(path, options)
        if needs.most_tokens_at_once > batch_size:
            log.info("An image gets at most %d tokens. A larger --ubatch-size allows more.", batch_size)
            fewest = options.min_tokens and min(options.min_tokens, batch_size)
            options = options._replace(min_tokens=fewest, max_tokens=batch_size)
            needs = projector_needs(path, options)
        return ProjectorPlan(path, options, needs.n_bytes)
    except PacelineError as error:
        log.warning(_LEFT_OUT, error)
        return None


def layout_with_projector(
    fitter: Fitter, asked: Layout, without: Layout, earlier: Layout | None
) -> Layout | None:
    """`fitter` counts the projector, which may cost slots, some context and the longest drafts.

    It may not cost all drafting, nor be the reason that weights leave a GPU.
    """
    try:
        layout = fitter.fit(asked, earlier)
    except ModelError:
        layout = None
    if (
        layout
        and not fitter.complaints(layout)
        and (_moves_weights(asked, without) or not _moves_weights(asked, layout))
        and bool(layout.max_draft_length) == bool(without.max_draft_length)
        and layout.slot_cells >= _CONTEXT_KEPT * without.slot_cells
    ):
        return layout
    log.warning(_LEFT_OUT, "the projector does not fit in memory. Try a shorter -c, or --no-mmproj-offload")
    return None


def _moves_weights(asked: Layout, fitted: Layout) -> bool:
    before, after = asked.placement, fitted.placement
    return (before.gpu_layers, before.tensor_overrides) != (after.gpu_layers, after.tensor_overrides)


def load_projector(plan: ProjectorPlan | None, model: Model, resources: ExitStack) -> MediaStore | None:
    if not plan:
        return None
    log.info("Loading %s", plan.path)
    try:
        projector = resources.enter_context(closing(Projector(plan.path, model, plan.options)))
    except ModelError as error:
        log.warning(_LEFT_OUT, error)
        return None
    return MediaStore(projector, model.vocabulary)

"""Loading a model and its drafter without their contents, to learn what they would take."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from paceline.core.errors import ModelError
from paceline.core.events import Footprint
from paceline.core.settings import Loading, Placement, Settings
from paceline.models.locate import Located
from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape
from paceline.worker.loading.drafters import DrafterLoader
from paceline.worker.loading.footprint import footprint
from paceline.worker.loading.sizing import snapshot_cap
from paceline.worker.loading.weights import Weights

log = logging.getLogger(__name__)


class DryRun:
    """Measures a model with any shape of context. `model` is as these files and settings load it."""

    def __init__(
        self, files: Located, settings: Settings, resources: ExitStack, loading: Loading | None = None
    ) -> None:
        self._files, self._settings = files, settings
        self._weights = Weights(loading or settings.loading, resources, is_dry_run=True)
        self.model = self._weights.load_target(files, settings.placement)
        if not self.model.is_decoder:
            raise self._not_generative()

    def footprint(
        self, shape: ContextShape, files: Located | None = None, placement: Placement | None = None
    ) -> Footprint:
        files, settings = files or self._files, self._settings
        with ExitStack() as resources:
            model = self._weights.load_target(files, placement or settings.placement)
            target, drafters = resources.enter_context(closing(self._context(model, shape))), []
            for file in files.drafters if shape.max_draft_length else ():
                with suppress(ModelError):  # The real load says what is wrong with the drafter.
                    drafters.append(
                        DrafterLoader(file, files, settings, target, self._weights, resources).dry_run()
                    )
            return footprint(target, drafters)

    def with_possible_drafts(self, shape: ContextShape) -> ContextShape:
        """Lowers the draft cap of a recurrent model that replay does not know."""
        if not (self.model.has_recurrent_state and shape.max_draft_length):
            return shape
        small = replace(shape, n_cells=SMALLEST_CONTEXT * shape.n_slots, device_top_k=0)
        with closing(self._context(self.model, small)) as context:
            if context.replay:
                return shape
            if not context.can_roll_back:
                log.warning("This model's recurrent state cannot be rolled back, so nothing is drafted.")
                return replace(shape, max_draft_length=0)
        return replace(shape, max_draft_length=min(shape.max_draft_length, snapshot_cap(self._settings)))

    def _context(self, model: Model, shape: ContextShape) -> Context:
        context = Context(model, shape)
        if not context.is_causal:
            context.close()
            raise self._not_generative()
        return context

    def _not_generative(self) -> ModelError:
        return ModelError(f"{self._files.target.path} is not a model that generates text token by token")

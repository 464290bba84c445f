"""Loading a model and its drafter without their contents, to learn what they would take."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from paceline.core.errors import ModelError
from paceline.core.events import Footprint
from paceline.core.settings import Settings
from paceline.loading.drafters import DrafterLoader
from paceline.loading.footprint import cache_bytes, footprint
from paceline.loading.weights import Weights
from paceline.models.locate import Located
from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape


class DryRun:
    """Measures a model with any shape of context. `model` is as the first files and settings load it."""

    def __init__(self, files: Located, settings: Settings, resources: ExitStack) -> None:
        self._files, self._settings, self._weights = files, settings, Weights(resources, is_dry_run=True)
        self.model = self._weights.load_target(files, settings)
        if not self.model.is_decoder:
            raise self._not_generative()
        self._state_bytes: int | None = None  # of one copy of one slot's recurrent state
        self._can_roll_back = True

    def footprint(
        self, shape: ContextShape, files: Located | None = None, settings: Settings | None = None
    ) -> Footprint:
        files, settings = files or self._files, settings or self._settings
        with ExitStack() as resources:
            model = self._weights.load_target(files, settings)
            target, contexts = resources.enter_context(closing(self._context(model, shape))), list[Context]()
            if shape.max_draft_length and (files.head or files.draft_model):
                with suppress(ModelError):  # The real load says what is wrong with the drafter.
                    loader = DrafterLoader(files, settings, target, self._weights, resources)
                    contexts = loader.contexts
                    loader.dry_run()
            return footprint(target, contexts, self.snapshot_bytes(shape) or 0)

    def snapshot_bytes(self, shape: ContextShape) -> int | None:
        """Returns the memory that drafts need in order to roll back, or None if libllama cannot do that."""
        if not (self.model.has_recurrent_state and shape.max_draft_length):
            return 0
        if self._state_bytes is None:
            small = replace(shape, n_cells=SMALLEST_CONTEXT, n_slots=1)
            with (
                closing(self._context(self.model, replace(small, max_draft_length=0))) as without,
                closing(self._context(self.model, replace(small, max_draft_length=1))) as with_one,
            ):
                self._state_bytes = cache_bytes(with_one) - cache_bytes(without)
                self._can_roll_back = with_one.max_rollback > 0
        return self._state_bytes * shape.n_slots * shape.max_draft_length if self._can_roll_back else None

    def _context(self, model: Model, shape: ContextShape) -> Context:
        if not (context := Context(model, shape)).is_causal:
            context.close()
            raise self._not_generative()
        return context

    def _not_generative(self) -> ModelError:
        return ModelError(f"{self._files.target.path} is not a model that generates text token by token")

"""Loading a model and its drafter without their contents, to learn what they would take."""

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
from paceline.worker.loading.footprint import cache_bytes, footprint
from paceline.worker.loading.weights import Weights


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
        self._state_bytes: int | None = None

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
            return footprint(target, drafters, self.state_bytes(shape))

    def state_bytes(self, shape: ContextShape) -> int:
        """Returns the size of one slot's recurrent state, which is all that a slot adds to a shared cache."""
        if not (self.model.has_recurrent_state and shape.max_draft_length):
            return 0
        if self._state_bytes is None:
            small = replace(
                shape, n_cells=2 * SMALLEST_CONTEXT, unified=True, max_draft_length=0, device_top_k=0
            )
            with (
                closing(self._context(self.model, replace(small, n_slots=1))) as one,
                closing(
                    self._context(self.model, replace(small, n_slots=2, batch_size=max(2, shape.batch_size)))
                ) as two,
            ):
                self._state_bytes = cache_bytes(two) - cache_bytes(one)
        return self._state_bytes

    def _context(self, model: Model, shape: ContextShape) -> Context:
        context = Context(model, shape)
        if not context.is_causal:
            context.close()
            raise self._not_generative()
        return context

    def _not_generative(self) -> ModelError:
        return ModelError(f"{self._files.target.path} is not a model that generates text token by token")

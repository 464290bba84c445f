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
from paceline.native.shape import ContextShape


class DryRun:
    """Measures one placement of the weights, with any shape of context."""

    def __init__(self, files: Located, settings: Settings, resources: ExitStack) -> None:
        self._files, self._settings, self._weights = files, settings, Weights(resources, is_dry_run=True)
        self.model = self._weights.load(
            files.target, settings.loading, settings.placement, with_head=files.head is files.target
        )
        if not self.model.is_decoder:
            raise self._not_generative()

    def footprint(self, shape: ContextShape) -> Footprint:
        with ExitStack() as resources:
            target = resources.enter_context(closing(self._context(shape)))
            contexts: list[Context] = []
            if shape.max_draft_length and (self._files.head or self._files.draft_model):
                with suppress(ModelError):  # The real load says what is wrong with the drafter.
                    loader = DrafterLoader(self._files, self._settings, target, self._weights, resources)
                    contexts = loader.contexts
                    loader.dry_run()
            return footprint(target, contexts, self.snapshot_share(shape))

    def snapshot_bytes(self, shape: ContextShape) -> int | None:
        """Returns the memory that drafts need in order to roll back, or None if libllama cannot do that."""
        if not (self.model.has_recurrent_state and shape.max_draft_length):
            return 0
        with closing(self._context(shape)) as context:
            if context.max_rollback < shape.max_draft_length:
                return None
        return self._cache_bytes(shape) - self._cache_bytes(replace(shape, max_draft_length=0))

    def snapshot_share(self, shape: ContextShape) -> float:
        return (size := self.snapshot_bytes(shape) or 0) and size / self._cache_bytes(shape)

    def _cache_bytes(self, shape: ContextShape) -> int:
        with closing(self._context(shape)) as context:
            return cache_bytes(context)

    def _context(self, shape: ContextShape) -> Context:
        if not (context := Context(self.model, shape)).is_causal:
            context.close()
            raise self._not_generative()
        return context

    def _not_generative(self) -> ModelError:
        return ModelError(f"{self._files.target.path} is not a model that generates text token by token")

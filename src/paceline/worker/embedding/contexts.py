"""The embedder's context, which is made when it is needed and grows for a long input."""

from dataclasses import replace

from paceline.core.errors import ComputeError, ModelError
from paceline.native.adapters import Adapters
from paceline.native.context import Context
from paceline.native.model import Model
from paceline.native.shape import SMALLEST_CONTEXT, ContextShape

_MOST_INPUTS = 64  # in one pass
_MOST_SEPARATE_CACHES = 4


class Contexts:
    """`shape` has the pooling and the flags' sizes."""

    def __init__(self, model: Model, shape: ContextShape, adapters: Adapters, *, is_causal: bool) -> None:
        self._model, self._shape, self._adapters, self.is_causal = model, shape, adapters, is_causal
        self.batch_size = shape.batch_size
        self._context: Context | None = None
        self._longest = 0  # of the inputs that it has room for

    def with_room_for(self, n_tokens: int, adapter_scales: tuple[float, ...]) -> Context:
        if not self._context or n_tokens > self._longest:
            self.close()
            longest = max(self.batch_size, SMALLEST_CONTEXT)
            while longest < n_tokens:
                longest *= 2
            try:
                self._context, self._longest = Context(self._model, self._shape_for(longest)), longest
            except ModelError as error:
                raise ComputeError(f"no memory is left to embed {n_tokens} tokens: {error}") from None
        self._adapters.apply(self._context, adapter_scales)
        return self._context

    def shrink(self) -> None:
        """Gives back what a long input took."""
        if self._longest > max(self.batch_size, SMALLEST_CONTEXT):
            self.close()

    def close(self) -> None:
        if self._context:
            self._context.close()
        self._context, self._longest = None, 0

    def _shape_for(self, longest: int) -> ContextShape:
        """An encoder reads an input in one pass. Separate caches keep a causal model's results exact."""
        shape = replace(
            self._shape, n_cells=longest, n_slots=min(_MOST_INPUTS, self.batch_size), unified=True
        )
        if not self.is_causal:
            return replace(shape, batch_size=longest)
        if self._model.has_recurrent_state or longest > max(self.batch_size, SMALLEST_CONTEXT):
            return replace(shape, n_slots=1)
        if self._model.traits.favours_wide_passes:
            return shape
        n_slots = min(_MOST_SEPARATE_CACHES, self.batch_size)
        return replace(shape, n_slots=n_slots, n_cells=n_slots * longest, unified=False)
